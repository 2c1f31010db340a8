#include "jobs/keeper/job_sandbox.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wipe.h"
#include "channel/cell.h"
#include "hooks/ballast.h"
#include "jobs/keeper/host_root.h"
#include "jobs/keeper/image.h"
#include "shim/container/network.h"
#include "shim/control.h"
#include "shim/record.h"
#include "shim/stage.h"

const char *job_sandbox_new_id(struct arena *arena, enum order_kind kind)
{
    return arena_printf(arena, "%s-%08x%08x", kind == ORDER_JOB ? "job" : "session", arc4random(),
                        arc4random());
}

void job_sandbox_set_kind(struct job_sandbox *sandbox, enum order_kind kind)
{
    sandbox->kind = kind;
    sandbox->id = job_sandbox_new_id(sandbox->arena, kind);
}

struct job_sandbox job_sandbox_new(const struct invocation *call)
{
    struct job_sandbox sandbox = {
        .call = *call,
        .arena = call->arena,
        .id = job_sandbox_new_id(call->arena, ORDER_JOB),
        .bundle.rootfs = -1,
        .workdir_handle = -1,
        .mounts = json_new(call->arena, JSON_ARRAY),
        .env = json_new(call->arena, JSON_ARRAY),
        .state = NO_STATE,
        .monitor = NO_CHILD,
        .pipes = { -1, -1, -1 },
        .root = -1,
        .inputs = -1,
        .scratch = -1,
    };
    sandbox.call.workspace = true;
    json_add_string(sandbox.env, NULL, "LANG=C.UTF-8");
    return sandbox;
}

/* As if the profile allowed it, so the rewriter still refuses what no profile can allow. */
static void add_host_mount(struct job_sandbox *sandbox, const char *source, const char *destination,
                           bool write)
{
    struct profile *profile = &sandbox->profile;
    struct mount_rule *rules =
        arena_array(sandbox->arena, profile->mount_count + 1, sizeof(*rules));
    for (size_t i = 0; i < profile->mount_count; i++)
        rules[i] = profile->mounts[i];
    rules[profile->mount_count++] = (struct mount_rule){ source, write };
    profile->mounts = rules;

    struct json *mount = json_add_object(sandbox->mounts, NULL);
    json_add_string(mount, "type", "bind");
    json_add_string(mount, "source", source);
    json_add_string(mount, "destination", destination);
    json_add_string(json_add_array(mount, "options"), NULL, write ? "rw" : "ro");
}

/* The descriptor shows that the caller can reach it. gVisor then checks each access against the
 * workload's user, who is the directory's owner. */
static int add_workdir(struct job_sandbox *sandbox, const struct caller *caller, struct error *err)
{
    struct stat status;
    const char *path = file_real_path(sandbox->arena, caller->workdir);
    if (!path || fstat(caller->workdir, &status) < 0 || !S_ISDIR(status.st_mode) ||
        !utf8_is_valid(span_of_text(path)))
        return fail(err, -EINVAL, "--workdir must be a directory, named in UTF-8");
    const char *const *parent = sandbox->profile.job.workdirs;
    while (*parent && !path_within(path, *parent))
        parent++;
    if (!*parent)
        return fail(err, -EPERM,
                    "the profile %s does not permit --workdir %s (an operator can list it in "
                    "job.workdirs)",
                    sandbox->profile.name, path);
    if (caller->uid != 0 && status.st_uid != caller->uid)
        return fail(err, -EPERM, "--workdir %s is not yours", path);
    if (status.st_uid == 0 && !sandbox->profile.root)
        return fail(err, -EPERM, "--workdir %s is root's, and the profile %s does not run as root",
                    path, sandbox->profile.name);
    sandbox->workdir = path;
    sandbox->workdir_handle = caller->workdir;
    sandbox->uid = status.st_uid;
    sandbox->gid = caller->uid == 0 ? status.st_gid : caller->gid;
    add_host_mount(sandbox, path, WORKSPACE_WORK, true);
    return 0;
}

