#include "shim/container/damaged.h"
#include "shim/verbs/operand.h"

int verb_delete(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool force = false;
    const struct option_spec flags[] = { { "force", 'f', .flag = &force }, { 0 } };
    int r = open_operand(call, flags, args, 0, &state, err);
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
