/* Reads a bundle and runs the rewriter on it, with facts from the real host. Changes nothing. */
#pragma once

#include "cli/invocation.h"
#include "oci/rewrite.h"

/* Exists only as a mount point. Each sandbox has a filesystem of its own there, in its own mount
 * namespace, with a directory for each container. */
#define STAGE_DIRECTORY "/run/runmoat/stage"

struct bundle {
    const char *path;        /* absolute */
    const struct json *spec; /* the caller's */
    struct plan plan;
    int rootfs; /* O_PATH, as are the plan's handles: the objects that were judged */
    const struct restoration *restoration; /* see shim/snapshot.h; its creator may set it */
};

/* `id` is already checked. The plan's stage is STAGE_DIRECTORY/containers/<id>. On -EPERM from a
 * profile that refuses, `ret` is set too. */
MUST_CHECK int bundle_load(const struct invocation *call, const struct profile *profile,
                           const char *id, const char *path, struct bundle *ret, struct error *err);

/* The same for a spec in memory, whose relative paths are taken from `path`. */
MUST_CHECK int bundle_from_spec(const struct invocation *call, const struct profile *profile,
                                const char *id, const char *path, const struct json *spec,
                                struct bundle *ret, struct error *err);

/* Runs only rewrite_identify on it, and so needs no profile. */
MUST_CHECK int bundle_identify(struct arena *arena, const char *id, const char *path,
                               struct plan *ret, struct error *err);

/* Like bundle_load, for a container that has no id yet. */
MUST_CHECK int bundle_preview(const struct invocation *call, const struct profile *profile,
                              const char *path, struct bundle *ret, struct error *err);

/* Closes every descriptor that it holds. */
void bundle_close(struct bundle *bundle);
