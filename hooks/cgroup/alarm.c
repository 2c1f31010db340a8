/* How a cgroup's memory is watched short of its hard limit. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/units.h"
#include "hooks/cgroup/files.h"

#define HEADROOM_MIN (128 * MIB)
#define THREAD_STACK_SIZE (256 * KIB)
#define SACRIFICE_STEP (4 * MIB)

enum {
    HEADROOM_SHARE = 16,
    SACRIFICE_TIMEOUT_MS = 5000
};

uint64_t cgroup_headroom(uint64_t memory)
{
    return LARGER(HEADROOM_MIN, memory / HEADROOM_SHARE);
}

/* The kernel's caches of names and inodes can be given back too. v1 cannot tell them from the rest
 * of the kernel's memory, so there none of that counts. */
uint64_t cgroup_read_needed_memory(const struct cgroup *cgroup)
{
    if (!cgroup_is_v2())
        return cgroup_read_figure(cgroup, "memory.stat", "total_rss") +
               cgroup_read_figure(cgroup, "memory.stat", "total_shmem");
    uint64_t held = cgroup_read_held_memory(cgroup);
    return held - SMALLER(held, cgroup_read_figure(cgroup, "memory.stat", "slab_reclaimable"));
}

static uint64_t read_hard_limit(const struct cgroup *cgroup)
{
    const char *name = cgroup_is_v2() ? "memory.max" : "memory.limit_in_bytes";
    return cgroup_read_figure(cgroup, name, NULL) ?: UINT64_MAX;
}

uint64_t cgroup_find_memory_ceiling(struct arena *arena, const struct cgroup *cgroup,
                                    struct cgroup *ret)
{
    uint64_t lowest = UINT64_MAX;
    *ret = *cgroup;
    for (struct cgroup one = *cgroup; strlen(one.path) > 1;
         one.path = path_parent(arena, one.path)) {
        uint64_t limit = read_hard_limit(&one);
        if (limit < lowest) {
            lowest = limit;
            *ret = one;
        }
    }
    return lowest;
}

static int open_v1_file(const struct cgroup *cgroup, const char *name, int flags)
{
    ARENA(arena);
    return file_open(AT_FDCWD, arena_printf(&arena, CGROUP_ROOT "/memory%s/%s", cgroup->path, name),
                     flags, 0, 0);
}

static int watch_reclaim(const struct cgroup *cgroup, int event)
{
    CLOSED int control = open_v1_file(cgroup, "cgroup.event_control", O_WRONLY);
    CLOSED int pressure = open_v1_file(cgroup, "memory.pressure_level", O_RDONLY);
    if (control < 0 || pressure < 0)
        return SMALLER(control, pressure);
    return dprintf(control, "%d %d low,hierarchy", event, pressure) < 0 ? negative_errno() : 0;
}

struct thresholds {
    int event, control, usage;
    uint64_t levels[ALARM_LEVELS];
};

static void thresholds_free(struct thresholds *thresholds)
{
    fd_close(&thresholds->event);
    fd_close(&thresholds->control);
    fd_close(&thresholds->usage);
    free(thresholds);
}

/* Each waits for an RCU period, which neither a start nor the monitor's loop should. */
static void *add_thresholds(void *context)
{
    struct thresholds *thresholds = context;
    for (size_t i = 0; i < ALARM_LEVELS && thresholds->levels[i] > 0; i++) {
        char line[64];
        int size = snprintf(line, sizeof(line), "%d %d %" PRIu64, thresholds->event,
                            thresholds->usage, thresholds->levels[i]);
        fd_write_all(thresholds->control, line, (size_t)size);
        eventfd_write(thresholds->event, 1); /* it may have been passed already */
    }
    thresholds_free(thresholds);
    return NULL;
}

static int watch_levels(const struct cgroup *cgroup, int event, const uint64_t levels[ALARM_LEVELS])
{
    struct thresholds *thresholds = must_calloc(1, sizeof(*thresholds));
    *thresholds = (struct thresholds){ fcntl(event, F_DUPFD_CLOEXEC, 0),
                                       open_v1_file(cgroup, "cgroup.event_control", O_WRONLY),
                                       open_v1_file(cgroup, "memory.usage_in_bytes", O_RDONLY) };
    memcpy(thresholds->levels, levels, sizeof(thresholds->levels));
    int r = SMALLER(thresholds->event, SMALLER(thresholds->control, thresholds->usage));
    if (r >= 0)
        r = process_start_thread(add_thresholds, thresholds, THREAD_STACK_SIZE);
    if (r < 0)
        thresholds_free(thresholds);
    return r;
}

int cgroup_open_alarm(const struct cgroup *cgroup, const uint64_t levels[ALARM_LEVELS],
                      uint32_t *ret_events, struct error *err)
{
    ARENA(arena);
    if (cgroup_is_v2())
        return cgroup_watch_memory(cgroup, ret_events, err);
    /* Reclaim is announced where the limit is. */
    struct cgroup tightest;
    cgroup_find_memory_ceiling(&arena, cgroup, &tightest);
    CLOSED int event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int r = event < 0 ? negative_errno() : watch_reclaim(&tightest, event);
    if (r >= 0)
        r = watch_levels(cgroup, event, levels);
    *ret_events = EPOLLIN;
    return r < 0 ? fail_code(err, r, "cannot watch the memory of %s", cgroup->path)
                 : fd_take(&event);
}

void cgroup_move_alarm(const struct cgroup *cgroup, uint64_t level)
{
    ARENA(arena);
    if (cgroup_is_v2())
        file_set(AT_FDCWD, cgroup_file(&arena, cgroup, "memory.high"), "%" PRIu64, level);
}

void cgroup_clear_alarm(int alarm)
{
    char ignored[512];
    lseek(alarm, 0, SEEK_SET);
    while (read(alarm, ignored, sizeof(ignored)) < 0 && errno == EINTR)
        continue;
}

static _Noreturn void sacrifice(const struct cgroup *cgroup)
{
    struct error ignored;
    if (file_set(AT_FDCWD, "/proc/self/oom_score_adj", "1000") < 0)
        _exit(EXIT_FAILURE);
    for (uint64_t limit = read_hard_limit(cgroup);;) {
        /* So that there is little to fill, even while gVisor's memory is still being freed. */
        uint64_t lower = cgroup_read_held_memory(cgroup) + 4 * SACRIFICE_STEP;
        if (lower < limit && cgroup_set_memory(cgroup, lower, &ignored) >= 0)
            limit = lower;
        char *block =
            mmap(NULL, SACRIFICE_STEP, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (block == MAP_FAILED)
            _exit(EXIT_FAILURE);
        memset(block, 1, SACRIFICE_STEP);
    }
}

void cgroup_provoke_oom(const struct cgroup *cgroup)
{
    struct error ignored;
    uint64_t hard = read_hard_limit(cgroup);
    if (hard == UINT64_MAX)
        return;
    cgroup_move_alarm(cgroup, hard);
    pid_t pid = fork();
    if (pid == 0)
        sacrifice(cgroup);
    if (pid > 0)
        process_wait(pid, SACRIFICE_TIMEOUT_MS);
    if (cgroup_set_memory(cgroup, hard, &ignored) < 0)
        return; /* the sandbox is ending, and needs no more */
}
