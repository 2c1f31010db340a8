/* A pool's --preload: one interpreter imports the modules, before any caller has touched it, and
 * each of the pool's sandboxes is restored from a snapshot of that.
 *
 * It is in WARM_DIRECTORY/POOL/job or session, since gVisor caches a job's files and not a
 * session's. A keeper holds a shared lock on it to restore, and an exclusive one to make it. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Boots a sandbox that is prepared, from the snapshot. Makes that first, unless there is one for
 * this pool, profile, root and runsc. Boots it cold if that cannot be restored, and then sets
 * `cold_because`. Fails if the modules cannot be imported. */
MUST_CHECK int warm_boot(struct job_sandbox *sandbox, const struct offer *offer, struct error *err);