static int use_host_root(struct job_sandbox *sandbox, struct error *err)
{
    const char *const *shared;
    int r =
        host_root_make(sandbox->arena, sandbox->uid, sandbox->gid, &sandbox->rootfs, &shared, err);
    for (; r >= 0 && *shared; shared++)
        add_host_mount(sandbox, *shared, *shared, false);
    return r;
}

int job_sandbox_prepare(struct job_sandbox *sandbox, const struct offer *offer,
                        const struct caller *caller, struct error *err)
{
    sandbox->profile = *offer->profile;
    sandbox->rootfs = offer->rootfs;
    sandbox->image = offer->image;
    /* Or what a script had printed would be lost with it at the time limit. */
    if (!sandbox->profile.env.only_listed)
        json_add_string(sandbox->env, NULL, "PYTHONUNBUFFERED=1");
    int r = caller && caller->order.workdir ? add_workdir(sandbox, caller, err) : 0;
    if (r < 0 || sandbox->rootfs)
        return r;
    if (sandbox->image)
        return image_provide(sandbox->arena, sandbox->image, &sandbox->profile.job,
                             &sandbox->rootfs, sandbox->env, err);
    return use_host_root(sandbox, err);
}

int job_sandbox_make_pipes(int ours[3], struct fd_list *ret_theirs, struct error *err)
{
    for (int i = 0; i < 3; i++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return fail_errno(err, "cannot make a pipe");
        ours[i] = ends[i == 0];
        ret_theirs->fds[ret_theirs->count++] = ends[i > 0];
    }
    fcntl(ours[1], F_SETPIPE_SZ, (int)MIB); /* only for speed */
    return 0;
}

static int open_staged(const struct job_sandbox *sandbox, const char *path)
{
    return file_open(AT_FDCWD, stage_path_through(sandbox->arena, sandbox->monitor.pid, path),
                     O_RDONLY | O_DIRECTORY, 0, 0);
}

int job_sandbox_boot(struct job_sandbox *sandbox, struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list stdio = { { -1, -1, -1 } };
    bool for_job = sandbox->kind == ORDER_JOB;
    int r = for_job && !sandbox->preloads ? job_sandbox_make_pipes(sandbox->pipes, &stdio, err) : 0;
    const struct creation creation = {
        .id = sandbox->id,
        .profile = &sandbox->profile,
        .bundle = &sandbox->bundle,
        .streams.stdio = { stdio.fds[0], stdio.fds[1], stdio.fds[2] },
        .bound = true,
        /* Nothing looks at WORKSPACE_IN before it is filled, so gVisor has cached none of it. */
        .exclusive_files = for_job && !sandbox->workdir,
        .uses_agent = true,
    };
    if (r >= 0)
        r = container_create(&sandbox->call, &creation, &sandbox->state, &sandbox->monitor, err);
    bundle_close(&sandbox->bundle);
    if (r < 0)
        return r;
    sandbox->root = open_staged(sandbox, stage_path(sandbox->arena, sandbox->id, "rootfs"));
    sandbox->inputs = open_staged(sandbox, STAGE_SHARED "/" INPUT_NAME);
    sandbox->scratch = open_staged(sandbox, STAGE_SCRATCH);
    r = SMALLER(sandbox->root, sandbox->inputs);
    r = SMALLER(r, sandbox->scratch);
    return r < 0 ? fail_code(err, r, "cannot open the workspace") : 0;
}

int job_sandbox_await_boot(const struct job_sandbox *sandbox, struct error *err)
{
    return control_call(&sandbox->state, control_request(sandbox->arena, "booted"), NULL, err);
}

uint64_t job_sandbox_text_limit(const struct job_sandbox *sandbox, uint64_t output)
{
    return SMALLER(sandbox->profile.job.text, output);
}

int job_sandbox_take(const struct job_sandbox *sandbox, const struct order *order,
                     const struct job_plan *plan, struct error *err)
{
    ARENA(arena);
    struct json *request = control_request(&arena, "take");
    json_add_uint(request, "time", plan->recorded.limits.time);
    json_add_uint(request, "output", plan->recorded.limits.output);
    json_add_strings(request, "secrets", order->secrets);
    json_add_copy(request, "withheld", sandbox->withheld);
    json_add_bool(request, "ask", order->ask);
    json_add_string(request, "label", order->label);
    int r = control_call(&sandbox->state, request, NULL, err);
    wipe_texts(order->secrets);
    if (r >= 0 && plan->recorded.allow)
        r = container_preset_network(&sandbox->state, plan->recorded.allow, false, err);
    return r;
}

