#include "shim/monitor/view.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "hooks/mount.h"
#include "shim/control.h"
#include "shim/stage.h"

/* No program of the workload's may run outside gVisor, as one would under `nsenter`. */
#define RESTRICTED (MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | MS_NOEXEC)

/* Makes what is missing, as runsc is doing at the same time. The plan's paths are free of links. */
static int open_mount_point(int root, const char *path, bool directory)
{
    ARENA(arena);
    struct span rest = span_of_text(path + 1), piece;
    int current = file_open(root, ".", O_PATH, 0, 0);
    while (current >= 0 && span_take_field(&rest, '/', &piece)) {
        CLOSED int parent = current;
        const char *name = arena_copy(&arena, piece.data, piece.size);
        if (directory || rest.size > 0)
            mkdirat(parent, name, 0755);
        else
            mknodat(parent, name, S_IFREG | 0644, 0);
        current = file_open(parent, name, O_PATH, 0, NO_ESCAPE);
    }
    return current;
}

static int add_mount(int root, const char *source, const char *destination)
{
    struct stat status;
    struct statvfs had;
    if (stat(source, &status) < 0 || statvfs(source, &had) < 0 ||
        mount(NULL, source, NULL, RESTRICTED | (had.f_flag & ST_RDONLY ? MS_RDONLY : 0), NULL) < 0)
        return negative_errno();
    CLOSED int original = file_open(AT_FDCWD, source, O_PATH, 0, 0);
    CLOSED int copy = original < 0 ? original : mount_copy(original);
    CLOSED int point = open_mount_point(root, destination, S_ISDIR(status.st_mode));
    return copy < 0 || point < 0 ? SMALLER(copy, point) : mount_cover(copy, point);
}

static int pivot(int root, struct error *err)
{
    if (fchdir(root) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0 ||
        chdir("/") < 0)
        return fail_errno(err, "cannot leave the host's root");
    return 0;
}

/* It has no /proc: the links there would lead back to the host. */
static int make_root(const char *id, const struct plan *plan, struct error *err)
{
    ARENA(arena);
    const char *path = stage_path(&arena, id, "rootfs");
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(NULL, path, NULL, RESTRICTED, NULL) < 0)
        return fail_errno(err, "cannot make a mount namespace");
    CLOSED int root = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    if (root < 0)
        return fail_code(err, root, "cannot open the container's root");
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct planned_mount *planned = &plan->mounts[i];
        const char *source = stage_path(&arena, id, arena_printf(&arena, "mounts/%zu", i));
        int r = planned->bound ? add_mount(root, source, planned->destination) : 0;
        if (r < 0)
            return fail_code(err, r, "cannot mount %s", planned->destination);
    }
    return pivot(root, err);
}

/* For a member whose pod has expired, and which has no files. */
static int make_empty_root(struct error *err)
{
    if (unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("runmoat", STAGE_DIRECTORY, "tmpfs", MS_RDONLY, NULL) < 0)
        return fail_errno(err, "cannot make a mount namespace");
    CLOSED int root = file_open(AT_FDCWD, STAGE_DIRECTORY, O_PATH, 0, 0);
    return pivot(root, err);
}

static int join(const struct state *state, int namespaces, struct error *err)
{
    CLOSED int monitor = state_open_monitor(state);
    if (monitor < 0 || setns(monitor, CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | namespaces) < 0)
        return monitor < 0 || errno == ESRCH
                   ? fail(err, -ESRCH, NOT_RUNNING)
                   : fail_errno(err, "cannot enter the container's namespaces");
    return 0;
}

static int enter_as_member(const struct monitor *monitor, const struct plan *plan,
                           struct error *err)
{
    CLOSED int stage = file_open(monitor->runsc.monitor, "ns/mnt", O_RDONLY, 0, 0);
    int r = join(monitor->sandbox, 0, err);
    if (r >= 0 && setns(stage, CLONE_NEWNS) < 0)
        r = fail(err, -ESRCH, NOT_RUNNING);
    if (r >= 0)
        r = make_root(monitor->state->id, plan, err);
    return r < 0 && state_has_expired(monitor->sandbox) ? make_empty_root(err) : r;
}

static int enter(const struct monitor *monitor, const struct plan *plan, struct error *err)
{
    if (unshare(CLONE_FS) < 0)
        return fail_errno(err, "cannot leave the host's root");
    if (monitor->kind->role == MONITOR_OF_EXEC)
        return join(monitor->state, CLONE_NEWNS, err);
    if (monitor->kind->role == MONITOR_OF_MEMBER)
        return enter_as_member(monitor, plan, err);
    if (unshare(CLONE_NEWIPC | CLONE_NEWUTS) < 0 ||
        sethostname(plan->hostname, strlen(plan->hostname)) < 0)
        return fail_errno(err, "cannot make the container's namespaces");
    return make_root(monitor->state->id, plan, err);
}

struct handover {
    int (*proceed)(void *context, int result, struct error *err);
    void *context;
    sem_t entered;
    int result;
    struct error err;
};

static void *carry_on(void *context)
{
    struct handover *handover = context;
    while (sem_wait(&handover->entered) < 0)
        continue;
    _exit(handover->proceed(handover->context, handover->result, &handover->err));
}

void view_enter(const struct monitor *monitor, const struct plan *plan,
                int (*proceed)(void *context, int result, struct error *err), void *context)
{
    struct handover handover = { proceed, context };
    pthread_t thread;
    sem_init(&handover.entered, 0, 0);
    mallopt(M_ARENA_MAX, 1); /* one thread allocates at a time, so a second heap is waste */
    int r = -pthread_create(&thread, NULL, carry_on, &handover);
    if (r < 0)
        _exit(proceed(context, fail_code(&handover.err, r, "cannot start the monitor's thread"),
                      &handover.err));

    handover.result = enter(monitor, plan, &handover.err);
    sem_post(&handover.entered);
    for (;;)
        pause();
}
