/* pause, resume and update: the monitor does the work. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/container/legacy.h"
#include "shim/control.h"
#include "shim/record.h"
#include "shim/verbs/operand.h"

/* runc's flags, and where each goes in linux.resources. */
static const struct {
    const char *flag, *object, *key;
    bool (*parse)(const char *text, uint64_t *ret);
} settings[] = {
    { "memory", "memory", "limit", parse_size },
    { "cpu-quota", "cpu", "quota", parse_uint },
    { "cpu-period", "cpu", "period", parse_uint },
    { "pids-limit", "pids", "limit", parse_uint },
};

static int resources_from_flags(struct arena *arena, const char **values, struct json **ret,
                                struct error *err)
{
    struct json *resources = *ret = json_new(arena, JSON_OBJECT);
    for (size_t i = 0; i < LENGTH(settings); i++) {
        uint64_t number;
        if (!values[i])
            continue;
        if (!settings[i].parse(values[i], &number))
            return fail(err, USAGE_ERROR, "--%s %s is not valid", settings[i].flag, values[i]);
        struct json *object = json_get(resources, settings[i].object);
        json_add_uint(object ? object : json_add_object(resources, settings[i].object),
                      settings[i].key, number);
    }
    return 0;
}

static int resources_from_file(struct arena *arena, const char *path, struct json **ret,
                               struct error *err)
{
    if (!text_is(path, "-"))
        return json_load(arena, AT_FDCWD, path, SPEC_SIZE_MAX, ret, err);
    BUFFER(text);
    int r = fd_read_all(STDIN_FILENO, SPEC_SIZE_MAX, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read the resources from stdin");
    r = json_parse(arena, span_of(text.data, text.size), ret, err);
    return r < 0 ? fail_within(err, r, "the resources on stdin") : 0;
}

static void report(const struct state *state, const struct profile *profile,
                   const struct limits *limits, const struct change *changes)
{
    struct json *fields = json_new(state->arena, JSON_OBJECT);
    describe_limits(fields, limits);
    changes_to_json(changes, json_add_array(fields, "changes"));
    record_event(state, "update", fields);
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked && profile->notices)
            fprintf(stderr, "runmoat: %s\n",
                    text_escape(state->arena, change_describe(state->arena, change)));
}

/* Only what changes, so that two updates at once do not undo each other. */
static int ask_monitor(const struct state *state, const struct limits *before,
                       const struct update_plan *plan, struct error *err)
{
    struct json *request = control_request(state->arena, "update");
    if (plan->limits.cpus != before->cpus)
        json_add_uint(request, "cpus", plan->limits.cpus);
    if (plan->limits.memory != before->memory)
        json_add_uint(request, "memory", plan->limits.memory);
    if (plan->limits.processes != before->processes)
        json_add_uint(request, "processes", plan->limits.processes);
    json_add_uint(request, "shares", plan->cpu_shares);
    json_add_string(request, "cpuset", plan->cpuset_cpus);
    return control_call(state, request, NULL, err);
}

static int apply(const struct state *state, const struct json *resources, struct error *err)
{
    struct profile profile;
    struct update_plan plan;
    const struct ledger *ledger = state->ledger;
    int r = profile_restore(state->arena, state->profile_name, state->profile, &profile, err);
    if (r < 0)
        return r;
    struct limits limits = profile.limits;
    limits.cpus = ledger->cpus;
    limits.memory = ledger->memory;
    limits.processes = ledger->processes;
    limits.time = ledger->time;
    limits.output = ledger->output;
    r = rewrite_update(state->arena, resources, &profile, state->role, &limits, &plan, err);
    if (r < 0)
        record_refusal(state, err);
    /* A pod's limits bind its sandbox as a whole, and a member has none of its own. */
    if (r < 0 || state->role == ROLE_MEMBER)
        return r;

    r = legacy_has_monitor(state) ? legacy_update(state, &plan, err)
                                  : ask_monitor(state, &limits, &plan, err);
    if (r >= 0)
        report(state, &profile, &plan.limits, plan.changes);
    return r;
}

int verb_update(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    const char *file = NULL, *values[LENGTH(settings)] = { 0 };
    struct option_spec flags[LENGTH(settings) + 2] = { { "resources", 'r', .value = &file } };
    for (size_t i = 0; i < LENGTH(settings); i++)
        flags[i + 1] = (struct option_spec){ settings[i].flag, .value = &values[i] };
    int r = open_operand(call, flags, args, 0, &state, err);
    if (r < 0)
        return r;
    if (state_status(&state) == STATUS_STOPPED)
        return fail(err, -ESRCH, NOT_RUNNING);

    struct json *resources;
    r = file ? resources_from_file(call->arena, file, &resources, err)
             : resources_from_flags(call->arena, values, &resources, err);
    return r < 0 ? r : apply(&state, resources, err);
}

static int set_paused(const struct invocation *call, char **args, bool paused, struct error *err)
{
    STATE(state);
    int r = open_operand(call, NULL, args, 0, &state, err);
    if (r < 0)
        return r;
    if (state.role == ROLE_MEMBER)
        return fail(err, -ENOTSUP, "gVisor pauses a whole pod, so name its sandbox, %s",
                    state.pod_id);
    if (legacy_has_monitor(&state))
        return legacy_set_paused(&state, paused, err);
    return control_call(&state, control_request(call->arena, paused ? "pause" : "resume"), NULL,
                        err);
}

int verb_pause(const struct invocation *call, char **args, struct error *err)
{
    return set_paused(call, args, true, err);
}

int verb_resume(const struct invocation *call, char **args, struct error *err)
{
    return set_paused(call, args, false, err);
}
