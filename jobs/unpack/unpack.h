/* An archive as `docker save` writes it, or an OCI image layout. */
#pragma once

#include "jobs/unpack/layer.h"

/* Applies its layers, of at most `size` in all, and adds its "env" to `settings`. */
MUST_CHECK int unpack(int archive, const struct tree *tree, uint64_t size, struct json *settings,
                      struct error *err);
