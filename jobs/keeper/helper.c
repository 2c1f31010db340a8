#include "jobs/keeper/helper.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "hooks/namespace.h"

static int enter(void *directory)
{
    return fchdir(*(int *)directory) < 0 ? negative_errno() : 0;
}

int helper_run(const char *name, const struct json *arguments, const struct fd_list *fds,
               int directory, int timeout_ms, struct json **ret, struct error *err)
{
    BUFFER(text);
    BUFFER(output);
    const char *path = program_find_helper(arguments->arena, name);
    if (!path)
        return fail(err, -ENOENT, "%s is missing from " RUNMOAT_LIBEXECDIR, name);
    json_write(&text, arguments);
    const struct spawn spawn = {
        .argv = (const char *[]){ path, text.data, NULL },
        .fds = fds->fds,
        .fd_count = fds->count,
        .prepare = enter,
        .context = &directory,
    };
    int r = process_run(&spawn, timeout_ms, &output, err);
    return r < 0
               ? r
               : json_parse(arguments->arena, span_of(buffer_text(&output), output.size), ret, err);
}

int helper_open_view(const struct job_sandbox *sandbox, struct json *arguments, struct error *err)
{
    const char *path = arena_printf(sandbox->arena, "/proc/%d/root", sandbox->monitor.pid);
    CLOSED int view = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    /* If the monitor lives now, the pid was still its own. Another's root would be the host's. */
    CLOSED int monitor = state_open_monitor(&sandbox->state);
    if (view < 0 || monitor < 0)
        return fail(err, -ESRCH, "the sandbox has ended");
    json_add_uint(arguments, "uid", sandbox->bundle.plan.uid);
    json_add_uint(arguments, "gid", sandbox->bundle.plan.gid);
    return fd_take(&view);
}

struct visit {
    const struct cgroup *cgroup;
    int view;
};

static int enter_sandbox(void *context)
{
    struct visit *visit = context;
    struct error ignored;
    int r = cgroup_enter(visit->cgroup, &ignored);
    return r < 0 ? r : enter(&visit->view);
}

pid_t helper_start_in_view(const char *name, const struct job_sandbox *sandbox,
                           struct json *arguments, int *ret_socket, struct error *err)
{
    BUFFER(text);
    const char *path = program_find_helper(arguments->arena, name);
    if (!path)
        return fail(err, -ENOENT, "%s is missing from " RUNMOAT_LIBEXECDIR, name);
    CLOSED int view = helper_open_view(sandbox, arguments, err);
    CLOSED int stage = state_open_stage(&sandbox->state);
    if (view < 0 || stage < 0)
        return fail(err, -ESRCH, "the sandbox has ended");
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start %s", name);
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];
    json_write(&text, arguments);
    const struct spawn spawn = {
        .argv = (const char *[]){ path, text.data, NULL },
        .fds = &theirs,
        .fd_count = 1,
        .prepare = enter_sandbox,
        .context = &(struct visit){ &sandbox->state.cgroup, view },
    };
    pid_t pid = namespace_spawn(stage, &spawn, err);
    if (pid > 0)
        *ret_socket = fd_take(&ours);
    return pid;
}