int job_sandbox_start(const struct job_sandbox *sandbox, const struct order *order,
                      const struct job_plan *plan, struct error *err)
{
    ARENA(arena);
    struct json *start = json_new(&arena, JSON_OBJECT);
    struct json *event = json_add_copy(start, "event", describe_start(&arena, &plan->recorded));
    json_add_string(event, "kind",
                    sandbox->preloads          ? "preload"
                    : order->kind == ORDER_JOB ? "job"
                                               : "session");
    if (sandbox->woken)
        json_add_bool(event, "woken", true);
    json_add_uint(event, "caller_uid", sandbox->owner);
    json_add_bool(event, "pooled", sandbox->pooled);
    json_add_string(event, "workdir", sandbox->workdir);
    if (order->captured)
        json_add_uint(start, "tail", job_sandbox_text_limit(sandbox, plan->recorded.limits.output));
    plan_add_notices(sandbox, plan->process ? plan->recorded.changes : NULL, start);

    CLEANUP(fd_list_close) struct fd_list files = { 0 };
    int r = files.fds[files.count++] = json_to_file(start, err);
    if (r >= 0 && plan->process)
        r = files.fds[files.count++] = json_to_file(plan->process, err);
    return r < 0 ? r : container_start(&sandbox->state, &files, err);
}

int job_sandbox_tell_interpreter(const struct job_sandbox *sandbox, const char *action,
                                 const char *argument, uint64_t time_limit, struct error *err)
{
    ARENA(arena);
    BUFFER(said);
    const struct order order = { .command =
                                     (const char *[]){ CELL_COMMAND, action, argument, NULL } };
    CLOSED int errors = fd_from_bytes("stderr", "", 0);
    const struct execution execution = {
        .process = plan_describe_process(sandbox, &order),
        .streams.stdio = { -1, -1, errors },
        .bound = true,
        .uses_agent = true,
        .time_limit = time_limit,
        .output_limit = 64 * KIB,
    };
    struct child child;
    struct json *end = NULL;
    int r = container_exec(&sandbox->state, &execution, &child, err);
    if (r < 0)
        return r;
    while (!json_get(end, "reason") && message_receive(&arena, child.link, &end, NULL) >= 0)
        continue;
    fd_close(&child.link);
    int status = process_wait(child.pid, -1);
    fd_read_back(errors, 64 * KIB, &said);
    struct span text = span_trim(span_of(buffer_text(&said), said.size));
    int shown = (int)SMALLER(text.size, KIB);
    return status == 0 ? 0
                       : fail(err, -EIO, "the interpreter gave status %d: %.*s", status, shown,
                              text.data + text.size - shown);
}

uint64_t job_sandbox_count_scratch(const struct job_sandbox *sandbox)
{
    struct statvfs all = { 0 };
    struct stat ballast = { 0 };
    fstatvfs(sandbox->scratch, &all);
    fstatat(sandbox->scratch, BALLAST_NAME, &ballast, AT_SYMLINK_NOFOLLOW);
    uint64_t used = (all.f_blocks - all.f_bfree) * all.f_frsize;
    return used - SMALLER(used, (uint64_t)ballast.st_blocks * 512);
}

void job_sandbox_destroy(struct job_sandbox *sandbox)
{
    struct error ignored;
    bundle_close(&sandbox->bundle);
    for (int i = 0; i < 3; i++)
        fd_close(&sandbox->pipes[i]);
    if (sandbox->state.ledger && container_destroy(&sandbox->state, &ignored) == 0)
        process_wait(sandbox->monitor.pid, -1);
    /* Before our exit closes the caller's descriptors, which can block. */
    fd_close(&sandbox->root);
    fd_close(&sandbox->inputs);
    fd_close(&sandbox->scratch);
    fd_close(&sandbox->monitor.link);
    state_close(&sandbox->state);
    sandbox->state = NO_STATE;
}
