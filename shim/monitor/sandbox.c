/* A sandbox from its start to its end.
 *
 * Its monitor is pid 1 of a pid namespace that holds gVisor and the gateway, so they cannot outlive
 * it, and it is gVisor's parent, so it gets the exit status of even the quickest workload. */
#include "shim/monitor/sandbox.h"

#include <sys/wait.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/exit_status.h"
#include "shim/container/container.h"
#include "shim/monitor/agent.h"
#include "shim/record.h"

#define START_FILE_MAX (16 * MIB)

/* For a job's result: what the workload tried to reach. */
static void pass_on_denial(const struct sandbox *sandbox, const struct json *fields)
{
    const char *destination = json_get_string(fields, "destination");
    const char *type = json_get_string(fields, "type");
    if (!sandbox->monitor.uses_agent || !destination ||
        !text_is(json_get_string(fields, "verdict"), "denied") ||
        text_is(json_get_string(fields, "direction"), "inbound") ||
        (type && !text_is(type, "A") && !text_is(type, "AAAA")))
        return;
    if (sandbox->monitor.command >= 0)
        monitor_tell_creator(&sandbox->monitor, "denied", destination);
    attached_tell_all(sandbox, "denied", destination);
}

static void report_audit(void *context, const char *event, const struct json *fields)
{
    struct sandbox *sandbox = context;
    bool lost = text_is(event, "gateway_lost"), unused = sandbox->monitor.phase < PHASE_STARTING;
    if (lost)
        sandbox->monitor.state->ledger->network |= NETWORK_LOST;
    /* So that a pool replaces it, and gives no job a sandbox without its network. */
    if (lost && unused)
        monitor_stop(context, REASON_ERROR, "the gateway has ended");
    if (lost && (unused || limits_killed_everything()))
        return;
    record_event(sandbox->monitor.state, event, fields);
    pass_on_denial(sandbox, fields);
}

static void report_notice(void *context, const char *text)
{
    if (limits_killed_everything())
        return;
    monitor_notice(context, "%s", text);
    attached_tell_all(context, "notice", text);
}

static void report_notice_for(void *context, bool execs, const char *text)
{
    if (limits_killed_everything())
        return;
    if (!execs)
        monitor_notice(context, "%s", text);
    attached_give_notice(context, execs, text);
}

static void report_end(void *context, const char *why)
{
    attached_tell_all(context, "notice", why);
    monitor_stop(context, REASON_DENIED, why);
}

static void cut_off(struct sandbox *sandbox)
{
    struct network *network = sandbox->network;
    sandbox->gvisor = -1;
    boot_await_firewall(sandbox);
    sandbox->network = NULL;
    end_visiting_processes();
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
    saving_finish(sandbox, status);
}

/* gVisor's death keeps a small host busy for longer than a quick job runs. So a result that is
 * ready now goes out first, and `live` does the killing. */
static void on_job_end(struct monitor *monitor, int status)
{
    if (sandbox_of(monitor)->gvisor < 0)
        return;
    cut_off(sandbox_of(monitor));
    monitor_finish(monitor, status, 0);
    if (!relay_is_done(&monitor->relay))
        kill(-1, SIGKILL);
}

/* A quick workload can end before `runsc start` has, and then its end waits for that. */
static void on_started(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    bool ended = sandbox->gvisor < 0;
    monitor_started(monitor, outcome->result, outcome->err);
    if (ended && monitor->phase < PHASE_DRAINING)
        finish(sandbox, sandbox->gvisor_status);
}

void sandbox_on_gvisor_end(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    struct error err;
    if (sandbox->gvisor < 0)
        return;
    sandbox->gvisor = -1;
    sandbox->gvisor_status = outcome->status;
    if (monitor->phase == PHASE_BOOTING && *monitor->reason == REASON_NONE)
        boot_fail(sandbox, fail(&err, -EIO, "gVisor ended with status %d", outcome->status), &err);
    else if (task_count(monitor, on_started) == 0 && !parked_awaits_channel(sandbox))
        finish(sandbox, outcome->status);
}

void sandbox_on_channel_end(struct sandbox *sandbox)
{
    if (sandbox->gvisor < 0 && sandbox->network && sandbox->monitor.phase != PHASE_BOOTING)
        finish(sandbox, sandbox->gvisor_status);
}

/* The grace is over before the clock's backstop, and within the profile's time. */
static bool spares_cell(struct monitor *monitor)
{
    return *monitor->reason == REASON_TIMEOUT &&
           monitor->state->ledger->time + USEC_PER_SEC <= monitor->profile->limits.time &&
           agent_interrupt_first(monitor, USEC_PER_SEC);
}

static void kill_sandbox(struct monitor *monitor)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    if (spares_cell(monitor))
        return;
    task_kill(monitor, on_started);
    if (sandbox->gvisor > 0) {
        end_visiting_processes(); /* first, or each would complain on a workload's stderr */
        kill(sandbox->gvisor, SIGKILL);
    } else if (sandbox->network && task_count(monitor, on_started) == 0) {
        finish(sandbox, EXIT_KILLED);
    }
}

/* A keeper sends a file with {"event", "notices", "tail"}, and for a job one with its process. */
static int read_keepers_start(const struct request *request, struct arena *arena,
                              struct json **ret_event, struct error *err)
{
    BUFFER(text);
    struct json *start;
    if (request->fds->count == 0 || fd_read_all(request->fds->fds[0], START_FILE_MAX, &text) < 0 ||
        json_parse(arena, span_of(text.data, text.size), &start, err) < 0 ||
        !json_get(start, "event"))
        return fail(err, -EPROTO, "this sandbox is for its keeper to start");
    JSON_FOREACH(notice, json_get(start, "notices"))
        monitor_notice(request->monitor, "%s", notice->text);
    relay_keep_tail(&request->monitor->relay, json_get_uint(start, "tail", 0));
    *ret_event = json_get(start, "event");
    return 0;
}

