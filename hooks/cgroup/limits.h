#pragma once

#include "hooks/cgroup/cgroup.h"

enum {
    CPU_PERIOD_USEC = 100000
};

/* CPU time for each period, in microseconds. */
uint64_t cgroup_cpu_quota(uint64_t cpus);
/* v1's shares on v2's scale. */
uint64_t cgroup_cpu_weight(const struct cgroup_limits *limits);

MUST_CHECK int cgroup_write_limits(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                                   struct error *err);
