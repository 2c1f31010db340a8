#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "cli/program.h"
#include "hooks/mount.h"
#include "shim/container/container.h"
#include "shim/control.h"
#include "shim/keep.h"
#include "shim/record.h"

enum {
    ASKED_TIMEOUT_MS = 5000,
    KILLED_TIMEOUT_MS = 60000
};

/* Asked first, so that it can deliver the last output and write its own end. It may be stuck, so
 * nothing here waits for an answer. */
static int end_monitor(const struct state *state, struct error *err)
{
    CLOSED int monitor = state_open_monitor(state);
    if (monitor < 0)
        return 0;
    struct json *request = control_request(state->arena, "signal");
    json_add_int(request, "number", SIGKILL);
    CLOSED int socket =
        socket_connect(state->directory, STATE_CONTROL, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (socket >= 0 && message_send(socket, request, NULL) == 0 &&
        fd_wait(monitor, POLLIN, ASKED_TIMEOUT_MS) > 0)
        return 0;

    pidfd_send_signal(monitor, SIGKILL, NULL, 0);
    if (fd_wait(monitor, POLLIN, KILLED_TIMEOUT_MS) <= 0)
        return fail(err, -ETIMEDOUT, "container %s did not end when it was killed", state->id);
    return 0;
}

/* A monitor that was killed wrote no end. */
static void complete_record(const struct state *state, const char *loss)
{
    if (!state->ledger->end_is_due)
        return;
    struct json *fields = json_new(state->arena, JSON_OBJECT);
    uint32_t none = REASON_NONE;
    bool oom = cgroup_read_usage(&state->cgroup).oom_kills > 0;
    atomic_compare_exchange_strong(&state->ledger->reason, &none, oom ? REASON_OOM : REASON_KILLED);
    json_add_bool(fields, "written_at_delete", true);
    json_add_string(fields, "not_kept", loss);
    record_end(state, fields);
}

static int unmount_scratch(const struct state *state, const char **ret_loss, int *ret_scratch,
                           struct error *err)
{
    int r = mount_uncover(state->rootfs, state->ledger->engine_mount);
    if (r < 0)
        return fail_code(err, r, "cannot unmount scratch from %s", state->rootfs);
    state->ledger->engine_mount = 0;
    return keep_uncover_layer(state, ret_loss, ret_scratch, err);
}

/* The state goes last and only after the rest, so that a failed `delete` can be repeated. */
static int remove_remains(const struct state *state, struct error *err)
{
    const char *loss = NULL;
    CLOSED int scratch = -1;
    int r = unmount_scratch(state, &loss, &scratch, err);
    if (loss)
        program_warn("not all of container %s's files were kept: %s", state->id, loss);
    complete_record(state, loss);
    if (r >= 0 && state->ledger->owns_cgroup)
        r = cgroup_remove(&state->cgroup, err);
    return r < 0 ? r : state_remove(state->root, state->id, err);
}

int container_destroy(const struct state *state, struct error *err)
{
    int r = end_monitor(state, err);
    return r < 0 ? r : remove_remains(state, err);
}

void container_abandon(const struct state *state, struct error *err)
{
    struct error later;
    if (container_destroy(state, &later) < 0)
        error_set(err, "%s (and then: %s)", arena_strdup(state->arena, err->text), later.text);
}

void container_discard_own(const struct state *state)
{
    struct error ignored;
    /* A process cannot remove the cgroup that it is in. systemd collects a scope by itself. */
    if (cgroup_leave(&ignored) == 0)
        remove_remains(state, &ignored);
}
