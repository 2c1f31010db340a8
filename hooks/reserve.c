#include "hooks/reserve.h"

#include <glob.h>
#include <linux/magic.h>
#include <mntent.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/fanotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"

#define BUSY_MAX (8 * GIB)
#define IDLE_MAX (256 * MIB)
/* On a tmpfs the reserve is memory, and counts against the sandbox's limit. */
#define IN_MEMORY_MAX (64 * MIB)
#define RESERVE_MIN (4 * MIB)
/* No workload writes faster. It sets how soon the thread must look again. */
#define FASTEST_PER_MS (16 * MIB)
#define STACK_SIZE (256 * KIB)
#define EXT4_SHUTDOWN _IOR('X', 125, uint32_t)

enum {
    BUSY_SHARE = 4, /* a quarter of the host's room */
    IDLE_SHARE = 8,
    QUIET_MS = 1000,
    LOOK_MIN_MS = 2,
    LOOK_MAX_MS = 100,
    SHUTDOWN_AT_ONCE = 2,
};

static struct {
    struct ballast ballast;
    const char *path;
    int counters, failure_event;
    bool in_memory;
    pthread_mutex_t checking; /* guards the rest */
    uint64_t harmless_warnings;
    bool failed;
} disk = { .failure_event = -1, .checking = PTHREAD_MUTEX_INITIALIZER };

static uint64_t read_counter(const char *name)
{
    BUFFER(text);
    return file_read(disk.counters, name, 32, &text) < 0 ? 0
                                                         : strtoull(buffer_text(&text), NULL, 10);
}

/* To ext4, lost data is only a warning. Some warnings are harmless, and syncfs knows which. */
static bool has_lost_data(void)
{
    uint64_t warnings = read_counter("warning_count");
    if (warnings == disk.harmless_warnings)
        return false;
    if (syncfs(disk.ballast.file) < 0)
        return true;
    disk.harmless_warnings = warnings;
    return false;
}

void reserve_shut_down(int file)
{
    ioctl(file, EXT4_SHUTDOWN, &(uint32_t){ SHUTDOWN_AT_ONCE });
}

bool reserve_disk_failed(void)
{
    if (disk.failure_event < 0)
        return false;
    /* syncfs tells of an error only once. */
    pthread_mutex_lock(&disk.checking);
    if (!disk.failed && (read_counter("errors_count") > 0 || has_lost_data())) {
        disk.failed = true;
        /* What was lost would read as zeros. */
        reserve_shut_down(disk.ballast.file);
        eventfd_write(disk.failure_event, 1);
    }
    bool failed = disk.failed;
    pthread_mutex_unlock(&disk.checking);
    return failed;
}

int reserve_failure_event(void)
{
    return disk.failure_event;
}

static struct ballast_levels measure(void)
{
    struct ballast_levels levels = { 0 };
    return ballast_measure(&disk.ballast, &levels) < 0 ? (struct ballast_levels){ 0 } : levels;
}

/* Brings the reserve to its share of the host's room, plus `extra` that is likely to be written
 * soon. Returns its size. */
static uint64_t adjust(bool busy, uint64_t extra, bool may_shrink)
{
    struct ballast_levels now = measure();
    uint64_t room = now.free + now.host;
    uint64_t share =
        busy ? SMALLER(room / BUSY_SHARE, BUSY_MAX) : SMALLER(room / IDLE_SHARE, IDLE_MAX);
    uint64_t goal = SMALLER(LARGER(share, RESERVE_MIN) + extra, room);
    if (disk.in_memory)
        goal = SMALLER(goal, IN_MEMORY_MAX + (busy ? 0 : extra));
    if (now.free < goal - goal / 8)
        ballast_release(&disk.ballast, goal - now.free);
    else if (may_shrink && now.free > goal + goal / 8)
        ballast_reclaim(&disk.ballast, now.free - goal);
    return measure().free;
}

/* Keeps ahead of the workload for a second. Returns whether its use changed. */
static bool follow(void)
{
    uint64_t end = clock_boot_usec() + QUIET_MS * USEC_PER_MS, written = 0;
    bool changed = false;
    for (struct ballast_levels before = measure();
         clock_boot_usec() < end && !reserve_disk_failed();) {
        uint64_t reserve = adjust(true, 2 * written, false);
        poll(NULL, 0, (int)SMALLER(LOOK_MIN_MS + reserve / FASTEST_PER_MS, (uint64_t)LOOK_MAX_MS));
        struct ballast_levels after = measure();
        uint64_t was_left = before.free + before.held, left = after.free + after.held;
        written += was_left - SMALLER(was_left, left);
        changed |= left != was_left;
        before = after;
    }
    adjust(true, 2 * written, true);
    return changed;
}

