/* kill, wait and delete: a container's end. */
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"
#include "shim/container/damaged.h"
#include "shim/control.h"
#include "shim/verbs/operand.h"

static int parse_signal(const char *text, struct error *err)
{
    uint64_t number;
    if (parse_uint(text, &number) && number < NSIG)
        return (int)number;
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int candidate = 1; candidate < NSIG; candidate++)
        if (sigabbrev_np(candidate) && strcasecmp(sigabbrev_np(candidate), name) == 0)
            return candidate;
    return fail(err, -EINVAL, "unknown signal \"%s\"", text);
}

int verb_kill(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool all = false;
    const char *pid_text = NULL;
    const struct option_spec flags[] = {
        { "all", 'a', .flag = &all },
        { "pid", .value = &pid_text },
        { 0 },
    };
    pid_t pid = 0;
    int r = open_operand(call, flags, args, 1, &state, err);
    if (r == 0)
        r = parse_pid_flag(pid_text, &pid, err);
    int number = r < 0 ? r : parse_signal(args[1] ? args[1] : "TERM", err);
    if (number < 0)
        return number;
    if (number == 0)
        return state_status(&state) == STATUS_STOPPED ? fail(err, -ESRCH, NOT_RUNNING) : 0;

    /* containerd follows every exit with `kill --all`, and runc takes that for done. */
    r = container_signal(&state, number, pid, all, err);
    return r == -ESRCH && all ? 0 : r;
}

static int wait_for_process(const struct state *state, pid_t pid, struct error *err)
{
    struct runsc runsc;
    int r = container_reach_runsc(state, &runsc, err);
    if (r < 0)
        return r;
    CLOSED int monitor = runsc.monitor;
    CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
    r = runsc_wait(&runsc, pid, &task, err);
    if (r == 0)
        r = runsc_conclude(&task, process_wait(task.pid, -1), err);
    return r < 0 ? r : runsc_waited_status(&task, err);
}

static int wait_for_container(const struct state *state)
{
    while (container_await(state, -1) < 0)
        continue;
    return state_exit_status(state);
}

int verb_wait(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    const char *pid_text = NULL;
    const struct option_spec flags[] = { { "pid", .value = &pid_text }, { 0 } };
    pid_t pid;
    int r = open_operand(call, flags, args, 0, &state, err);
    if (r == 0)
        r = parse_pid_flag(pid_text, &pid, err);
    if (r == 0)
        r = pid > 0 ? wait_for_process(&state, pid, err) : wait_for_container(&state);
    if (r < 0)
        return r;

    struct json *result = json_new(call->arena, JSON_OBJECT);
    json_add_string(result, "id", state.id);
    json_add_int(result, "exitStatus", r);
    return json_print(result, err);
}

int verb_delete(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool force = false;
    const struct option_spec flags[] = { { "force", 'f', .flag = &force }, { 0 } };
    int r = options_parse_all(flags, args, 1, 1, err);
    /* Only in this root: scripts delete what may not exist, and must not hit an engine's. */
    if (r >= 0)
        r = state_open(call->arena, call->root, args[0], &state, err);
    if (force && (r == -ENOENT || r == STATE_DAMAGED))
        return container_destroy_damaged(call, args[0], r == STATE_DAMAGED, err);
    if (r < 0)
        return r;

    enum status status = state_status(&state);
    bool ending = state.ledger->reason != REASON_NONE;
    if ((status == STATUS_RUNNING || status == STATUS_PAUSED) && !ending && !force)
        return fail(err, -EBUSY, "container %s is %s: stop it first, or use --force", state.id,
                    status_name(status));
    return container_destroy(&state, err);
}
