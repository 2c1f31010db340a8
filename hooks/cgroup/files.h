/* A cgroup's files, which differ between v1 and v2: where they are, its limits and its usage. */
#pragma once

#include "hooks/cgroup/cgroup.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

bool cgroup_is_v2(void);
/* The mount point of each hierarchy, ended by NULL. On v2 there is one. */
const char **cgroup_hierarchies(struct arena *arena);
/* `name` starts with its controller, as in "memory.max". */
const char *cgroup_file(struct arena *arena, const struct cgroup *cgroup, const char *name);

/* The number that follows the word `key` in a file, or with a NULL key, that starts it; else 0. */
uint64_t cgroup_read_figure(const struct cgroup *cgroup, const char *name, const char *key);

enum {
    CPU_PERIOD_USEC = 100000
};

/* CPU time for each period, in microseconds. */
uint64_t cgroup_cpu_quota(uint64_t cpus);
/* The shares within v1's range, and on v2's scale. */
uint64_t cgroup_cpu_shares(const struct cgroup_limits *limits);
uint64_t cgroup_cpu_weight(const struct cgroup_limits *limits);

MUST_CHECK int cgroup_write_limits(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                                   struct error *err);
