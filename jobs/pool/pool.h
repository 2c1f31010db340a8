/* A pool: sandboxes that have booted and never run anything, and a socket at which a group's
 * members can have one. It only looks at a caller's first message. A keeper does the rest. */
#pragma once

#include <sys/types.h>

#include "cli/invocation.h"

struct pool_settings {
    const char *name;
    const char *rootfs, *image;
    unsigned size;      /* kept ready */
    unsigned jobs;      /* running at once; further callers wait */
    unsigned jobs_each; /* the same, for one user */
    gid_t group;        /* -1 for root alone */
};

/* Runs until SIGTERM or SIGINT. Jobs and sessions that it has started go on without it. */
MUST_CHECK int pool_run(const struct invocation *call, const struct pool_settings *settings,
                        struct error *err);
