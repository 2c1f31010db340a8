#include "hooks/cgroup/files.h"

#include <dirent.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <math.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/span.h"
#include "base/units.h"

enum {
    HIERARCHIES_MAX = 32
};

static bool has_type(const char *path, long type)
{
    struct statfs filesystem;
    return statfs(path, &filesystem) == 0 && filesystem.f_type == type;
}

bool cgroup_is_v2(void)
{
    static int answer = -1;
    if (answer < 0)
        answer = has_type(CGROUP_ROOT, CGROUP2_SUPER_MAGIC);
    return answer;
}

const char **cgroup_hierarchies(struct arena *arena)
{
    const char **list = arena_array(arena, HIERARCHIES_MAX + 1, sizeof(*list));
    if (cgroup_is_v2()) {
        list[0] = CGROUP_ROOT;
        return list;
    }
    DIR *root = opendir(CGROUP_ROOT);
    if (!root)
        return list;
    size_t count = 0;
    for (struct dirent *entry; count < HIERARCHIES_MAX && (entry = readdir(root));) {
        const char *path = arena_printf(arena, CGROUP_ROOT "/%s", entry->d_name);
        if (entry->d_type == DT_DIR && has_type(path, CGROUP_SUPER_MAGIC))
            list[count++] = path;
    }
    closedir(root);
    return list;
}

const char *cgroup_file(struct arena *arena, const struct cgroup *cgroup, const char *name)
{
    if (cgroup_is_v2())
        return arena_printf(arena, CGROUP_ROOT "%s/%s", cgroup->path, name);
    return arena_printf(arena, CGROUP_ROOT "/%.*s%s/%s", (int)strcspn(name, "."), name,
                        cgroup->path, name);
}

uint64_t cgroup_cpu_shares(const struct cgroup_limits *limits)
{
    return SMALLER(LARGER(limits->shares, 2), 262144);
}

uint64_t cgroup_cpu_quota(uint64_t cpus)
{
    return LARGER(cpus / (1000000 / CPU_PERIOD_USEC), 1000);
}

/* As runc 1.3.2 and later, and crun: the curve that maps the least, the default and the most of
 * one scale (2, 1024, 262144) to those of the other (1, 100, 10000). */
