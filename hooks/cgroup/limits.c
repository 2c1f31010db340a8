#include "hooks/cgroup/limits.h"

#include <inttypes.h>

#include "base/file.h"
#include "hooks/cgroup/files.h"

static uint64_t shares_of(const struct cgroup_limits *limits)
{
    return SMALLER(LARGER(limits->shares, 2), 262144);
}

uint64_t cgroup_cpu_quota(uint64_t cpus)
{
    return LARGER(cpus / (1000000 / CPU_PERIOD_USEC), 1000);
}

uint64_t cgroup_cpu_weight(const struct cgroup_limits *limits)
{
    return 1 + (shares_of(limits) - 2) * 9999 / 262142;
}

static int set_text(const struct cgroup *cgroup, const char *name, const char *text,
                    struct error *err)
{
    ARENA(arena);
    const char *path = cgroup_file(&arena, cgroup, name);
    int r = file_set(AT_FDCWD, path, "%s", text);
    if (r == -ENOENT)
        return fail(err, r, "cannot set %s: that cgroup controller is not available", path);
    return r < 0 ? fail_code(err, r, "cannot set %s to %s", path, text) : 0;
}

static int set(const struct cgroup *cgroup, const char *name, uint64_t value, struct error *err)
{
    ARENA(arena);
    return set_text(cgroup, name, arena_printf(&arena, "%" PRIu64, value), err);
}

int cgroup_set_cpus(const struct cgroup *cgroup, uint64_t cpus, struct error *err)
{
    ARENA(arena);
    uint64_t quota = cgroup_cpu_quota(cpus);
    if (cgroup_is_v2())
        return set_text(cgroup, "cpu.max",
                        arena_printf(&arena, "%" PRIu64 " %d", quota, CPU_PERIOD_USEC), err);
    int r = set(cgroup, "cpu.cfs_period_us", CPU_PERIOD_USEC, err);
    return r < 0 ? r : set(cgroup, "cpu.cfs_quota_us", quota, err);
}

static int limit_v1(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                    struct error *err)
{
    /* Memory may never exceed memory and swap together, so the order depends on the direction. */
    int swap = set(cgroup, "memory.memsw.limit_in_bytes", limits->memory, err);
    int r = set(cgroup, "memory.limit_in_bytes", limits->memory, err);
    if (r == 0 && swap == -ENOENT)
        r = set(cgroup, "memory.swappiness", 0, err);
    else if (r == 0 && swap < 0)
        r = set(cgroup, "memory.memsw.limit_in_bytes", limits->memory, err);

    if (r == 0 && limits->shares > 0)
        r = set(cgroup, "cpu.shares", shares_of(limits), err);
    return r;
}

static int limit_v2(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                    struct error *err)
{
    int r = set(cgroup, "memory.swap.max", 0, err);
    if (r == 0 || r == -ENOENT) /* a kernel that has no swap */
        r = set(cgroup, "memory.max", limits->memory, err);
    if (r == 0 && limits->shares > 0)
        r = set(cgroup, "cpu.weight", cgroup_cpu_weight(limits), err);
    return r;
}

int cgroup_write_limits(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                        struct error *err)
{
    int r = cgroup_is_v2() ? limit_v2(cgroup, limits, err) : limit_v1(cgroup, limits, err);
    if (r == 0)
        r = cgroup_set_cpus(cgroup, limits->cpus, err);
    if (r == 0)
        r = set(cgroup, "pids.max", limits->tasks, err);
    if (r == 0 && limits->cpuset)
        r = set_text(cgroup, "cpuset.cpus", limits->cpuset, err);
    return r;
}
