/* What is asked of a container between its creation and its end. */
#include <poll.h>

#include "base/fd.h"
#include "shim/container/container.h"
#include "shim/container/network.h"
#include "shim/control.h"

int container_start(const struct state *state, const struct fd_list *files, struct error *err)
{
    static const struct fd_list stdio = { { 0, 1, 2 }, 3 };
    bool starts_clock =
        files || (state->role != ROLE_MEMBER && state_status(state) == STATUS_CREATED);
    int r = starts_clock ? cgroup_set_deadline(&state->cgroup, state->ledger->time, err) : 0;
    if (r >= 0)
        r = container_seal_if_asked(state, err);
    if (r >= 0)
        r = control_call(state, control_request(state->arena, "start"),
                         state->stdio_at_start ? &stdio : files, err);
    if (r == -ESRCH)
        return fail(err, r, "container %s has stopped, and cannot be started", state->id);
    return r;
}

int container_signal(const struct state *state, int number, pid_t pid, bool all, struct error *err)
{
    struct json *request = control_request(state->arena, "signal");
    json_add_int(request, "number", number);
    json_add_int(request, "pid", pid);
    json_add_bool(request, "all", all);
    return control_call(state, request, NULL, err);
}

int container_await(const struct state *state, int timeout_ms)
{
    CLOSED int monitor = state_open_monitor(state);
    return monitor < 0 || fd_wait(monitor, POLLIN, timeout_ms) > 0 ? 0 : -ETIMEDOUT;
}

int container_reach_runsc(const struct state *state, struct runsc *ret, struct error *err)
{
    STATE(sandbox);
    enum status status = state_status(state);
    int monitor = -1;
    if ((status == STATUS_RUNNING || status == STATUS_PAUSED) &&
        state_open_sandbox(state, &sandbox, err) == 0)
        monitor = state_open_stage(&sandbox);
    if (monitor < 0)
        return fail(err, -ESRCH, NOT_RUNNING);
    *ret = state->runsc;
    ret->monitor = monitor;
    return 0;
}
