/* Sessions on disk, in SESSION_STORE/UID/ID/, which only root can enter:
 *
 *     session.json   the record, which names one snapshot. It is replaced last, by a rename
 *     SNAPSHOT/      see shim/snapshot.h. No file in it is ever changed, so a fork may share them
 *         asleep     is there until the session wakes. The files stay after that, in case the host
 *                    goes down, but the memory is never resumed twice
 *
 * A session's keeper holds a lock on its directory. What the record does not name is debris. */
#pragma once

#include "base/json.h"
#include "jobs/protocol/offer.h"

#define STORED_DAMAGED (-EUCLEAN)

/* How a snapshot is committed. */
enum {
    STORED_ASLEEP = 1,
    STORED_SEALED = 2,
    STORED_OVERDRAWS = 4, /* it may pass the quota, unless the user's others have used that up */
};

struct stored {
    struct arena *arena;
    uid_t owner;
    const char *id, *path;
    int lock;
    const struct json *record; /* NULL until it is read or written */
};

struct stored stored_at(struct arena *arena, uid_t owner, const char *id);
void stored_unlock(struct stored *stored);
#define STORED(name, arena, owner, id) \
    CLEANUP(stored_unlock) struct stored name = stored_at(arena, owner, id)

/* -EAGAIN if another holds it, and -ENOENT if there is no such directory. */
MUST_CHECK int stored_lock(struct stored *stored, struct error *err);
/* Makes the directory if need be, and waits for the lock unless we have it. */
MUST_CHECK int stored_create(struct stored *stored, struct error *err);
/* Needs no lock. -ENOENT without a record; STORED_DAMAGED, also for that of a later release. */
MUST_CHECK int stored_read(struct stored *stored, struct error *err);

/* These need a record. */
const char *stored_snapshot(const struct stored *stored);
bool stored_is_asleep(const struct stored *stored);
bool stored_is_sealed(const struct stored *stored);
/* What it counts against its owner's quota. */
uint64_t stored_bytes(const struct stored *stored);
bool stored_has_expired(const struct stored *stored);

/* The rest need the lock. What is left of the quota for this session, or -EDQUOT. */
MUST_CHECK int stored_find_room(const struct stored *stored, uint64_t quota, uint64_t *ret,
                                struct error *err);
/* Makes a directory for a new snapshot. */
MUST_CHECK int stored_draft(const struct stored *stored, struct arena *arena, const char **ret,
                            struct error *err);
/* Gives the draft the files of another session's snapshot. */
MUST_CHECK int stored_share(const struct stored *from, const char *draft, struct error *err);
/* Makes it the session's, if that fits in `quota`. `record` has its "manifest". */
MUST_CHECK int stored_commit(struct stored *stored, struct json *record, const char *draft,
                             unsigned marks, uint64_t quota, struct error *err);
/* Needs no free space. */
MUST_CHECK int stored_mark_awake(const struct stored *stored, struct error *err);
/* Removes the debris, and the memory of one that is awake. With no record, it removes all. */
void stored_prune(struct stored *stored);
void stored_remove(struct stored *stored);

/* The names in a directory of the store, ended by NULL. */
const char **store_names(struct arena *arena, const char *directory);
const char **store_ids(struct arena *arena, uid_t owner);