static int run_job(struct sandbox *sandbox, int process, struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    int r = agent_prepare(&sandbox->monitor, process, on_job_end, &fds, err);
    return r < 0 ? r : parked_run(sandbox, &fds, true, err);
}

static int start(const struct request *request, struct error *err)
{
    ARENA(arena);
    struct monitor *monitor = request->monitor;
    struct sandbox *sandbox = sandbox_of(monitor);
    struct json *event = describe_start(&arena, sandbox->plan);
    int r = boot_check(request, err);
    if (r >= 0)
        r = monitor->uses_agent ? read_keepers_start(request, &arena, &event, err)
                                : boot_prepare_guest(sandbox, err);
    picking_describe(sandbox, event);
    if (r >= 0)
        r = record_start(monitor->state, event, err);
    monitor->started = monitor->state->ledger->started;
    if (r >= 0)
        r = limits_start_clock(monitor, err);
    if (r < 0)
        return r;

    monitor_set_phase(monitor, PHASE_STARTING);
    if (monitor->uses_agent && !sandbox->restores_at_start)
        return request->fds->count > 1 ? run_job(sandbox, request->fds->fds[1], err) : 0;
    struct runsc_task starter;
    r = sandbox->image ? runsc_restore(&monitor->runsc, sandbox->image, &starter, err)
                       : runsc_start(&monitor->runsc, NULL, &starter, err);
    if (r < 0)
        return r;
    task_watch(monitor, &starter, on_started, TASK_BRIEF);
    return ANSWER_LATER;
}

static int call_runsc(struct monitor *monitor, bool paused, task_done *done, struct error *err)
{
    struct runsc_task task;
    int r = runsc_set_paused(&monitor->runsc, paused, &task, err);
    if (r < 0)
        return r;
    task_watch(monitor, &task, done, TASK_BRIEF);
    return ANSWER_LATER;
}

static void run_again(struct monitor *monitor)
{
    if (monitor->phase != PHASE_PAUSED)
        return;
    monitor_set_phase(monitor, PHASE_RUNNING);
    monitor_release_signals(monitor);
    attached_resume(sandbox_of(monitor));
    memory_look(sandbox_of(monitor));
}

static void on_resumed(struct monitor *monitor, const struct outcome *outcome)
{
    if (outcome->result >= 0)
        run_again(monitor);
    requests_complete(monitor, outcome->result, outcome->err);
}

static void on_pause_undone(struct monitor *monitor, UNUSED const struct outcome *outcome)
{
    struct error err;
    run_again(monitor);
    requests_complete(monitor, fail(&err, -EIO, "runsc pause was killed"), &err);
}

static void on_paused(struct monitor *monitor, const struct outcome *outcome)
{
    struct error ignored;
    /* It may have done its work first. */
    if (outcome->signalled && monitor->phase == PHASE_PAUSED &&
        call_runsc(monitor, false, on_pause_undone, &ignored) == ANSWER_LATER)
        return;
    if (outcome->result < 0)
        run_again(monitor);
    else
        saving_note_pause(sandbox_of(monitor));
    requests_complete(monitor, outcome->result, outcome->err);
}

/* gVisor stops the guest's tasks, and the monitor keeps running, so the clock still ends a paused
 * container. It is PAUSED from before it freezes until after it has thawed. */
int sandbox_pause(const struct request *request, struct error *err)
{
    int r = call_runsc(request->monitor, true, on_paused, err);
    if (r >= 0)
        monitor_set_phase(request->monitor, PHASE_PAUSED);
    return r;
}

int sandbox_resume(const struct request *request, struct error *err)
{
    return call_runsc(request->monitor, false, on_resumed, err);
}

static int live(struct monitor *monitor)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    boot_continue(sandbox);
    if (!monitor->uses_agent)
        monitor_announce_changes(monitor, sandbox->plan->changes);
    saving_announce(sandbox);
    monitor_run(monitor);

    json_add_string(sandbox->totals, "detail", monitor->why);
    record_end(monitor->state, sandbox->totals);
    handshake_report_end(monitor);
    /* A keeper takes the end of its link to mean that nothing can change the results any more. */
    kill(-1, SIGKILL);
    while (monitor->uses_agent && (wait(NULL) > 0 || errno == EINTR))
        continue;
    if (!monitor->uses_agent)
        attached_await_execs(sandbox);
    if (monitor->orphaned && monitor->bound)
        container_discard_own(monitor->state);
    return monitor->status;
}

void monitor_sandbox(const struct handshake *handshake, struct bundle *bundle)
{
    static const struct monitor_kind kind = { MONITOR_OF_SANDBOX, NULL, start, kill_sandbox, live };
    struct sandbox sandbox = {
        .monitor = handshake_container_monitor(handshake, &kind, &bundle->plan),
        .plan = &bundle->plan,
        .reporter = { &sandbox, report_audit, report_notice, report_end, questions_put,
                      boot_note_gateway, report_notice_for, picking_seal_from_inside,
                      picking_on_changed },
        .totals = json_new(handshake->state->arena, JSON_OBJECT),
    };
    boot_begin(&sandbox, handshake, bundle);
}
