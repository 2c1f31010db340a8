#include <string.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/path.h"
#include "base/text.h"
#include "jobs/keeper/job_sandbox.h"
#include "oci/network.h"

static bool is_set_again(const struct json *variable)
{
    size_t size = strcspn(variable->text, "=") + 1;
    for (const struct json *later = variable->next; later; later = later->next)
        if (strncmp(later->text, variable->text, size) == 0)
            return true;
    return false;
}

struct json *plan_describe_process(const struct job_sandbox *sandbox, const struct order *order)
{
    struct json *process = json_new(sandbox->arena, JSON_OBJECT);
    json_add_strings(process, "args", order->command);
    json_add_string(process, "cwd", sandbox->workdir ? WORKSPACE_WORK : WORKSPACE);
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", sandbox->uid);
    json_add_uint(user, "gid", sandbox->gid);

    struct json *all = json_add_copy(json_new(sandbox->arena, JSON_ARRAY), NULL, sandbox->env);
    if (order->terminal)
        json_add_string(all, NULL, "TERM=xterm-256color");
    for (const char *const *variable = order->env; variable && *variable; variable++)
        json_add_string(all, NULL, *variable);
    struct json *env = json_add_array(process, "env");
    JSON_FOREACH(variable, all)
        if (!is_set_again(variable))
            json_add_copy(env, NULL, variable);
    return process;
}

