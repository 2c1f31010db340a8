/* pause and resume. gVisor stops the guest's tasks, and the monitor keeps running, so the clock
 * still ends a paused container. */
#include "base/fd.h"
#include "shim/control.h"
#include "shim/verbs/operand.h"

static int set_paused(const struct invocation *call, char **args, bool paused, struct error *err)
{
    STATE(state);
    struct runsc runsc = { .monitor = -1 };
    int r = open_operand(call, NULL, args, 0, &state, err);
    if (r == 0)
        r = container_reach_runsc(&state, &runsc, err);
    if (r < 0)
        return r;
    CLOSED int monitor = runsc.monitor;
    uint32_t before = paused ? STATUS_RUNNING : STATUS_PAUSED;
    if (state.role == ROLE_MEMBER)
        return fail(err, -ENOTSUP, "gVisor pauses a whole pod, so name its sandbox, %s",
                    state.pod_id);
    if (state.ledger->status != before)
        return fail(err, -EALREADY, "container %s is %s", state.id,
                    paused ? "paused already" : "not paused");

    r = runsc_set_paused(&runsc, paused, err);
    if (r < 0)
        return r;
    atomic_compare_exchange_strong(&state.ledger->status, &before,
                                   paused ? STATUS_PAUSED : STATUS_RUNNING);
    r = paused ? 0 : control_call(&state, control_request(call->arena, "resumed"), NULL, err);
    return r == -ESRCH ? 0 : r;
}

int verb_pause(const struct invocation *call, char **args, struct error *err)
{
    return set_paused(call, args, true, err);
}

int verb_resume(const struct invocation *call, char **args, struct error *err)
{
    return set_paused(call, args, false, err);
}
