/* A sandbox's cgroup, on v1 or v2, made directly or as a systemd scope. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/arena.h"
#include "base/error.h"

struct cgroup {
    const char *path;  /* from the root of each hierarchy */
    const char *unit;  /* the scope, or NULL without systemd */
    const char *slice; /* with a unit */
};

struct cgroup_limits {
    uint64_t cpus; /* millionths */
    uint64_t memory;
    uint64_t tasks;
    uint64_t shares;    /* as on v1; 0 leaves them */
    const char *cpuset; /* NULL leaves it */
};

struct cgroup_usage {
    uint64_t cpu_usec;
    uint64_t memory;
    uint64_t peak_memory; /* 0 on v2 before Linux 5.19 */
    uint64_t tasks;
    uint64_t oom_kills;
    uint64_t refused_forks;
};

/* Turns a spec's cgroupsPath into a place: a path, or with `systemd`, "slice:prefix:name". Pure. */
MUST_CHECK int cgroup_name(struct arena *arena, const char *cgroups_path, bool systemd,
                           struct cgroup *ret, struct error *err);

/* Makes it and sets its limits. systemd puts `pid` into a scope. Refuses a cgroup that is in use.
 */
MUST_CHECK int cgroup_create(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                             pid_t pid, struct error *err);
/* A backstop for the time limit: has systemd stop the scope 30 seconds after that has passed. A
 * deadline that is already set stays. Waits for systemd, and does nothing without it. */
MUST_CHECK int cgroup_set_deadline(const struct cgroup *cgroup, uint64_t usec_from_now,
                                   struct error *err);
MUST_CHECK int cgroup_update(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                             struct error *err);
/* Changes only the CPU limit, and does not tell systemd. */
MUST_CHECK int cgroup_set_cpus(const struct cgroup *cgroup, uint64_t cpus, struct error *err);
/* Moves the calling process, which has one thread. */
MUST_CHECK int cgroup_enter(const struct cgroup *cgroup, struct error *err);
/* Moves all its threads to the root. */
MUST_CHECK int cgroup_leave(struct error *err);
/* For a caller that is in the cgroup already, and has a mount namespace of its own: makes joining
 * it again do nothing, rather than wait on a global lock. Failing only costs that time. */
void cgroup_mute_joining(const struct cgroup *cgroup);
/* Waits for its last processes to finish dying. Kills none, and absent is fine. */
MUST_CHECK int cgroup_remove(const struct cgroup *cgroup, struct error *err);

/* A figure that cannot be read is 0. */
struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup);

/* Only its `cpu_usec`, and only its `peak_memory`. */
uint64_t cgroup_read_cpu(const struct cgroup *cgroup);
uint64_t cgroup_read_peak_memory(const struct cgroup *cgroup);
/* The memory that it could not give back, which leaves out the cache of files on disk. */
uint64_t cgroup_read_held_memory(const struct cgroup *cgroup);

/* A descriptor that signals the epoll `ret_events` when memory may have run out. */
MUST_CHECK int cgroup_watch_memory(const struct cgroup *cgroup, uint32_t *ret_events,
                                   struct error *err);
/* Clears that signal, and says whether it has. */
bool cgroup_memory_ran_out(const struct cgroup *cgroup, int watch);
