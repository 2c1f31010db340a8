/* The one filesystem that holds everything a sandbox can write, capped in bytes and in files. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

#define SCRATCH_DISK_DIRECTORY "/var/lib/runmoat"

/* Mounts it at `path`, in memory or on a nameless file in SCRATCH_DISK_DIRECTORY. Either way the
 * kernel frees it with its last mount. On disk it starts a thread (hooks/reserve.h), and /proc must
 * show the sandbox's processes. */
MUST_CHECK int scratch_mount(const char *path, uint64_t bytes, uint64_t files, bool on_disk,
                             struct error *err);
