/* Takes a snapshot of a keeper's sandbox (shim/snapshot.h), and later judges whether it still
 * holds. Its manifest is a JSON object, which the caller stores. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

enum {
    SNAPSHOT_DURABLE = 1, /* the memory too outlasts a power cut, and not only the files */
    SNAPSHOT_STRICT = 2,  /* a file added beside one in use also counts as a change of the root */
    /* It is restored for every job and is gone by the next boot, so the sizes and change times of
     * the memory's files stand in for reading them. */
    SNAPSHOT_CACHE = 4,
};

/* No call may be running. Whatever the result, the sandbox is then paused or dead. */
MUST_CHECK int job_snapshot_memory(const struct job_sandbox *sandbox, const char *directory,
                                   unsigned flags, struct json *manifest, struct error *err);
/* Of a sandbox that is paused or dead. */
MUST_CHECK int job_snapshot_files(const struct job_sandbox *sandbox, const char *directory,
                                  uint64_t most, struct json *manifest, struct error *err);
/* Lets a paused sandbox run on. False if it cannot. */
bool job_snapshot_resume(const struct job_sandbox *sandbox);

/* Why its memory cannot go into a sandbox that is planned and not yet booted, or NULL. */
const char *job_snapshot_find_flaw(const struct job_sandbox *sandbox, const char *directory,
                                   const struct json *manifest);
bool job_snapshot_has_whole_files(const char *directory, const struct json *manifest);
/* Boots a planned sandbox from it, and waits for that. After a failure it can be planned again. A
 * session's own memory is restored only by job_sandbox_start. */
MUST_CHECK int job_snapshot_restore(struct job_sandbox *sandbox, const char *directory,
                                    bool with_memory, struct error *err);
