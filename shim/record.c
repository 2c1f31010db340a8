#include "shim/record.h"

#include <signal.h>

#include "base/clock.h"
#include "base/units.h"
#include "shim/audit.h"

const char *reason_name(enum reason reason)
{
    static const char *const names[] = {
        [REASON_NONE] = "none",
        [REASON_EXITED] = "exited",
        [REASON_TIMEOUT] = "timeout",
        [REASON_OOM] = "oom",
        [REASON_OUTPUT_LIMIT] = "output_limit",
        [REASON_PROCESS_LIMIT] = "process_limit",
        [REASON_KILLED] = "killed",
        [REASON_DENIED] = "denied",
        [REASON_ERROR] = "error",
        [REASON_SLEPT] = "slept",
    };
    return reason < LENGTH(names) ? names[reason] : "error";
}

/* Every event of a pod says whose it is, so that a reader needs no earlier line to tell. */
static int append(const struct state *state, const char *event, const struct json *fields,
                  struct error *err)
{
    ARENA(arena);
    struct json *all = json_new(&arena, JSON_OBJECT);
    json_add_string(all, "namespace", state->pod.space);
    json_add_string(all, "pod_name", state->pod.name);
    json_add_string(all, "pod", state->pod_id);
    if (state->ledger && state->ledger->label[0])
        json_add_printf(all, "label", "%.*s", LEDGER_LABEL_MAX, state->ledger->label);
    JSON_FOREACH(member, fields)
        json_add_copy(all, member->key, member);
    return audit_append(state->audit_log, state->id, event, all, err);
}

void record_event(const struct state *state, const char *event, const struct json *fields)
{
    struct error ignored;
    if (append(state, event, fields, &ignored) < 0)
        state->ledger->audit_lost++;
}

void describe_limits(struct json *fields, const struct limits *limits)
{
    struct json *object = json_add_object(fields, "limits");
    json_add_millionths(object, "cpus", limits->cpus);
    json_add_uint(object, "memory", limits->memory);
    json_add_uint(object, "processes", limits->processes);
    json_add_uint(object, "scratch", limits->scratch);
    json_add_millionths(object, "seconds", limits->time);
    json_add_uint(object, "output", limits->output);
}

struct json *describe_start(struct arena *arena, const struct plan *plan)
{
    struct json *fields = json_new(arena, JSON_OBJECT);
    json_add_strings(fields, "command", plan->command);
    json_add_string(fields, "image", plan->image);
    json_add_string(fields, "name", plan->name);
    json_add_uint(fields, "uid", plan->uid);
    if (plan->role != ROLE_MEMBER)
        describe_limits(fields, &plan->limits);
    changes_to_json(plan->changes, json_add_array(fields, "changes"));
    return fields;
}

int record_start(const struct state *state, struct json *fields, struct error *err)
{
    json_add_string(fields, "profile", state->profile_name);
    json_add_uint(fields, "runsc", state->runsc.release);
    state->ledger->started = clock_boot_usec();
    int r = append(state, "start", fields, err);
    state->ledger->end_is_due = r == 0;
    return r;
}

int record_exec(const struct state *state, const char *name, const struct process_plan *plan,
                struct error *err)
{
    ARENA(arena);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "exec", name);
    json_add_strings(fields, "command", plan->command);
    json_add_uint(fields, "uid", plan->uid);
    changes_to_json(plan->changes, json_add_array(fields, "changes"));
    state->ledger->execs++;
    return append(state, "exec", fields, err);
}

/* Needs no ledger. */
static void append_refusal(const struct state *state, const uid_t *caller, const struct error *err)
{
    ARENA(arena);
    struct error ignored;
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "profile", state->profile_name);
    json_add_string(fields, "error", err->text);
    if (caller)
        json_add_uint(fields, "caller_uid", *caller);
    if (append(state, "refused", fields, &ignored) < 0)
        return; /* the caller has the error, and nothing ran */
}

void record_refusal(const struct state *state, const struct error *err)
{
    append_refusal(state, NULL, err);
}

void record_refused_bundle(const struct invocation *call, const char *id, const char *path,
                           const struct error *err)
{
    struct state unmade = { .id = id, .audit_log = call->audit_log, .profile_name = call->profile };
    struct plan plan;
    struct error ignored;
    if (bundle_identify(call->arena, id, path, &plan, &ignored) >= 0) {
        unmade.pod = plan.pod;
        unmade.pod_id = plan.pod_id;
    }
    append_refusal(&unmade, NULL, err);
}

void record_refused_caller(const char *audit_log, const char *id, const char *profile, uid_t caller,
                           const struct error *err)
{
    const struct state unmade = { .id = id, .audit_log = audit_log, .profile_name = profile };
    append_refusal(&unmade, &caller, err);
}

static void describe_output(struct json *fields, const char *key,
                            const struct output_account *account)
{
    struct json *object = json_add_object(fields, key);
    json_add_uint(object, "kept", account->kept);
    json_add_uint(object, "dropped", account->dropped);
    json_add_uint(object, "lost", account->lost);
}

void describe_ending(struct json *fields, enum reason reason, int status, uint64_t started,
                     const struct output_account *output)
{
    json_add_string(fields, "reason", reason_name(reason));
    json_add_int(fields, "status", status);
    json_add_millionths(fields, "wall_seconds", clock_boot_usec() - started);
    describe_output(fields, "output", output);
}

void record_lost_exec(const struct state *sandbox, const char *member, const char *name)
{
    ARENA(arena);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "exec", name);
    json_add_string(fields, "reason", reason_name(REASON_KILLED));
    json_add_int(fields, "status", 128 + SIGKILL);
    struct state container = *sandbox;
    container.id = member ? member : sandbox->id;
    container.pod_id = member ? sandbox->id : NULL;
    record_event(&container, "exec_end", fields);
}

void record_end(const struct state *state, const struct json *fields)
{
    ARENA(arena);
    struct ledger *ledger = state->ledger;
    if (!atomic_exchange(&ledger->end_is_due, 0))
        return;

    struct json *all = json_new(&arena, JSON_OBJECT);
    json_add_string(all, "profile", state->profile_name);
    describe_ending(all, ledger->reason, state_exit_status(state), ledger->started,
                    &ledger->container_output);
    json_add_uint(all, "execs", ledger->execs);
    if (state->role != ROLE_MEMBER) {
        struct cgroup_usage usage = cgroup_read_usage(&state->cgroup);
        describe_output(all, "exec_output", &ledger->exec_output);
        json_add_millionths(all, "cpu_seconds", usage.cpu_usec);
        json_add_uint(all, "peak_memory", usage.peak_memory);
    }
    json_add_uint(all, "audit_lost", ledger->audit_lost);
    JSON_FOREACH(member, fields)
        json_add_copy(all, member->key, member);

    /* If the disk is full now, `delete` tries again. */
    struct error ignored;
    ledger->end_is_due = append(state, "end", all, &ignored) < 0;
}