const char *const *plan_wrapper(const struct job_sandbox *sandbox, const struct order *order)
{
    if (!order->cwd && !order->terminal)
        return NULL;
    const char *cwd = order->cwd ? path_from(sandbox->arena, WORKSPACE, order->cwd) : "";
    const char *words[] = { (GUEST_LAUNCHER), "--call", cwd, order->terminal ?: "", NULL };
    return memcpy(arena_array(sandbox->arena, LENGTH(words), sizeof(*words)), words, sizeof(words));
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

int plan_sandbox(struct job_sandbox *sandbox, const struct order *order, struct error *err)
{
    /* A session's variables are the sandbox's. Of a job's, only HOME must be known at the boot. */
    const char *home = order ? order_home(order) : NULL;
    if (order && order->kind == ORDER_SESSION)
        for (const char *const *variable = order->env; *variable; variable++)
            json_add_string(sandbox->env, NULL, *variable);
    else if (home)
        json_add_printf(sandbox->env, NULL, "HOME=%s", home);
    const struct order agent = { .command = (const char *[]){ GUEST_LAUNCHER, "--agent",
                                                              sandbox->rehearses ? "warm" : "cold",
                                                              NULL } };

    struct json *spec = json_new(sandbox->arena, JSON_OBJECT);
    json_add_string(spec, "ociVersion", "1.0.2");
    json_add_string(json_add_object(spec, "root"), "path", sandbox->rootfs);
    json_add_copy(spec, "process", plan_describe_process(sandbox, &agent));
    json_add_copy(spec, "mounts", sandbox->mounts);
    struct json *namespaces = json_add_array(json_add_object(spec, "linux"), "namespaces");
    for (const char *const *type = (const char *[]){ "pid", "ipc", "uts", "network", NULL }; *type;
         type++)
        json_add_string(json_add_object(namespaces, NULL), "type", *type);

    struct bundle *bundle = &sandbox->bundle;
    sandbox->planned = clock_wall_usec();
    int r =
        bundle_from_spec(&sandbox->call, &sandbox->profile, sandbox->id, "/", spec, bundle, err);
    /* With no engine, the gateway dials from the host. */
    bundle->plan.host_network = true;
    bundle->plan.image = sandbox->image;
    return r < 0 ? r : check_mounts(sandbox, &bundle->plan, err);
}

static struct change *add_change(struct arena *arena, struct change *others, struct change change)
{
    change.asked = true;
    return changes_join(arena, others, &change);
}

static struct change *note_home(const struct job_sandbox *sandbox, const struct order *order,
                                struct change *changes)
{
    const char *asked = order_home(order), *home = sandbox->bundle.plan.home;
    if (!asked || text_is(path_clean(sandbox->arena, asked), home))
        return changes;
    const char *why = order->kind == ORDER_CALL ? "a call has its session's"
                                                : "the one given cannot be a writable directory";
    return add_change(
        sandbox->arena, changes,
        (struct change){ "env", "HOME",
                         arena_printf(sandbox->arena, "set variable HOME to %s: %s", home, why) });
}

static struct change *note_idle(const struct job_sandbox *sandbox, const struct order *order,
                                struct change *changes)
{
    if (order->idle <= sandbox->profile.job.idle || sandbox->profile.job.sleep)
        return changes;
    const char *message = arena_printf(sandbox->arena, "lowered idle from %s to %s",
                                       format_duration(order->idle).text,
                                       format_duration(sandbox->profile.job.idle).text);
    return add_change(
        sandbox->arena, changes,
        (struct change){ "limits", "idle", message, "an operator can raise job.idle" });
}

/* With job.expiry, a session's --time is for its whole life, and may be more than limits.time. */
static uint64_t limit_time(const struct job_sandbox *sandbox, const struct order *order,
                           struct change **changes)
{
    const struct profile *profile = &sandbox->profile;
    if (order->kind != ORDER_SESSION || profile->job.expiry == 0)
        return order->time;
    if (order->time > profile->job.expiry)
        *changes =
            add_change(sandbox->arena, *changes,
                       (struct change){ "limits", "time",
                                        arena_printf(sandbox->arena, "lowered time from %s to %s",
                                                     format_duration(order->time).text,
                                                     format_duration(profile->job.expiry).text),
                                        "an operator can raise job.expiry" });
    uint64_t life = SMALLER(order->time ?: UINT64_MAX, profile->job.expiry);
    return SMALLER(life, profile->limits.time);
}

/* A sandbox that booted before its session's order came gives the variables to each call. */
static int adopt_variables(const struct job_sandbox *sandbox, struct order order,
                           struct plan *recorded, struct error *err)
{
    struct process_plan process;
    order.command = (const char *[]){ "true", NULL };
    int r = rewrite_exec(sandbox->arena, plan_describe_process(sandbox, &order), &sandbox->profile,
                         recorded->exec_context, &process, err);
    if (r < 0)
        return r;
    const char **passed = json_as_strings(sandbox->arena, json_get(process.process, "env"));
    for (const char *const *variable = order.env; *variable; variable++)
        json_add_string(sandbox->env, NULL, text_in(*variable, passed) ? *variable : NULL);
    recorded->changes = changes_join(sandbox->arena, recorded->changes, process.changes);
    return 0;
}

int plan_stored_pick(struct job_sandbox *sandbox, const char *allow, struct json *notices,
                     struct error *err)
{
    /* If the profile has narrowed meanwhile, that is no fault of the caller's. */
    struct profile lenient = sandbox->profile;
    struct pick_plan pick;
    lenient.refuse = false;
    int r = rewrite_pick(sandbox->arena, &lenient, allow, &pick, err);
    if (r < 0)
        return r;
    sandbox->bundle.plan.allow = pick.allow;
    for (const struct change *change = pick.changes; change; change = change->next)
        json_add_string(notices, NULL,
                        change->asked ? change_describe(sandbox->arena, change) : NULL);
    return 0;
}

int plan_order(const struct job_sandbox *sandbox, const struct order *order, struct job_plan *ret,
               struct error *err)
{
    struct arena *arena = sandbox->arena;
    struct job_plan plan = { sandbox->bundle.plan };
    struct plan *recorded = &plan.recorded;
    struct update_plan narrowed;
    uint64_t time = limit_time(sandbox, order, &recorded->changes);
    int r = rewrite_order(arena, &sandbox->profile, time, order->output, &narrowed, err);
    if (r >= 0 && order->kind == ORDER_SESSION && sandbox->state.ledger && order->env &&
        order->env[0])
        r = adopt_variables(sandbox, *order, recorded, err);
    if (r < 0)
        return r;
    recorded->limits.time = narrowed.limits.time;
    recorded->limits.output = narrowed.limits.output;
    recorded->changes = changes_join(arena, recorded->changes, narrowed.changes);
    recorded->changes = note_idle(sandbox, order, note_home(sandbox, order, recorded->changes));
    if (sandbox->cold_because)
        recorded->changes = add_change(
            arena, recorded->changes,
            (struct change){ "preload", "preload",
                             arena_printf(arena, BOOTED_COLD "%s", sandbox->cold_because) });

    if (order->allow) {
        struct pick_plan pick;
        r = rewrite_pick(arena, &sandbox->profile, order->allow, &pick, err);
        if (r < 0)
            return r;
        recorded->allow = pick.allow;
        recorded->changes = changes_join(arena, recorded->changes, pick.changes);
    }
    if (order->kind == ORDER_JOB) {
        struct process_plan process;
        r = rewrite_exec(arena, plan_describe_process(sandbox, order), &sandbox->profile,
                         recorded->exec_context, &process, err);
        if (r < 0)
            return r;
        plan.process = container_wrap_process(process.process, plan_wrapper(sandbox, order));
        recorded->command = process.command;
        recorded->changes = changes_join(arena, recorded->changes, process.changes);
    }
    *ret = plan;
    return 0;
}

struct change *plan_call_changes(const struct job_sandbox *sandbox, const struct order *order)
{
    /* The session's own limits bind a call anyway, so not even a strict profile refuses these. */
    struct profile lenient = sandbox->profile;
    struct update_plan narrowed = { 0 };
    struct error ignored;
    lenient.refuse = false;
    if (rewrite_order(sandbox->arena, &lenient, order->time, order->output, &narrowed, &ignored) <
        0)
        return NULL;
    return note_home(sandbox, order, narrowed.changes);
}

void plan_add_notices(const struct job_sandbox *sandbox, const struct change *changes,
                      struct json *message)
{
    struct json *notices = json_add_array(message, "notices");
    for (; changes && sandbox->profile.notices; changes = changes->next)
        if (changes->asked)
            json_add_string(notices, NULL, change_describe(sandbox->arena, changes));
}
