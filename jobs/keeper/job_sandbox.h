/* A keeper's sandbox: its root, its boot, and the moment that a caller takes it. */
#pragma once

#include "jobs/keeper/keeper.h"
#include "shim/container/container.h"

struct job_sandbox {
    struct invocation call;
    struct arena *arena;
    const char *id;
    bool pooled;
    uid_t owner;

    /* The offer's profile, with the mounts that only a job gets. */
    struct profile profile;
    const char *rootfs, *image, *workdir;
    int workdir_handle;
    struct json *mounts, *env;
    uid_t uid;
    gid_t gid;

    struct state state;
    struct child monitor;
    int pipes[3]; /* our ends of a job's streams */
    /* These keep its files readable once it is dead. */
    int root, inputs;
};

enum job_sandbox_use {
    JOB_SANDBOX_JOB,    /* the launcher waits for a command on its stdin */
    JOB_SANDBOX_SESSION /* the launcher idles */
};

struct job_sandbox job_sandbox_new(const struct invocation *call);

/* Finds or makes the root. `caller` is NULL for a pool's sandbox. */
MUST_CHECK int job_sandbox_prepare(struct job_sandbox *sandbox, const struct offer *offer,
                                   const struct caller *caller, struct error *err);

/* Starts gVisor, with no clock running and nothing on record. `time` is 0 if it is not known. */
MUST_CHECK int job_sandbox_boot(struct job_sandbox *sandbox, enum job_sandbox_use use,
                                uint64_t time, struct error *err);
/* Puts the start on record and starts the clock. Returns a connection like job_sandbox_watch's. */
MUST_CHECK int job_sandbox_take(const struct job_sandbox *sandbox, const struct caller *caller,
                                const struct plan *plan, struct error *err);
/* A connection to the monitor, as in shim/monitor/parked.h. */
MUST_CHECK int job_sandbox_watch(const struct job_sandbox *sandbox, struct error *err);

/* The most of each stream that a JSON result holds, under an output limit. */
uint64_t job_sandbox_text_limit(const struct job_sandbox *sandbox, uint64_t output);
/* Three pipes, for a workload's streams. */
MUST_CHECK int job_sandbox_make_pipes(int ours[3], struct fd_list *ret_theirs, struct error *err);

void job_sandbox_destroy(struct job_sandbox *sandbox);
