/* The root of a job that names none: the host's programs, and nothing else of the host's. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"

/* Makes it in a new mount namespace, which the caller enters. `ret_shared` lists the host's
 * directories to mount in it, read-only and at their own paths. */
MUST_CHECK int host_root_make(struct arena *arena, uid_t uid, gid_t gid, const char **ret_path,
                              const char *const **ret_shared, struct error *err);
