#include "jobs/keeper/job_sandbox.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "jobs/keeper/host_root.h"
#include "jobs/keeper/image.h"
#include "jobs/keeper/spec.h"
#include "shim/control.h"
#include "shim/record.h"
#include "shim/stage.h"

struct site site_new(const struct invocation *call)
{
    struct site site = {
        .call = *call,
        .arena = call->arena,
        .id = arena_printf(call->arena, "job-%08x%08x", arc4random(), arc4random()),
        .workdir_handle = -1,
        .mounts = json_new(call->arena, JSON_ARRAY),
        .env = json_new(call->arena, JSON_ARRAY),
        .state = NO_STATE,
        .monitor = NO_CHILD,
        .pipes = { -1, -1, -1 },
        .root = -1,
        .inputs = -1,
    };
    site.call.workspace = true;
    json_add_string(site.env, NULL, "LANG=C.UTF-8");
    return site;
}

/* As if the profile allowed it, so the rewriter still refuses what no profile can allow. */
static void add_host_mount(struct site *site, const char *source, const char *destination,
                           bool write)
{
    struct profile *profile = &site->profile;
    struct mount_rule *rules = arena_array(site->arena, profile->mount_count + 1, sizeof(*rules));
    for (size_t i = 0; i < profile->mount_count; i++)
        rules[i] = profile->mounts[i];
    rules[profile->mount_count++] = (struct mount_rule){ source, write };
    profile->mounts = rules;

    struct json *mount = json_add_object(site->mounts, NULL);
    json_add_string(mount, "type", "bind");
    json_add_string(mount, "source", source);
    json_add_string(mount, "destination", destination);
    json_add_string(json_add_array(mount, "options"), NULL, write ? "rw" : "ro");
}

/* The descriptor shows that the caller can reach it. gVisor then checks each access against the
 * workload's user, who is the directory's owner. */
static int add_workdir(struct site *site, const struct visit *visit, struct error *err)
{
    struct stat status;
    const char *path = file_real_path(site->arena, visit->workdir);
    if (!path || fstat(visit->workdir, &status) < 0 || !S_ISDIR(status.st_mode) ||
        !utf8_is_valid(span_of_text(path)))
        return fail(err, -EINVAL, "--workdir must be a directory, named in UTF-8");
    const char *const *parent = site->profile.job.workdirs;
    while (*parent && !path_within(path, *parent))
        parent++;
    if (!*parent)
        return fail(err, -EPERM,
                    "the profile %s does not permit --workdir %s (an operator can list it in "
                    "job.workdirs)",
                    site->profile.name, path);
    if (visit->uid != 0 && status.st_uid != visit->uid)
        return fail(err, -EPERM, "--workdir %s is not yours", path);
    if (status.st_uid == 0 && !site->profile.root)
        return fail(err, -EPERM, "--workdir %s is root's, and the profile %s does not run as root",
                    path, site->profile.name);
    site->workdir = path;
    site->workdir_handle = visit->workdir;
    site->uid = status.st_uid;
    site->gid = visit->uid == 0 ? status.st_gid : visit->gid;
    add_host_mount(site, path, WORKSPACE_WORK, true);
    return 0;
}

static int use_host_root(struct site *site, struct error *err)
{
    const char *const *shared;
    int r = host_root_make(site->arena, site->uid, site->gid, &site->rootfs, &shared, err);
    for (; r >= 0 && *shared; shared++)
        add_host_mount(site, *shared, *shared, false);
    return r;
}

int site_prepare(struct site *site, const struct offer *offer, const struct visit *visit,
                 struct error *err)
{
    site->profile = *offer->profile;
    site->rootfs = offer->rootfs;
    site->image = offer->image;
    if (visit && visit->order.kind == ORDER_SESSION)
        site->id = arena_printf(site->arena, "session%s", strchr(site->id, '-'));
    /* Or what a script had printed would be lost with it at the time limit. */
    if (!site->profile.env.only_listed)
        json_add_string(site->env, NULL, "PYTHONUNBUFFERED=1");
    int r = visit && visit->order.workdir ? add_workdir(site, visit, err) : 0;
    if (r < 0 || site->rootfs)
        return r;
    if (site->image)
        return image_provide(site->arena, site->image, &site->profile.job, &site->rootfs, site->env,
                             err);
    return use_host_root(site, err);
}

