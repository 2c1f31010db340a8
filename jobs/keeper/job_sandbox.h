/* A keeper's sandbox: its root, its boot, and the moment that a caller takes it. */
#pragma once

#include "jobs/keeper/keeper.h"
#include "shim/container/container.h"

struct site {
    struct invocation call;
    struct arena *arena;
    const char *id;
    bool pooled;
    uid_t caller;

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

enum site_use {
    SITE_JOB,    /* the launcher waits for a command on its stdin */
    SITE_SESSION /* the launcher idles */
};

struct site site_new(const struct invocation *call);

/* Finds or makes the root. `visit` is NULL for a pool's sandbox. */
MUST_CHECK int site_prepare(struct site *site, const struct offer *offer, const struct visit *visit,
                            struct error *err);

/* Starts gVisor, with no clock running and nothing on record. `time` is 0 if it is not known. */
MUST_CHECK int site_boot(struct site *site, enum site_use use, uint64_t time, struct error *err);
/* Puts the start on record and starts the clock. Returns a connection like site_watch's. */
MUST_CHECK int site_take(const struct site *site, const struct visit *visit,
                         const struct plan *plan, struct error *err);
/* A connection to the monitor, as in shim/monitor/parked.h. */
MUST_CHECK int site_watch(const struct site *site, struct error *err);

/* The most of each stream that a JSON result holds, under an output limit. */
uint64_t site_text_limit(const struct site *site, uint64_t output);
/* Three pipes, for a workload's streams. */
MUST_CHECK int site_make_pipes(int ours[3], struct fd_list *ret_theirs, struct error *err);

void site_destroy(struct site *site);
