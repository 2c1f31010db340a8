/* A container's life, as the verbs and jobs see it. */
#pragma once

#include "base/message.h"
#include "shim/state.h"

/* A monitor that this process forked. */
struct child {
    pid_t pid;
    /* A bound monitor ends its workload when this closes. See shim/monitor/handshake.h. */
    int link;
};
#define NO_CHILD ((struct child){ .link = -1 })

/* Where a workload's streams go. */
struct streams {
    int stdio[3];               /* -1 is /dev/null */
    const char *console_socket; /* for a terminal; without it, stdio[0] is taken to be one */
};

struct creation {
    const char *id;
    const struct profile *profile;
    struct bundle *bundle;
    struct streams streams;
    const char *pid_file; /* or NULL */
    bool bound;           /* destroy it if this process goes away */
    bool exclusive_files; /* the host will not touch its files while it runs, which is faster */
    bool uses_agent;      /* it is for a job or a session: see shim/monitor/parked.c */
};

/* On failure nothing is left. runsc is still booting when this returns, so a failure of its own is
 * reported by container_start. */
MUST_CHECK int container_create(const struct invocation *call, const struct creation *creation,
                                struct state *ret_state, struct child *ret_child,
                                struct error *err);
/* `files` is a keeper's (see shim/monitor/sandbox.c), or NULL. */
MUST_CHECK int container_start(const struct state *state, const struct fd_list *files,
                               struct error *err);

struct execution {
    const struct json *process; /* as in a spec; it goes through the rewriter */
    const char *const *wrapper; /* see container_wrap_process */
    struct streams streams;
    const char *pid_file, *guest_pid_file; /* or NULL */
    bool bound;
    uint64_t time_limit, output_limit; /* 0 leaves the sandbox's */
    bool uses_agent;
    struct change *changes;        /* the caller's own, which go before the rewriter's */
    size_t tail;                   /* see relay_keep_tail */
    const struct profile *profile; /* the container's, or NULL to have it read from the state */
};
MUST_CHECK int container_exec(const struct state *state, const struct execution *execution,
                              struct child *ret, struct error *err);

/* A rewritten process with `words`, which may be NULL, between the launcher and the command. They
 * are runmoat's own, and so no part of the command that goes on record. */
struct json *container_wrap_process(const struct json *process, const char *const *words);

/* `pid` is one in the guest, or 0. */
MUST_CHECK int container_signal(const struct state *state, int number, pid_t pid, bool all,
                                struct error *err);
/* Waits until its monitor has exited, which may be before it is reaped. */
MUST_CHECK int container_await(const struct state *state, int timeout_ms);
/* Sets `state->runsc` up for calls from this process, which closes `runsc.monitor`. */
MUST_CHECK int container_reach_runsc(const struct state *state, struct runsc *ret,
                                     struct error *err);

/* Kills it if need be, and removes everything of it. */
MUST_CHECK int container_destroy(const struct state *state, struct error *err);
/* The same after a failure, which `err` holds and keeps. */
void container_abandon(const struct state *state, struct error *err);
/* The same from within its own monitor, once the workload has ended. */
void container_discard_own(const struct state *state);

/* The cgroup limits that hold a workload to `limits`. */
struct cgroup_limits container_cgroup_limits(const struct limits *limits, uint64_t shares,
                                             const char *cpuset);

/* Passes our signals on to a monitor until it exits, and returns its status. With `terminal`, stdin
 * is raw meanwhile. */
int child_attend(const struct child *child, bool terminal);
