#include "shim/job/keeper/site.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "shim/control.h"
#include "shim/job/keeper/host_root.h"
#include "shim/job/keeper/image.h"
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

static bool is_set_again(const struct json *variable)
{
    size_t size = strcspn(variable->text, "=") + 1;
    for (const struct json *later = variable->next; later; later = later->next)
        if (strncmp(later->text, variable->text, size) == 0)
            return true;
    return false;
}

struct json *site_process(const struct site *site, const struct order *order)
{
    struct json *process = json_new(site->arena, JSON_OBJECT);
    json_add_strings(process, "args", order->command);
    json_add_string(process, "cwd", site->workdir ? WORKSPACE_WORK : WORKSPACE);
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", site->uid);
    json_add_uint(user, "gid", site->gid);

    struct json *all = json_add_copy(json_new(site->arena, JSON_ARRAY), NULL, site->env);
    for (const char *const *variable = order->env; variable && *variable; variable++)
        json_add_string(all, NULL, *variable);
    struct json *env = json_add_array(process, "env");
    JSON_FOREACH(variable, all)
        if (!is_set_again(variable))
            json_add_copy(env, NULL, variable);
    return process;
}

static const struct planned_mount *find_mount(const struct plan *plan, const char *destination)
{
    for (size_t i = 0; i < plan->mount_count; i++)
        if (text_is(plan->mounts[i].destination, destination))
            return &plan->mounts[i];
    return NULL;
}

static bool is_same_file(int one, int other)
{
    struct stat a, b;
    return fstat(one, &a) == 0 && fstat(other, &b) == 0 && a.st_dev == b.st_dev &&
           a.st_ino == b.st_ino;
}

/* The rewriter drops what it will not mount, but a job cannot do without these. */
static int check_mounts(const struct site *site, const struct plan *plan, struct error *err)
{
    if (!find_mount(plan, WORKSPACE_IN) || !find_mount(plan, WORKSPACE_OUT))
        return fail(err, -EINVAL, "the root has a link or a file at " WORKSPACE " or beneath it");
    const struct planned_mount *work = find_mount(plan, WORKSPACE_WORK);
    if (!site->workdir || (work && work->write && is_same_file(work->handle, site->workdir_handle)))
        return 0;
    for (const struct change *change = plan->changes; change; change = change->next)
        if (change->asked && text_is(change->subject, WORKSPACE_WORK))
            return fail(err, -EPERM, "cannot use --workdir %s: %s", site->workdir, change->message);
    return fail(err, -EPERM, "--workdir %s was moved or replaced", site->workdir);
}

static int make_bundle(const struct site *site, const struct order *order, struct bundle *ret,
                       struct error *err)
{
    struct json *spec = json_new(site->arena, JSON_OBJECT);
    json_add_string(spec, "ociVersion", "1.0.2");
    json_add_string(json_add_object(spec, "root"), "path", site->rootfs);
    json_add_copy(spec, "process", site_process(site, order));
    json_add_copy(spec, "mounts", site->mounts);
    struct json *annotations = json_add_object(spec, "annotations");
    if (order->time > 0)
        json_add_string(annotations, "runmoat.time", format_duration(order->time).text);
    if (order->output > 0)
        json_add_string(annotations, "runmoat.output", format_size(order->output).text);
    struct json *namespaces = json_add_array(json_add_object(spec, "linux"), "namespaces");
    for (const char *const *type = (const char *[]){ "pid", "ipc", "uts", "network", NULL }; *type;
         type++)
        json_add_string(json_add_object(namespaces, NULL), "type", *type);

    int r = bundle_from_spec(&site->call, &site->profile, site->id, "/", spec, ret, err);
    /* With no engine, the gateway dials from the host. */
    ret->plan.host_network = true;
    ret->plan.image = site->image;
    return r < 0 ? r : check_mounts(site, &ret->plan, err);
}

int site_plan(const struct site *site, const struct order *order, struct plan *ret,
              struct error *err)
{
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    int r = make_bundle(site, order, &bundle, err);
    if (r >= 0)
        *ret = bundle.plan;
    return r;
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
    int r = make_bundle(site, &order, &bundle, err);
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
    state_close(&site->state);
}
