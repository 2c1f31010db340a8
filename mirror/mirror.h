/* Copies a container's changes between scratch and its engine's layer, for filesystem.keep.
 *
 *     load    the engine's upper directory ──> scratch's, before the overlay is mounted
 *     save    scratch's upper directory ──> the engine's mount, once the workload has ended
 *
 * A save writes through the engine's overlay, so the kernel makes every whiteout there. Both trees
 * are hostile: each call names one entry of an open directory, and follows no link. A file is made
 * in a spare directory and renamed into place, so it is whole or absent, and a save can be
 * repeated.
 */
#pragma once

#include <stdint.h>
#include <time.h>

#include "base/json.h"

/* On the engine's root, from `create` until a save is complete. */
#define MIRROR_UNSAVED "trusted.runmoat.unsaved"
/* On scratch's upper directory: a struct mirror_stamp. What is older is not the workload's work. */
#define MIRROR_STAMP "trusted.runmoat.stamp"

enum {
    MIRROR_DEPTH_MAX = 256,
    MIRROR_PATH_MAX = 3800 /* engines put their own directory before it, within PATH_MAX */
};

/* The descriptors that runmoat-mirror gets. Each is a detached mount, so ".." leads nowhere. */
enum {
    MIRROR_FROM = 3,
    MIRROR_TO,
    MIRROR_VIEW /* for a load, the engine's mount */
};

struct mirror_stamp {
    int64_t wall, boot; /* nanoseconds */
};

static inline int64_t mirror_nanoseconds(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static inline struct mirror_stamp mirror_now(void)
{
    struct timespec wall, boot;
    clock_gettime(CLOCK_REALTIME, &wall);
    clock_gettime(CLOCK_BOOTTIME, &boot);
    return (struct mirror_stamp){ mirror_nanoseconds(wall), mirror_nanoseconds(boot) };
}

/* `arguments` has the switches "load", "setuid" (keep those bits) and "again" (an earlier save was
 * cut short). `answer` gets "left_out", a sentence, if anything was. */
MUST_CHECK int mirror(const struct json *arguments, struct json *answer, struct error *err);
