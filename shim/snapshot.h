/* A snapshot of a job's or a session's sandbox, as a directory that only root can enter:
 *
 *     files          all that it has written: see mirror/archive.h
 *     unsealed       is there until the session is sealed, even if that is after it has woken
 *     memory/        runsc's image, and
 *         names      those that the gateway has given an address, a line each
 *         used       the guest's paths of the files that gVisor had open, each ended by NUL
 *
 * The monitor writes memory/ (shim/monitor/checkpoint.c), and restores both. The keeper packs the
 * files, since it can still do so when the monitor has died. */
#pragma once

#include "base/error.h"
#include "base/units.h"
#include "oci/rewrite.h"

#define SNAPSHOT_FILES "files"
#define SNAPSHOT_UNSEALED "unsealed"
#define SNAPSHOT_MEMORY "memory"
#define SNAPSHOT_NAMES "names"
#define SNAPSHOT_USED "used"
#define SNAPSHOT_LIST_MAX (8 * MIB) /* of each of the last two */

/* What a new sandbox starts from. */
struct restoration {
    const char *files;
    const char *memory; /* or NULL, to boot */
    /* The snapshot's directory if it is a session's own, and else NULL. Its memory then has a
     * caller's processes, which run as soon as they are restored. So that waits for "start", when
     * they are on record, on the clock and without the secrets that are withheld. */
    const char *woken_from;
};

/* `scratch` is that of the sandbox `id`, in which nothing runs. Writes at most `most` bytes. */
MUST_CHECK int snapshot_pack(int scratch, const char *id, int archive, uint64_t most,
                             struct error *err);
/* For the monitor, between stage_create and stage_add_container. */
MUST_CHECK int snapshot_unpack(const struct restoration *restoration, const char *id,
                               const struct plan *plan, struct error *err);
/* Makes a seal outlast a power cut, after which the session wakes from `directory` again. It needs
 * no free space. */
MUST_CHECK int snapshot_mark_sealed(const char *directory);