static int watch_filesystem(int watch, const char *path)
{
    const uint64_t events = FAN_OPEN_PERM | FAN_ACCESS | FAN_MODIFY | FAN_CLOSE | FAN_ONDIR;
    return fanotify_mark(watch, FAN_MARK_ADD | FAN_MARK_FILESYSTEM, events, AT_FDCWD, path);
}

/* Returns a descriptor that becomes readable when scratch is used. Opens wait until it is closed,
 * which the death of this process does too. Its events are never read. */
static int start_watching(void)
{
    ARENA(arena);
    CLOSED int watch = fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC, O_RDONLY);
    /* Moving the ballast is no use of scratch. */
    const unsigned ignore = FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_IGNORED_SURV_MODIFY;
    if (watch < 0 || watch_filesystem(watch, disk.path) < 0 ||
        fanotify_mark(watch, ignore, FAN_MODIFY, disk.ballast.file, NULL) < 0)
        return -1;
    FILE *table = setmntent("/proc/thread-self/mounts", "re");
    if (!table)
        return -1;
    /* Older kernels report what goes through an overlay on the overlay alone. The roots of
     * other sandboxes have the same options, but are mounted in their engines' directories. */
    const char *upper = arena_printf(&arena, "upperdir=%s/", disk.path);
    const char *stage = path_parent(&arena, disk.path);
    char line[4096];
    for (struct mntent entry; getmntent_r(table, &entry, line, sizeof(line));)
        if (text_is(entry.mnt_type, "overlay") && strstr(entry.mnt_opts, upper) &&
            path_within(entry.mnt_dir, stage))
            watch_filesystem(watch, entry.mnt_dir);
    endmntent(table);
    return fd_take(&watch);
}

/* The most that an open file on scratch lacks. A write through a mapping fills it with no event. */
static uint64_t largest_gap(void)
{
    uint64_t largest = 0;
    glob_t found;
    struct statfs ours;
    if (fstatfs(disk.ballast.file, &ours) < 0 ||
        glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat file;
        struct statfs where;
        if (stat(found.gl_pathv[i], &file) < 0 || !S_ISREG(file.st_mode) ||
            file.st_size <= file.st_blocks * 512 || statfs(found.gl_pathv[i], &where) < 0)
            continue;
        /* An overlay answers for its upper layer. */
        if (where.f_blocks == ours.f_blocks && where.f_files == ours.f_files)
            largest = LARGER(largest, (uint64_t)(file.st_size - file.st_blocks * 512));
    }
    globfree(&found);
    return largest;
}

static void rest(void)
{
    /* Without a watch, the sandbox stays busy. */
    CLOSED int watch = start_watching();
    if (watch < 0)
        return;
    for (int wait = QUIET_MS; fd_wait(watch, POLLIN, wait) == 0;) {
        uint64_t gap = SMALLER(largest_gap(), measure().host / BUSY_SHARE);
        /* A write that fails makes no event, and nor does a host that gets room again. */
        bool starved = adjust(false, gap, true) < RESERVE_MIN / 2 && measure().held > 0;
        wait = starved ? QUIET_MS : -1;
    }
    if (!reserve_disk_failed())
        adjust(true, 0, false);
}

static void *run(UNUSED void *context)
{
    /* It shares the sandbox's CPU with the writers that it must outrun. */
    setpriority(PRIO_PROCESS, (id_t)gettid(), PRIO_MIN);
    while (!reserve_disk_failed())
        if (!follow())
            rest();
    return NULL;
}

int reserve_start(const struct ballast *ballast, const char *path, int counters, struct error *err)
{
    struct statfs host;
    disk.ballast = *ballast;
    disk.path = strdup(path);
    disk.counters = counters;
    disk.in_memory = fstatfs(ballast->image, &host) == 0 && host.f_type == TMPFS_MAGIC;
    if (adjust(false, 0, false) == 0)
        return fail_code(err, -ENOSPC, "cannot reserve space for it");
    disk.failure_event = eventfd(0, EFD_CLOEXEC);
    if (!disk.path || disk.failure_event < 0)
        return fail_errno(err, "cannot watch it");

    int r = process_start_thread(run, NULL, STACK_SIZE);
    if (r == 0)
        return 0;
    fd_close(&disk.failure_event);
    return fail_code(err, r, "cannot watch it");
}
