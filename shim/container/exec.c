#include <unistd.h>

#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "oci/network.h"
#include "shim/container/child.h"
#include "shim/container/network.h"
#include "shim/control.h"
#include "shim/record.h"

enum {
    END_TIMEOUT_MS = 5000
};

static int check_running(const struct state *state, struct error *err)
{
    enum status status = state_status(state);
    if (status == STATUS_PAUSED)
        return fail(err, -EBUSY, "cannot exec in a paused container");
    if (status != STATUS_RUNNING)
        return fail(err, -ESRCH, "cannot exec in a %s container: " NOT_RUNNING,
                    status_name(status));
    return 0;
}

/* Reads a monitor's messages until it has said what is needed of it, or has ended. gVisor's shim
 * signals an exec by its pid in the guest. One that has ended already has none. */
static int await_start(struct child *child, bool needs_start, const char *guest_pid_file,
                       struct error *err)
{
    uint64_t pid = INT32_MAX;
    for (bool needs_pid = guest_pid_file; needs_start || needs_pid;) {
        ARENA(arena);
        struct json *message;
        if (message_receive(&arena, child->link, &message, NULL) < 0 || json_get(message, "exec"))
            break;
        if (json_get(message, "unstartable")) {
            /* It is about to put the end on record. */
            process_wait(child->pid, END_TIMEOUT_MS);
            child->pid = 0;
            return fail(err, -ENOEXEC, "%s", json_get_string(message, "unstartable"));
        }
        needs_start &= !json_get(message, "started");
        needs_pid &= !parse_uint(json_get_string(message, "pid") ?: "", &pid);
    }
    return child_write_pid(guest_pid_file, (pid_t)pid, err);
}

static int start_monitor(struct handshake *handshake, const struct execution *execution,
                         const struct process_plan *plan, struct child *child, struct error *err)
{
    const struct state *state = handshake->state;
    uint64_t output = SMALLER(state->ledger->output, handshake->sandbox->ledger->output);
    if (execution->output_limit > 0)
        output = SMALLER(output, execution->output_limit);

    int r = child_fork(handshake, &execution->streams, false, child, err);
    if (r == 0)
        monitor_exec(handshake, plan, execution->time_limit, output);
    if (r > 0)
        r = control_await(child->link, NULL, err);
    if (r == 0)
        r = await_start(child, monitor_exec_reports_start(handshake), execution->guest_pid_file,
                        err);
    if (r == 0)
        r = child_write_pid(execution->pid_file, child->pid, err);
    if (r < 0)
        child_abort(child);
    else
        child_proceed(child);
    return r;
}

struct json *container_wrap_process(const struct json *process, const char *const *words)
{
    struct json *copy = json_add_copy(json_new(process->arena, JSON_ARRAY), NULL, process);
    json_remove(copy, "args");
    struct json *args = json_add_array(copy, "args");
    JSON_FOREACH(word, json_get(process, "args")) {
        json_add_copy(args, NULL, word);
        for (; words && *words && text_is(word->text, "--"); words++)
            json_add_string(args, NULL, *words);
    }
    return copy;
}

int container_exec(const struct state *state, const struct execution *execution, struct child *ret,
                   struct error *err)
{
    STATE(pod);
    struct profile restored;
    const struct profile *profile = execution->profile ?: &restored;
    struct process_plan plan;
    int r = check_running(state, err);
    if (r == 0 && state->role == ROLE_MEMBER)
        r = state_open_sandbox(state, &pod, err);
    if (r == 0 && !execution->profile)
        r = profile_restore(state->arena, state->profile_name, state->profile, &restored, err);
    if (r < 0)
        return r;
    r = rewrite_exec(state->arena, execution->process, profile, state->exec_context, &plan, err);
    struct handshake handshake = { state,
                                   state->role == ROLE_MEMBER ? &pod : state,
                                   profile,
                                   .bound = execution->bound,
                                   .uses_agent = execution->uses_agent,
                                   .tail = execution->tail };
    struct child child = NO_CHILD;
    if (r == 0 && command_is_seal(plan.command))
        r = container_seal(state, "exec", err);
    if (r == 0) {
        if (execution->wrapper)
            plan.process = container_wrap_process(plan.process, execution->wrapper);
        plan.changes = changes_join(state->arena, execution->changes, plan.changes);
        r = start_monitor(&handshake, execution, &plan, &child, err);
    }
    if (r == 0)
        *ret = child;
    else if (r != -ENOEXEC)
        record_refusal(state, err);
    return r;
}