int site_make_pipes(int ours[3], struct fd_list *ret_theirs, struct error *err)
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

static int open_staged(const struct site *site, const char *path)
{
    return file_open(AT_FDCWD, stage_path_through(site->arena, site->monitor.pid, path),
                     O_RDONLY | O_DIRECTORY, 0, 0);
}

int site_boot(struct site *site, enum site_use use, uint64_t time, struct error *err)
{
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    CLEANUP(fd_list_close) struct fd_list stdio = { { -1, -1, -1 } };
    const struct order order = {
        .command = (const char *[]){ GUEST_LAUNCHER, use == SITE_JOB ? "--await" : "--idle", NULL },
        .time = time,
    };
    int r = site_bundle(site, &order, &bundle, err);
    if (r >= 0 && use == SITE_JOB)
        r = site_make_pipes(site->pipes, &stdio, err);
    const struct creation creation = {
        .id = site->id,
        .profile = &site->profile,
        .bundle = &bundle,
        .streams.stdio = { stdio.fds[0], stdio.fds[1], stdio.fds[2] },
        .bound = true,
        /* Nothing looks at WORKSPACE_IN before it is filled, so gVisor has cached none of it. */
        .exclusive_files = use == SITE_JOB && !site->workdir,
        .parked = TRANSFER_USEC + (site->pooled ? PARKED_USEC : 0),
    };
    if (r >= 0)
        r = container_create(&site->call, &creation, &site->state, &site->monitor, err);
    if (r < 0)
        return r;
    site->root = open_staged(site, stage_path(site->arena, site->id, "rootfs"));
    site->inputs = open_staged(site, STAGE_SHARED "/" INPUT_NAME);
    r = SMALLER(site->root, site->inputs);
    return r < 0 ? fail_code(err, r, "cannot open the workspace")
                 : container_start(&site->state, err);
}

uint64_t site_text_limit(const struct site *site, uint64_t output)
{
    return SMALLER(site->profile.job.text, output);
}

int site_take(const struct site *site, const struct visit *visit, const struct plan *plan,
              struct error *err)
{
    const struct order *order = &visit->order;
    struct json *request = control_request(site->arena, "take");
    json_add_strings(request, "secrets", order->secrets);
    json_add_bool(request, "job", order->kind == ORDER_JOB);
    json_add_bool(request, "ask", order->ask);
    json_add_uint(request, "tail",
                  order->captured ? site_text_limit(site, plan->limits.output) : 0);
    struct json *notices = json_add_array(request, "notices");
    for (const struct change *change = plan->changes; change; change = change->next)
        if (change->asked)
            json_add_string(notices, NULL, change_describe(site->arena, change));

    struct json *fields = json_new(site->arena, JSON_OBJECT);
    json_add_string(fields, "kind", order->kind == ORDER_JOB ? "job" : "session");
    json_add_uint(fields, "caller_uid", visit->uid);
    json_add_bool(fields, "pooled", site->pooled);
    json_add_string(fields, "workdir", site->workdir);
    site->state.ledger->time = plan->limits.time;
    site->state.ledger->output = plan->limits.output;
    int r = record_start_with(&site->state, plan, fields, err);
    return r < 0 ? r : control_open(&site->state, request, NULL, err);
}

int site_watch(const struct site *site, struct error *err)
{
    return control_open(&site->state, control_request(site->arena, "watch"), NULL, err);
}

void site_destroy(struct site *site)
{
    struct error ignored;
    for (int i = 0; i < 3; i++)
        fd_close(&site->pipes[i]);
    if (site->state.ledger && container_destroy(&site->state, &ignored) == 0)
        process_wait(site->monitor.pid, -1);
    /* Before our exit closes the caller's descriptors, which can block. */
    fd_close(&site->root);
    fd_close(&site->inputs);
    state_close(&site->state);
}
