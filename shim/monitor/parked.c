/* The sandbox of a job or a session. Its first process is the agent, and it is parked, with nothing
 * on record and no clock running, until its keeper sends "take" and then "start". */
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"
#include "channel/control.h"
#include "hooks/network/firewall.h"
#include "shim/monitor/sandbox.h"

/* When the agent's pipe closes, gVisor has ended or is about to, and its status says more. */
#define HANG_UP_USEC (2 * USEC_PER_SEC)

int parked_open_channel(struct sandbox *sandbox, int ret_guest[3], struct error *err)
{
    int in[2], out[2];
    if (pipe2(in, O_CLOEXEC) < 0 || pipe2(out, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    fcntl(out[0], F_SETPIPE_SZ, (int)MIB); /* only for speed */
    sandbox->channel_ends[0] = out[0];
    sandbox->channel_ends[1] = in[1];
    ret_guest[0] = in[0];
    ret_guest[1] = out[1];
    ret_guest[2] = -1;
    return 0;
}

static void fail_sandbox(struct monitor *monitor, const char *why)
{
    struct error err;
    if (monitor->phase == PHASE_BOOTING) {
        boot_fail(sandbox_of(monitor), fail(&err, -EIO, "%s", why), &err);
    } else if (sandbox_of(monitor)->gvisor > 0 && *monitor->reason == REASON_NONE) {
        attached_tell_all(sandbox_of(monitor), "notice", why);
        monitor_stop(monitor, REASON_ERROR, why);
    }
}

static int on_hang_up(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    sandbox_on_channel_end(context);
    fail_sandbox(context, "the sandbox's agent has hung up");
    return 0;
}

static void on_channel_end(struct monitor *monitor, const struct outcome *outcome)
{
    sandbox_on_channel_end(sandbox_of(monitor));
    if (outcome->status == CHANNEL_BAD_FRAME)
        fail_sandbox(monitor, "the sandbox's agent has broken its protocol");
    else if (outcome->signalled && limits_killed_everything())
        return;
    else if (outcome->status != CHANNEL_HUNG_UP ||
             monitor_at(monitor, clock_boot_usec() + HANG_UP_USEC, on_hang_up) < 0)
        fail_sandbox(monitor,
                     arena_printf(monitor->state->arena, CHANNEL_PROGRAM " ended with status %d",
                                  outcome->status));
}

bool parked_awaits_channel(struct sandbox *sandbox)
{
    return sandbox->monitor.phase >= PHASE_STARTING &&
           task_count(&sandbox->monitor, on_channel_end) > 0 &&
           monitor_at(&sandbox->monitor, clock_boot_usec() + HANG_UP_USEC, on_hang_up) >= 0;
}

int parked_spawn_channel(struct sandbox *sandbox, struct error *err)
{
    ARENA(arena);
    const char *program = program_find_helper(&arena, CHANNEL_PROGRAM);
    int ends[2];
    if (!program)
        return fail(err, -ENOPKG, CHANNEL_PROGRAM " is not installed in " RUNMOAT_LIBEXECDIR);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(err, "cannot start " CHANNEL_PROGRAM);
    sandbox->channel = ends[0];
    CLEANUP(fd_list_close) struct fd_list fds = { { -1, -1, -1 }, CHANNEL_FD_COUNT };
    fds.fds[CHANNEL_FD_FROM_AGENT] = fd_take(&sandbox->channel_ends[0]);
    fds.fds[CHANNEL_FD_TO_AGENT] = fd_take(&sandbox->channel_ends[1]);
    fds.fds[CHANNEL_FD_MONITOR] = ends[1];
    pid_t pid = process_spawn(&(struct spawn){ .argv = (const char *[]){ program, NULL },
                                               .fds = fds.fds,
                                               .fd_count = fds.count },
                              err);
    if (pid < 0)
        return pid;
    task_watch(&sandbox->monitor, &(struct runsc_task){ NULL, pid, -1, -1 }, on_channel_end,
               TASK_LONG);
    return 0;
}

/* They have a limits.output of their own, so that a flood of prints does not cost a cell its value.
 * It is the profile's, since a caller who asks for less cuts each text itself, with its tail. */
static uint64_t find_room_for_records(const struct monitor *monitor, bool is_job)
{
    const struct ledger *ledger = monitor->state->ledger;
    uint64_t total = ledger->output_total + ledger->exec_output_forgiven;
    uint64_t left = total - SMALLER(total, ledger->exec_output.kept);
    uint64_t room = is_job ? UINT64_MAX : LARGER(left, relay_find_allowance(ledger));
    return SMALLER(room, monitor->profile->limits.output);
}

int parked_run(const struct sandbox *sandbox, const struct fd_list *fds, bool is_job,
               struct error *err)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_bool(message, "job", is_job);
    json_add_uint(message, "processes", sandbox->plan->limits.processes);
    json_add_uint(message, "records", find_room_for_records(&sandbox->monitor, is_job));
    int r = message_send(sandbox->channel, message, fds);
    return r < 0 ? fail_code(err, r, "cannot reach the sandbox's agent") : 0;
}

static int open_firewall(void *context, struct error *err)
{
    return firewall_load(((const struct monitor *)context)->profile, true, err);
}

static void on_firewall_open(struct monitor *monitor, const struct outcome *outcome)
{
    struct network *network = sandbox_of(monitor)->network;
    int r = outcome->result < 0 || !network ? outcome->result
                                            : network_enable_asking(network, outcome->err);
    if (r < 0)
        monitor_stop(monitor, REASON_ERROR, outcome->err->text);
    requests_complete(monitor, r, outcome->err);
}

int parked_set_secrets(const struct request *request, struct error *err)
{
    ARENA(arena);
    struct network *network = sandbox_of(request->monitor)->network;
    int r = network ? 0 : fail(err, -ESRCH, "the sandbox has ended");
    JSON_FOREACH(broker, json_get(request->message, "withheld"))
        if (r >= 0)
            network_withhold_secret(network, json_as_string(broker) ?: "");
    JSON_FOREACH(entry, json_get(request->message, "secrets")) {
        struct span secret = span_of_text(entry->text), broker;
        if (r >= 0 && span_take_until(&secret, '=', &broker))
            r = network_set_secret(network, arena_copy(&arena, broker.data, broker.size), secret,
                                   err);
    }
    return r;
}

/* Takes "time" and "output", which can only be lower, "label", "secrets" and "ask". */
int parked_take(const struct request *request, struct error *err)
{
    struct monitor *monitor = request->monitor;
    struct ledger *ledger = monitor->state->ledger;
    int r = boot_check(request, err);
    if (r < 0)
        return r;
    monitor_set_phase(monitor, PHASE_CREATED);
    ledger->time = SMALLER(ledger->time, json_get_uint(request->message, "time", UINT64_MAX));
    ledger->output = SMALLER(ledger->output, json_get_uint(request->message, "output", UINT64_MAX));
    snprintf(ledger->label, sizeof(ledger->label), "%s",
             json_get_string(request->message, "label") ?: "");
    monitor->relay.own_limit = monitor->relay.shared_limit = ledger->output;

    r = parked_set_secrets(request, err);
    bool ask = r >= 0 && json_get_bool(request->message, "ask");
    sandbox_of(monitor)->questions.enabled = ask;
    /* A session can wake sealed, and loading its firewall afresh would open it again. */
    ask = ask && !sandbox_of(monitor)->pick.sealed;
    if (ask)
        r = task_call(monitor, open_firewall, monitor, on_firewall_open, err);
    if (r < 0)
        monitor_stop(monitor, REASON_ERROR, err->text);
    return r < 0 || !ask ? r : ANSWER_LATER;
}