uint64_t cgroup_cpu_weight(const struct cgroup_limits *limits)
{
    double bits = log2((double)cgroup_cpu_shares(limits));
    return (uint64_t)ceil(pow(10, (bits - 1) * (bits + 126) / 612));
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

int cgroup_set_memory(const struct cgroup *cgroup, uint64_t bytes, struct error *err)
{
    return set(cgroup, cgroup_is_v2() ? "memory.max" : "memory.limit_in_bytes", bytes, err);
}

static int limit_v1(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                    struct error *err)
{
    uint64_t hard = limits->memory + limits->headroom;
    /* Memory may never exceed memory and swap together, so the order depends on the direction. */
    int swap = set(cgroup, "memory.memsw.limit_in_bytes", hard, err);
    int r = set(cgroup, "memory.limit_in_bytes", hard, err);
    if (r == 0 && swap == -ENOENT)
        r = set(cgroup, "memory.swappiness", 0, err);
    else if (r == 0 && swap < 0)
        r = set(cgroup, "memory.memsw.limit_in_bytes", hard, err);

    if (r == 0 && limits->shares > 0)
        r = set(cgroup, "cpu.shares", cgroup_cpu_shares(limits), err);
    return r;
}

static int limit_v2(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                    struct error *err)
{
    int r = set(cgroup, "memory.swap.max", 0, err);
    if (r == 0 || r == -ENOENT) /* a kernel that has no swap */
        r = set(cgroup, "memory.max", limits->memory + limits->headroom, err);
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

uint64_t cgroup_read_figure(const struct cgroup *cgroup, const char *name, const char *key)
{
    ARENA(arena);
    BUFFER(text);
    if (file_read(AT_FDCWD, cgroup_file(&arena, cgroup, name), 16 * KIB, &text) < 0)
        return 0;
    struct span rest = span_of(text.data, text.size), word;
    while (key && span_take_word(&rest, &word) && !span_is(word, key))
        continue;
    uint64_t value;
    return span_take_word(&rest, &word) && span_take_decimal(&word, &value) ? value : 0;
}

static uint64_t count_oom_kills(const struct cgroup *cgroup)
{
    return cgroup_read_figure(cgroup, cgroup_is_v2() ? "memory.events" : "memory.oom_control",
                              "oom_kill");
}

uint64_t cgroup_read_cpu(const struct cgroup *cgroup)
{
    return cgroup_is_v2() ? cgroup_read_figure(cgroup, "cpu.stat", "usage_usec")
                          : cgroup_read_figure(cgroup, "cpuacct.usage", NULL) / 1000;
}

uint64_t cgroup_read_peak_memory(const struct cgroup *cgroup)
{
    return cgroup_read_figure(cgroup, cgroup_is_v2() ? "memory.peak" : "memory.max_usage_in_bytes",
                              NULL);
}

uint64_t cgroup_read_memory(const struct cgroup *cgroup)
{
    return cgroup_read_figure(cgroup, cgroup_is_v2() ? "memory.current" : "memory.usage_in_bytes",
                              NULL);
}

uint64_t cgroup_read_held_memory(const struct cgroup *cgroup)
{
    bool v2 = cgroup_is_v2();
    uint64_t used = cgroup_read_memory(cgroup);
    uint64_t cache =
        cgroup_read_figure(cgroup, "memory.stat", v2 ? "active_file" : "total_active_file") +
        cgroup_read_figure(cgroup, "memory.stat", v2 ? "inactive_file" : "total_inactive_file");
    return used - SMALLER(used, cache);
}

struct cgroup_usage cgroup_read_usage(const struct cgroup *cgroup)
{
    return (struct cgroup_usage){
        .cpu_usec = cgroup_read_cpu(cgroup),
        .memory = cgroup_read_memory(cgroup),
        .peak_memory = cgroup_read_peak_memory(cgroup),
        .tasks = cgroup_read_figure(cgroup, "pids.current", NULL),
        .oom_kills = count_oom_kills(cgroup),
        .refused_forks = cgroup_read_figure(cgroup, "pids.events", "max"),
    };
}

int cgroup_watch_memory(const struct cgroup *cgroup, uint32_t *ret_events, struct error *err)
{
    ARENA(arena);
    bool v2 = cgroup_is_v2();
    const char *path = cgroup_file(&arena, cgroup, v2 ? "memory.events" : "memory.oom_control");
    CLOSED int file = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    if (file < 0)
        return fail_code(err, file, "cannot watch %s", path);
    *ret_events = v2 ? EPOLLPRI : EPOLLIN;
    if (v2)
        return fd_take(&file);

    CLOSED int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    const char *control =
        arena_printf(&arena, CGROUP_ROOT "/memory%s/cgroup.event_control", cgroup->path);
    int r = event < 0 ? negative_errno() : file_set(AT_FDCWD, control, "%d %d", event, file);
    return r < 0 ? fail_code(err, r, "cannot watch %s", path) : fd_take(&event);
}

bool cgroup_memory_ran_out(const struct cgroup *cgroup, int watch)
{
    char ignored[512];
    lseek(watch, 0, SEEK_SET);
    if (read(watch, ignored, sizeof(ignored)) < 0)
        return false;
    if (count_oom_kills(cgroup) > 0)
        return true;
    /* v1 signals before it kills, and for an ancestor's shortage as well as our own. */
    return !cgroup_is_v2() &&
           cgroup_read_figure(cgroup, "memory.usage_in_bytes", NULL) >=
               cgroup_read_figure(cgroup, "memory.limit_in_bytes", NULL) / 10 * 9;
}
