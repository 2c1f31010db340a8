#include "base/fd.h"
#include "base/process.h"
#include "shim/verbs/operand.h"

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
