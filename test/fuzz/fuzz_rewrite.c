/* Whatever a caller sends, as a spec, a process or an update, the promises hold for the result. */
#include "oci/secrets.h"
#include "test/fuzz/fuzz.h"
#include "test/unit/fake_host.h"

static const char PROFILE[] = "{\"mounts\": {\"allow\": [\"/srv/tasks\", \"/var\", "
                              "{\"source\": \"/srv/out\", \"write\": true}]}}";

static void check_process(const struct json *process)
{
    REQUIRE(text_is(json_as_string(json_first(json_get(process, "args"))), GUEST_LAUNCHER));
    REQUIRE((uint32_t)json_get_uint(json_get(process, "user"), "uid", 0) != 0);
    REQUIRE((uint32_t)json_get_uint(json_get(process, "user"), "gid", 0) != 0);
    REQUIRE(json_get_bool(process, "noNewPrivileges") && json_get(process, "capabilities"));
    JSON_FOREACH(set, json_get(process, "capabilities"))
        REQUIRE(set->count == 0);
    JSON_FOREACH(variable, json_get(process, "env")) {
        struct span value = span_of_text(variable->text), name;
        REQUIRE(span_take_until(&value, '=', &name));
        REQUIRE(value.size == 0 || (!secret_is_name(name) && !secret_kind(value)));
    }
}

static void check_limits(const struct limits *limits, const struct limits *most)
{
    REQUIRE(limits->cpus > 0 && limits->cpus <= most->cpus);
    REQUIRE(limits->memory > 0 && limits->memory <= most->memory);
    REQUIRE(limits->processes > 0 && limits->processes <= most->processes);
    REQUIRE(limits->time > 0 && limits->time <= most->time);
    REQUIRE(limits->output > 0 && limits->output <= most->output);
}

static void check_mounts(const struct plan *plan)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct planned_mount *mount = &plan->mounts[i];
        REQUIRE(!text_is(mount->destination, "/") &&
                !path_within(mount->destination, GUEST_DIRECTORY));
        REQUIRE(i == 0 || strcmp(mount[-1].destination, mount->destination) < 0);
        REQUIRE(mount->kind != MOUNT_SHARED || !strchr(mount->name, '/'));
        const struct planned_mount *base =
            plan_find_base(plan, path_parent(plan->spec->arena, mount->destination));
        REQUIRE(!mount->inner || (base && base->kind == MOUNT_HOST));
        /* runsc is never told of a mount where a sandbox could plant a link. */
        REQUIRE(mount->inner || !mount->bound || !base || base->kind != MOUNT_HOST ||
                !path_within(base->source, "/srv/out"));
        REQUIRE(mount->kind != MOUNT_HOST || !mount->write ||
                path_within(mount->source, "/srv/out"));
    }
    JSON_FOREACH(mount, json_get(plan->spec, "mounts"))
        REQUIRE(!text_is(json_get_string(mount, "type"), "bind") ||
                path_within(json_get_string(mount, "source"), "/stage"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct json *spec, *layer;
    struct profile profile;
    struct error err;
    if (json_parse(&arena, span_of(data, size), &spec, &err) < 0)
        return 0;
    REQUIRE(json_parse(&arena, span_of_text(PROFILE), &layer, &err) == 0);
    REQUIRE(profile_restore(&arena, "fuzz", layer, &profile, &err) == 0);

    struct update_plan update;
    const struct json *resources = json_get(json_get(spec, "linux"), "resources");
    if (resources && rewrite_update(&arena, resources, &profile, ROLE_ALONE, &profile.limits,
                                    &update, &err) == 0)
        check_limits(&update.limits, &profile.limits);

    struct host_facts facts = fake_host(&arena);
    struct plan plan;
    if (rewrite_spec(&arena, spec, &profile, &facts, &plan, &err) < 0)
        return 0;
    check_process(json_get(plan.spec, "process"));
    check_limits(&plan.limits, &profile.limits);
    check_mounts(&plan);
    REQUIRE(json_get_bool(json_get(plan.spec, "root"), "readonly"));

    struct process_plan exec;
    REQUIRE(rewrite_exec(&arena, json_get(spec, "process"), &profile, plan.exec_context, &exec,
                         &err) == 0);
    check_process(exec.process);
    return 0;
}
