#include "shim/monitor/empty_dir.h"

#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/monitor/task.h"
#include "shim/stage.h"

#define USAGE_FILE "runmoat-usage"
/* Many files take long to count, so the pause grows with the time that the last count took. */
#define PAUSE_LEAST_USEC (5 * USEC_PER_SEC)
#define PAUSE_MOST_USEC (60 * USEC_PER_SEC)

enum {
    PAUSE_FACTOR = 50,
    STAT_BLOCK_SIZE = 512
};

struct empty_dir {
    const char *files;   /* the workload's, on the stage */
    const char *on_host; /* kubelet's directory, as a child of the monitor can open it */
    int handle;          /* the same */
};

struct empty_dirs {
    struct empty_dir *items;
    size_t count;
    uint64_t most; /* for all of them together, however the workload moves its files meanwhile */
    sd_event_source *timer;
    uint64_t began;
    bool told_of_failure;
};

/* A tree that cannot be counted, such as one that is too deep, must not pass for small. */
static uint64_t count_bytes(void)
{
    FTS *walk = fts_open((char *[]){ "/", NULL }, FTS_PHYSICAL | FTS_XDEV, NULL);
    if (!walk)
        return UINT64_MAX;
    uint64_t bytes = 0;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        const struct stat *status = entry->fts_statp;
        uint64_t links = entry->fts_info == FTS_F ? LARGER(status->st_nlink, 1) : 1;
        if (entry->fts_info == FTS_F || entry->fts_info == FTS_D || entry->fts_info == FTS_SL)
            bytes += (uint64_t)status->st_blocks * STAT_BLOCK_SIZE / links;
    }
    bool too_deep = errno == ENAMETOOLONG;
    fts_close(walk);
    return too_deep ? UINT64_MAX : bytes;
}

static int show_usage(const struct empty_dir *dir, int host_root, uint64_t *left, struct error *err)
{
    if (fchdir(host_root) < 0 || chroot(".") < 0)
        return fail_errno(err, "cannot return to the host's root");
    CLOSED int on_host = file_open(AT_FDCWD, dir->on_host, O_PATH | O_DIRECTORY, 0, 0);
    CLOSED int file = on_host < 0 ? on_host
                                  : file_open(on_host, USAGE_FILE, O_WRONLY | O_CREAT | O_NONBLOCK,
                                              0600, NO_ESCAPE);
    if (file < 0)
        return fail_code(err, file, "cannot make " USAGE_FILE);
    /* So no link of the workload's leads anywhere. */
    if (chdir(dir->files) < 0 || chroot(".") < 0)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot enter it"); /* the pod has ended */
    uint64_t bytes = count_bytes();
    bytes = SMALLER(bytes, *left);
    *left -= bytes;
    if (ftruncate(file, (off_t)bytes) < 0 || (bytes > 0 && fallocate(file, 0, 0, (off_t)bytes) < 0))
        return fail_errno(err, "cannot allocate " USAGE_FILE);
    return 0;
}

static int measure(void *context, struct error *err)
{
    const struct empty_dirs *dirs = context;
    uint64_t left = dirs->most;
    CLOSED int host_root = file_open(AT_FDCWD, "/", O_PATH, 0, 0);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < dirs->count; i++)
        r = show_usage(&dirs->items[i], host_root, &left, err);
    return r;
}

static void go_on(struct monitor *monitor, int result, const struct error *err)
{
    struct empty_dirs *dirs = monitor->empty_dirs;
    if (result < 0 && !dirs->told_of_failure && monitor->phase == PHASE_RUNNING) {
        monitor_notice(monitor, "cannot show kubelet how full an emptyDir is: %s", err->text);
        dirs->told_of_failure = true;
    }
    uint64_t now = clock_boot_usec(), pause = (now - dirs->began) * PAUSE_FACTOR;
    sd_event_source_set_time(dirs->timer,
                             now + LARGER(PAUSE_LEAST_USEC, SMALLER(pause, PAUSE_MOST_USEC)));
    sd_event_source_set_enabled(dirs->timer, SD_EVENT_ONESHOT);
}

static void on_measured(struct monitor *monitor, const struct outcome *outcome)
{
    go_on(monitor, outcome->result, outcome->err);
}

static int on_due(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct monitor *monitor = context;
    struct error err;
    monitor->empty_dirs->began = clock_boot_usec();
    int r = task_call(monitor, measure, monitor->empty_dirs, on_measured, &err);
    if (r < 0)
        go_on(monitor, r, &err);
    return 0;
}

static bool is_counted(const struct planned_mount *mount)
{
    return mount->kind == MOUNT_SHARED && mount->handle >= 0;
}

/* A second count of one volume would get only what is left of `most`, and replace the first. */
static bool is_repeat(const struct plan *plan, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (is_counted(&plan->mounts[i]) && text_is(plan->mounts[i].name, plan->mounts[index].name))
            return true;
    return false;
}

int empty_dirs_watch(struct monitor *monitor, const struct plan *plan, struct error *err)
{
    struct arena *arena = monitor->state->arena;
    struct empty_dirs *dirs = monitor->empty_dirs = arena_new(arena, struct empty_dirs);
    dirs->items = arena_array(arena, plan->mount_count, sizeof(*dirs->items));
    dirs->most = plan->limits.scratch;
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (!is_counted(&plan->mounts[i]) || is_repeat(plan, i))
            continue;
        struct empty_dir *dir = &dirs->items[dirs->count];
        dir->handle = fcntl(plan->mounts[i].handle, F_DUPFD_CLOEXEC, 3);
        if (dir->handle < 0)
            return fail_errno(err, "cannot hold kubelet's directory of an emptyDir");
        dir->on_host = arena_printf(arena, "/proc/%d/fd/%d", getpid(), dir->handle);
        dir->files = stage_path_through(
            arena, monitor->sandbox->ledger->monitor,
            stage_path(arena, monitor->state->id, arena_printf(arena, "mounts/%zu", i)));
        dirs->count++;
    }
    if (dirs->count == 0)
        return 0;
    int r = sd_event_add_time(monitor->event, &dirs->timer, CLOCK_BOOTTIME,
                              clock_boot_usec() + PAUSE_LEAST_USEC, 0, on_due, monitor);
    return r < 0 ? fail_code(err, r, "cannot watch the emptyDirs") : 0;
}

void empty_dirs_close(struct monitor *monitor)
{
    const struct empty_dirs *dirs = monitor->empty_dirs;
    task_kill(monitor, on_measured);
    for (size_t i = 0; dirs && i < dirs->count; i++)
        unlinkat(dirs->items[i].handle, USAGE_FILE, 0);
}
