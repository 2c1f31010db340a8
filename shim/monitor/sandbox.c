/* The monitor of a sandbox's first container, which owns the sandbox.
 *
 * It is pid 1 of a pid namespace that holds gVisor and the gateway, so they cannot outlive it, and
 * it is the sandbox's parent, so it gets the exit status of even the quickest workload. */
#include <signal.h>
#include <sys/wait.h>

#include "base/text.h"
#include "base/units.h"
#include "hooks/reserve.h"
#include "shim/container/container.h"
#include "shim/control.h"
#include "shim/monitor/boot.h"
#include "shim/monitor/end_process.h"
#include "shim/monitor/limits.h"
#include "shim/monitor/parked.h"
#include "shim/record.h"
#include "shim/stage.h"

static void report_audit(void *context, const char *event, const struct json *fields)
{
    struct sandbox *sandbox = context;
    bool lost = text_is(event, "gateway_lost"), unused = sandbox->monitor.parked;
    /* So that a pool replaces it, and gives no job a sandbox without its network. */
    if (lost && unused)
        monitor_stop(context, REASON_ERROR, "the gateway has ended");
    if (lost && (unused || limits_killed_everything()))
        return;
    record_event(sandbox->monitor.state, event, fields);
    parked_note_event(&sandbox->server, fields);
}

static void report_question(void *context, const char *destination)
{
    parked_ask(&((struct sandbox *)context)->server, destination);
}

static void report_notice(void *context, const char *text)
{
    struct sandbox *sandbox = context;
    if (limits_killed_everything())
        return;
    monitor_notice(&sandbox->monitor, "%s", text);
    server_broadcast(&sandbox->server, text);
}

static void report_end(void *context, const char *why)
{
    server_broadcast(&((struct sandbox *)context)->server, why);
    monitor_stop(context, REASON_DENIED, why);
}

static void cut_off(struct sandbox *sandbox)
{
    struct network *network = sandbox->network;
    sandbox->network = NULL;
    sandbox->pid = -1;
    end_process_of_others();
    network_close(network, sandbox->totals);
}

static void finish(struct sandbox *sandbox, int status)
{
    struct monitor *monitor = &sandbox->monitor;
    cut_off(sandbox);
    kill(-1, SIGKILL);

    /* Go exits 2 when it crashes, as a workload might. Running out of tasks crashes it too. */
    struct arena *arena = monitor->state->arena;
    const char *crash = status == 2 ? runsc_crash(arena) : NULL;
    if (crash && cgroup_read_usage(&monitor->state->cgroup).refused_forks == 0)
        monitor_stop(monitor, REASON_ERROR, arena_printf(arena, "gVisor crashed: %s", crash));
    monitor_finish(monitor, status, 0);
}

static void kill_sandbox(struct monitor *monitor)
{
    struct sandbox *sandbox = (struct sandbox *)monitor;
    if (sandbox->pid == 0) {
        finish(sandbox, 128 + SIGKILL);
    } else if (sandbox->pid > 0) {
        end_process_of_others(); /* first, or each would complain on a workload's stderr */
        kill(sandbox->pid, SIGKILL);
    }
}

static void on_reaped(struct monitor *monitor, pid_t pid, int status, UNUSED bool signalled)
{
    struct sandbox *sandbox = (struct sandbox *)monitor;
    if (pid == sandbox->boot.pid)
        boot_note(sandbox, runsc_conclude(&sandbox->boot, status, &sandbox->boot_error));
    else if (pid == sandbox->pid)
        finish(sandbox, status);
}

/* gVisor's death keeps a small host busy for longer than a quick job runs. So a result that is
 * ready now goes out first, and see_off does the killing. */
static int on_status_left(UNUSED sd_event_source *source,
                          UNUSED const struct signalfd_siginfo *info, void *context)
{
    struct sandbox *sandbox = context;
    int status = sandbox->pid > 0 ? parked_read_status() : -1;
    if (status < 0)
        return 0;
    cut_off(sandbox);
    monitor_finish(&sandbox->monitor, status, 0);
    if (!relay_is_done(&sandbox->monitor.relay))
        kill(-1, SIGKILL);
    return 0;
}

