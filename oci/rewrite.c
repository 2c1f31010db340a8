/* The passes, in order. A later one may rely on what an earlier one put in the plan. */
#include "oci/rewrite.h"

#include <string.h>

#include "base/text.h"
#include "oci/network.h"
#include "oci/pass.h"
#include "oci/schema.h"

struct pass {
    const char *rule;
    pass_function *run;
};

static const struct pass spec_passes[] = {
    { "engine", pass_engine },
    { "root", pass_root },
    { "privileged", pass_privileged },
    { "namespaces", pass_namespaces },
    { "devices", pass_devices },
    { "hooks", pass_hooks },
    { "kernel", pass_kernel },
    { "kernel", pass_process_settings },
    { "kernel", pass_platform_settings },
    { "annotations", pass_annotations },
    { "network", pass_network },
    { "hostname", pass_hostname },
    { "command", pass_command },
    { "user", pass_user },
    { "namespaces", pass_id_maps },
    { "capabilities", pass_capabilities },
    { "limits", pass_limits },
    { "limits", pass_rlimits },
    { "limits", pass_resource_settings },
    { "mounts", pass_mounts },
    { "scratch", pass_scratch },
    { "mounts", pass_layout },
    { "paths", pass_restrictions },
    { "mounts", pass_emit_mounts },
    { "env", pass_env },
    { 0 },
};

static const struct pass exec_passes[] = {
    { "command", pass_command },
    { "user", pass_user },
    { "capabilities", pass_capabilities },
    { "env", pass_env },
    { 0 },
};

/* Only with a context of version 2, which says what the container was told of these. */
static const struct pass exec_setting_passes[] = {
    { "kernel", pass_process_settings },
    { "limits", pass_exec_rlimits },
    { 0 },
};

static const struct pass update_passes[] = {
    { "limits", pass_update },
    { "limits", pass_resource_settings },
    { 0 },
};

static int run_passes(struct rewrite *rw, const struct pass *passes)
{
    rw->changes_end = rw->changes_end ?: &rw->plan.changes;
    for (; passes->run; passes++) {
        rw->rule = passes->rule;
        int r = passes->run(rw);
        if (r < 0)
            return r;
    }
    return 0;
}

bool list_has(const struct json *array, const char *text)
{
    JSON_FOREACH(item, array)
        if (text_is(json_as_string(item), text))
            return true;
    return false;
}

static struct json *make_exec_context(const struct rewrite *rw)
{
    struct json *context = json_new(rw->arena, JSON_OBJECT);
    json_add_uint(context, "version", 2);
    json_add_copy(context, "umask", json_get(json_get(rw->process, "user"), "umask"));
    json_add_copy(context, "caller_rlimits", json_get(rw->process, "rlimits"));
    json_add_string(context, "home", rw->plan.home);
    json_add_uint(context, "caller_uid", json_get_uint(json_get(rw->process, "user"), "uid", 0));
    json_add_copy(context, "groups", json_get(json_get(rw->new_process, "user"), "additionalGids"));
    json_add_bool(context, "privileged", rw->privileged);
    json_add_copy(context, "rlimits", json_get(rw->new_process, "rlimits"));
    json_add_copy(context, "pod_memory", json_get(rw->annotations, POD_MEMORY));
    json_add_copy(context, "allow", json_get(rw->annotations, ALLOW_ANNOTATION));
    env_remember(rw, context);
    changes_remember(rw->plan.changes, context);
    return context;
}

int rewrite_spec(struct arena *arena, const struct json *spec, const struct profile *profile,
                 const struct host_facts *facts, struct plan *ret, struct error *err)
{
    int r = schema_check_spec(spec, err);
    if (r < 0)
        return r;
    struct rewrite rw = {
        .arena = arena,
        .err = err,
        .profile = profile,
        .facts = facts,
        .spec = spec,
        .process = json_get(spec, "process"),
        .platform = json_get(spec, "linux"),
        .annotations = json_get(spec, "annotations"),
        .resources = json_get(json_get(spec, "linux"), "resources"),
        .dropped_mounts = json_new(arena, JSON_ARRAY),
        .plan = { .spec = json_new(arena, JSON_OBJECT), .limits = profile->limits },
    };
    json_add_string(rw.plan.spec, "ociVersion", "1.0.2");
    rw.new_process = json_add_object(rw.plan.spec, "process");
    r = run_passes(&rw, spec_passes);
    if (r < 0)
        return r;
    json_add_object(rw.plan.spec, "linux");
    rw.plan.exec_context = make_exec_context(&rw);
    *ret = rw.plan;
    return changes_enforce(&rw);
}

int rewrite_identify(struct arena *arena, const struct json *spec, const struct host_facts *facts,
                     struct plan *ret, struct error *err)
{
    struct rewrite rw = {
        .arena = arena,
        .err = err,
        .facts = facts,
        .spec = spec,
        .platform = json_get(spec, "linux"),
        .annotations = json_get(spec, "annotations"),
    };
    int r = schema_check_spec(spec, err);
    if (r >= 0)
        r = pass_engine(&rw);
    if (r >= 0)
        *ret = rw.plan;
    return r;
}

int rewrite_exec(struct arena *arena, const struct json *process, const struct profile *profile,
                 const struct json *exec_context, struct process_plan *ret, struct error *err)
{
    int r = schema_check_process(process, err);
    if (r < 0)
        return r;
    struct rewrite rw = {
        .arena = arena,
        .err = err,
        .profile = profile,
        .container = exec_context,
        .process = process,
        .new_process = json_new(arena, JSON_OBJECT),
        .privileged = json_get_bool(exec_context, "privileged"),
        .plan.stand_in_files = json_get(exec_context, "stand_in_files"),
        .plan.home = json_get_string(exec_context, "home"),
    };
    if (!rw.plan.home)
        return fail(err, -EINVAL, "the container's state has no home directory");
    r = run_passes(&rw, exec_passes);
    if (r >= 0 && json_get_uint(exec_context, "version", 1) >= 2)
        r = run_passes(&rw, exec_setting_passes);
    if (r < 0)
        return r;
    json_add_copy(rw.new_process, "rlimits", json_get(exec_context, "rlimits"));
    *ret = (struct process_plan){
        .process = rw.new_process,
        .changes = rw.plan.changes,
        .command = rw.plan.command,
        .uid = rw.plan.uid,
        .terminal = rw.plan.terminal,
    };
    return changes_enforce(&rw);
}

int rewrite_update(struct arena *arena, const struct json *resources, const struct profile *profile,
                   enum role role, const struct limits *limits, struct update_plan *ret,
                   struct error *err)
{
    struct rewrite rw = {
        .arena = arena,
        .err = err,
        .profile = profile,
        .resources = resources,
        .plan = { .limits = *limits, .role = role },
    };
    int r = schema_check_resources(resources, err);
    if (r >= 0)
        r = run_passes(&rw, update_passes);
    if (r >= 0)
        r = changes_enforce(&rw);
    if (r >= 0)
        *ret = (struct update_plan){ rw.plan.limits, rw.plan.cpuset_cpus, rw.plan.cpu_shares,
                                     rw.plan.changes };
    return r;
}
