#pragma once

#include "base/json.h"

/* Runs one of the engine's OCI hooks to its end, with the container's `state` on its stdin. */
MUST_CHECK int engine_run_hook(const char *path, const char *const *args, const char *const *env,
                               const struct json *state, struct error *err);