static int on_scratch_failed(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                             void *context)
{
    server_broadcast(&((struct sandbox *)context)->server, RESERVE_FAILURE);
    monitor_stop(context, REASON_ERROR, RESERVE_FAILURE);
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

/* A workload can run out of memory, or on a busy host of time, before `runsc start` has returned.
 * That kills runsc, but it is the workload's end and not a failure to start. */
static bool hit_a_limit(const struct monitor *monitor)
{
    return *monitor->reason == REASON_TIMEOUT ||
           cgroup_read_usage(&monitor->state->cgroup).oom_kills > 0;
}

static int start(struct sandbox *sandbox, struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    const struct plan *plan = sandbox->plan;
    sandbox->reporter = (struct network_reporter){ sandbox, report_audit, report_notice, report_end,
                                                   report_question };
    if (reserve_failure_event() >= 0 &&
        sd_event_add_io(monitor->event, NULL, reserve_failure_event(), EPOLLIN, on_scratch_failed,
                        sandbox) < 0)
        return fail(err, -ENOMEM, "cannot watch scratch");
    int r = stage_write_names(monitor->state->id, plan, monitor->profile, err);
    if (r == 0)
        r = network_start(sandbox->network, monitor->event, plan->resolv_source, plan->hosts_source,
                          &sandbox->reporter, err);
    if (r >= 0)
        r = boot_await(sandbox, err);
    if (r == 0)
        r = cgroup_set_cpus(&monitor->state->cgroup, monitor->state->ledger->cpus, err);
    if (r == 0 && !sandbox->parked)
        r = record_start(monitor->state, plan, err);
    if (r == 0 && !sandbox->parked)
        r = limits_start_clock(monitor, err);
    if (r == 0 && (r = runsc_start(&monitor->runsc, NULL, err)) < 0 && !sandbox->parked &&
        hit_a_limit(monitor))
        r = 0;
    return r < 0 ? r : relay_start(&monitor->relay, monitor->event, err);
}

static int handle_start(const struct request *request, struct error *err)
{
    struct monitor *monitor = request->monitor;
    int r = monitor_check_startable(monitor, err);
    if (r < 0)
        return r;
    r = start((struct sandbox *)monitor, err);
    if (r < 0 && cgroup_read_usage(&monitor->state->cgroup).oom_kills > 0)
        error_set(err, "gVisor cannot start within a memory limit of %s",
                  format_size(monitor->state->ledger->memory).text);
    return monitor_note_start(monitor, r, err);
}

static int handle_take(const struct request *request, struct error *err)
{
    struct sandbox *sandbox = (struct sandbox *)request->monitor;
    if (!sandbox->monitor.parked || !sandbox->network || *sandbox->monitor.reason != REASON_NONE)
        return fail(err, -ESRCH, NOT_RUNNING);
    sandbox->monitor.parked = false;
    if (json_get_bool(request->message, "job"))
        parked_watch_status(request->monitor, on_status_left);
    int r = limits_start_clock(request->monitor, err);
    return r < 0 ? r : parked_take(request, sandbox->network, err);
}

static int handle_answer(const struct request *request, UNUSED struct error *err)
{
    struct network *network = ((struct sandbox *)request->monitor)->network;
    if (network)
        network_answer(network, json_get_bool(request->message, "allow"));
    return 0;
}

static void end_peer(struct monitor *monitor, const struct peer *peer)
{
    if (monitor->finished)
        return;
    int r = peer->exec ? end_process_of_exec(monitor, peer->member, peer->exec)
                       : end_process_of_member(monitor, peer->member);
    if (r < 0)
        monitor_stop(monitor, REASON_ERROR, "could not end one process alone, so ended them all");
}

static int handle_end_exec(const struct request *request, UNUSED struct error *err)
{
    if (request->peer->exec)
        end_peer(request->monitor, request->peer);
    return 0;
}

/* What a pod asked for as a whole, such as hostNetwork, is said in each member's log, since nobody
 * reads the pause container's. */
static int handle_pod_notices(const struct request *request, UNUSED struct error *err)
{
    ARENA(arena);
    const struct plan *plan = ((struct sandbox *)request->monitor)->plan;
    for (const struct change *change = plan->changes; change; change = change->next)
        if (change->asked)
            server_tell(request->peer, change_describe(&arena, change));
    return 0;
}

static void on_lost(struct monitor *monitor, const struct peer *peer)
{
    end_peer(monitor, peer);
    if (peer->exec)
        record_lost_exec(monitor->state, peer->member, peer->exec);
}

static const struct request_handler handlers[] = {
    { "start", handle_start },
    { "take", handle_take },
    { "watch", parked_watch },
    { "answer", handle_answer },
    { "attach", server_attach },
    { "detach", server_detach },
    { "end_exec", handle_end_exec },
    { "pod_notices", handle_pod_notices },
    { 0 },
};

/* A keeper takes the end of its link to mean that nothing can change the results any more. */
static void see_off(void)
{
    kill(-1, SIGKILL);
    while (wait(NULL) > 0 || errno == EINTR)
        continue;
}

static int live(struct monitor *monitor, const struct handshake *handshake)
{
    struct sandbox *sandbox = (struct sandbox *)monitor;
    boot_prepare_network(sandbox);
    monitor_announce_changes(monitor, sandbox->plan->changes);

    int status = monitor_run(monitor);
    json_add_string(sandbox->totals, "detail", monitor->why);
    record_stop(monitor->state, status, sandbox->totals);
    if (handshake->parked) {
        parked_report_end(monitor, handshake->creator);
        see_off();
    }
    if (monitor->orphaned && monitor->bound)
        container_discard_own(monitor->state);
    return status;
}

void monitor_sandbox(const struct handshake *handshake, struct bundle *bundle)
{
    static const struct monitor_kind kind = { monitor_signal_container, kill_sandbox, on_reaped,
                                              NULL, live };
    struct sandbox sandbox = {
        .monitor = handshake_container_monitor(handshake, &kind, &bundle->plan),
        .plan = &bundle->plan,
        .server = { &sandbox.monitor, handlers, on_lost },
        .parked = handshake->parked,
        .boot = RUNSC_NO_TASK,
        .totals = json_new(handshake->state->arena, JSON_OBJECT),
    };
    sandbox.monitor.parked = handshake->parked;
    boot_begin(&sandbox, handshake, bundle);
}
