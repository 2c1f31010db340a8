#include "hooks/namespace.h"

#include <dirent.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"

pid_t namespace_thread(pid_t monitor)
{
    ARENA(arena);
    pid_t found = monitor;
    DIR *threads = opendir(arena_printf(&arena, "/proc/%d/task", monitor));
    if (!threads)
        return found;
    for (struct dirent *entry; found == monitor && (entry = readdir(threads));) {
        uint64_t thread;
        if (parse_uint(entry->d_name, &thread))
            found = (pid_t)thread;
    }
    closedir(threads);
    return found;
}

static int enter(int monitor, const char *name)
{
    CLOSED int fd = file_open(monitor, name, O_RDONLY, 0, 0);
    return fd < 0 ? fd : setns(fd, 0) < 0 ? negative_errno() : 0;
}

/* A pid namespace applies to children only. Returns what `return_from` needs to undo it. */
static int aim_children_at(int monitor)
{
    CLOSED int own = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
    if (own < 0 || (monitor < 0 && unshare(CLONE_NEWPID) < 0))
        return negative_errno();
    int r = monitor < 0 ? 0 : enter(monitor, "ns/pid");
    return r < 0 ? r : fd_take(&own);
}

static void return_from(int own)
{
    if (setns(own, CLONE_NEWPID) < 0)
        abort(); /* the next child would land in a stranger's sandbox */
}

static pid_t fork_into(int monitor)
{
    CLOSED int own = aim_children_at(monitor);
    if (own < 0)
        return own;
    pid_t pid = fork();
    if (pid < 0)
        pid = negative_errno();
    if (pid != 0)
        return_from(own);
    return pid;
}

pid_t namespace_fork_init(void)
{
    return fork_into(-1);
}

int namespace_own_mounts(struct error *err)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return fail_errno(err, "cannot make a mount namespace");
    if (mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return fail_errno(err, "cannot mount /proc");
    return 0;
}

static int join(int monitor)
{
    int r = enter(monitor, "ns/net");
    return r < 0 ? r : enter(monitor, "ns/mnt");
}

struct joining {
    int monitor;
    const struct spawn *spawn;
};

static int join_then_prepare(void *context)
{
    const struct joining *entry = context;
    int r = join(entry->monitor);
    return r < 0 || !entry->spawn->prepare ? r : entry->spawn->prepare(entry->spawn->context);
}

pid_t namespace_spawn(int monitor, const struct spawn *spawn, struct error *err)
{
    if (monitor < 0)
        return process_spawn(spawn, err);
    CLOSED int own = aim_children_at(monitor);
    if (own < 0)
        return fail_code(err, own, "cannot enter the sandbox's namespaces");

    struct joining entry = { monitor, spawn };
    struct spawn inside = *spawn;
    inside.prepare = join_then_prepare;
    inside.context = &entry;
    pid_t pid = process_spawn(&inside, err);
    return_from(own);
    return pid;
}

int namespace_call(int monitor, int (*function)(void *context, struct error *err), void *context,
                   struct error *err)
{
    if (monitor < 0)
        return function(context, err);
    struct error *shared =
        mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return fail_errno(err, "cannot enter the sandbox's namespaces");
    error_set(shared, "cannot enter the sandbox's namespaces: it has ended");

    pid_t pid = fork_into(monitor);
    if (pid == 0)
        _exit(join(monitor) < 0 || function(context, shared) < 0);
    int status = pid < 0 ? pid : process_wait(pid, -1);
    if (status != 0)
        *err = *shared;
    munmap(shared, sizeof(*shared));
    return status == 0 ? 0 : -EIO;
}
