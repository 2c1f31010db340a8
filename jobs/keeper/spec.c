#include "jobs/keeper/spec.h"

#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

static bool is_set_again(const struct json *variable)
{
    size_t size = strcspn(variable->text, "=") + 1;
    for (const struct json *later = variable->next; later; later = later->next)
        if (strncmp(later->text, variable->text, size) == 0)
            return true;
    return false;
}

struct json *job_sandbox_process(const struct job_sandbox *sandbox, const struct order *order)
{
    struct json *process = json_new(sandbox->arena, JSON_OBJECT);
    json_add_strings(process, "args", order->command);
    json_add_string(process, "cwd", sandbox->workdir ? WORKSPACE_WORK : WORKSPACE);
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", sandbox->uid);
    json_add_uint(user, "gid", sandbox->gid);

    struct json *all = json_add_copy(json_new(sandbox->arena, JSON_ARRAY), NULL, sandbox->env);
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
static int check_mounts(const struct job_sandbox *sandbox, const struct plan *plan,
                        struct error *err)
{
    if (!find_mount(plan, WORKSPACE_IN) || !find_mount(plan, WORKSPACE_OUT))
        return fail(err, -EINVAL, "the root has a link or a file at " WORKSPACE " or beneath it");
    const struct planned_mount *work = find_mount(plan, WORKSPACE_WORK);
    if (!sandbox->workdir ||
        (work && work->write && is_same_file(work->handle, sandbox->workdir_handle)))
        return 0;
    for (const struct change *change = plan->changes; change; change = change->next)
        if (change->asked && text_is(change->subject, WORKSPACE_WORK))
            return fail(err, -EPERM, "cannot use --workdir %s: %s", sandbox->workdir,
                        change->message);
    return fail(err, -EPERM, "--workdir %s was moved or replaced", sandbox->workdir);
}

int job_sandbox_bundle(const struct job_sandbox *sandbox, const struct order *order,
                       struct bundle *ret, struct error *err)
{
    struct json *spec = json_new(sandbox->arena, JSON_OBJECT);
    json_add_string(spec, "ociVersion", "1.0.2");
    json_add_string(json_add_object(spec, "root"), "path", sandbox->rootfs);
    json_add_copy(spec, "process", job_sandbox_process(sandbox, order));
    json_add_copy(spec, "mounts", sandbox->mounts);
    struct json *annotations = json_add_object(spec, "annotations");
    if (order->time > 0)
        json_add_string(annotations, "runmoat.time", format_duration(order->time).text);
    if (order->output > 0)
        json_add_string(annotations, "runmoat.output", format_size(order->output).text);
    struct json *namespaces = json_add_array(json_add_object(spec, "linux"), "namespaces");
    for (const char *const *type = (const char *[]){ "pid", "ipc", "uts", "network", NULL }; *type;
         type++)
        json_add_string(json_add_object(namespaces, NULL), "type", *type);

    int r = bundle_from_spec(&sandbox->call, &sandbox->profile, sandbox->id, "/", spec, ret, err);
    /* With no engine, the gateway dials from the host. */
    ret->plan.host_network = true;
    ret->plan.image = sandbox->image;
    return r < 0 ? r : check_mounts(sandbox, &ret->plan, err);
}

int job_sandbox_plan(const struct job_sandbox *sandbox, const struct order *order, struct plan *ret,
                     struct error *err)
{
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    int r = job_sandbox_bundle(sandbox, order, &bundle, err);
    if (r >= 0)
        *ret = bundle.plan;
    return r;
}
