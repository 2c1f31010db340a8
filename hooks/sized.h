/* A filesystem with a size of its own, as a caller's tmpfs has. The kernel cannot nest one limit in
 * another, so its bytes and files are taken out of scratch's, and the sum stays what it was. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* Mounts it at the directory `path`. It takes at most three quarters of what is free in the
 * filesystem at `scratch`, which never gets that back. */
MUST_CHECK int sized_mount(const char *scratch, const char *path, uint64_t bytes,
                           struct error *err);
