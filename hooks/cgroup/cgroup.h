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
    uint64_t headroom; /* how far above `memory` the hard limit is */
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
/* The same for the hard limit on memory, up to the one that it was given. */
MUST_CHECK int cgroup_set_memory(const struct cgroup *cgroup, uint64_t bytes, struct error *err);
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

/* The rest are for a limit on memory that the kernel does not enforce: see shim/monitor/memory.c.
 */
uint64_t cgroup_headroom(uint64_t memory);
/* All that it uses, and the part of that which only a kill would free. */
uint64_t cgroup_read_memory(const struct cgroup *cgroup);
uint64_t cgroup_read_needed_memory(const struct cgroup *cgroup);
/* The lowest hard limit among its own and its ancestors', and whose that is. */
uint64_t cgroup_find_memory_ceiling(struct arena *arena, const struct cgroup *cgroup,
                                    struct cgroup *ret);

enum {
    ALARM_LEVELS = 4
};
/* A descriptor that signals the epoll `ret_events` when the kernel reclaims the cgroup's memory,
 * and when its use passes a level. v1 has those of `levels` that are not 0. v2 has one, and slows a
 * cgroup that is past it, so the caller keeps moving it. */
MUST_CHECK int cgroup_open_alarm(const struct cgroup *cgroup, const uint64_t levels[ALARM_LEVELS],
                                 uint32_t *ret_events, struct error *err);
void cgroup_move_alarm(const struct cgroup *cgroup, uint64_t level);
void cgroup_clear_alarm(int alarm);
/* Has the kernel kill a child of the caller's, which is in the cgroup, for want of memory. Engines
 * learn of that in no other way. Any gVisor in the cgroup may go too. */
void cgroup_provoke_oom(const struct cgroup *cgroup);
