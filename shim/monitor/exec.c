/* The monitor of an exec. Engines end one with a plain SIGKILL to this process, so it is the
 * sandbox's monitor, on seeing our connection drop, that ends the process in the guest. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/units.h"
#include "shim/monitor/end_process.h"
#include "shim/monitor/handshake.h"
#include "shim/monitor/terminal.h"
#include "shim/monitor/verdict.h"
#include "shim/record.h"
#include "shim/stage.h"

/* As containerd does, wait a little for output from what the command left in the background. */
#define LINGER_USEC USEC_PER_SEC
#define KILL_TIMEOUT_USEC (15 * USEC_PER_SEC)
#define RETRY_USEC (20 * USEC_PER_MS)
/* What an exec may print when the others have used up limits.output_total: enough for a probe. */
#define ALLOWANCE_MAX (16 * KIB)
#define ALLOWANCE_SHARE 16

struct exec {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct exec_plan *plan;
    struct runsc_task task;
    const char *pid_file; /* as we see it */
    uint64_t started;
    bool ending;
    _Atomic uint32_t reason;
    struct output_account output;
};

static int on_retry(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    monitor_release_signals(context);
    return 0;
}

static void signal_exec(struct monitor *monitor, int number)
{
    struct error ignored;
    pid_t pid = exec_guest_pid(((struct exec *)monitor)->pid_file);
    bool paused = monitor->sandbox->ledger->status == STATUS_PAUSED;
    if (monitor->finished ||
        (pid > 0 && !paused && monitor_send_signal(monitor, number, pid, &ignored) == 0))
        return;
    if (monitor->held_signals == 0)
        monitor_at(monitor, clock_boot_usec() + RETRY_USEC, on_retry);
    monitor->held_signals |= 1U << number;
}

static int on_kill_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    const struct exec *exec = context;
    if (exec->task.pid > 0)
        kill(exec->task.pid, SIGKILL);
    return 0;
}

static void kill_exec(struct monitor *monitor)
{
    struct exec *exec = (struct exec *)monitor;
    if (exec->ending)
        return;
    exec->ending = true;
    monitor_tell_sandbox(monitor, "end_exec");
    monitor_at(monitor, clock_boot_usec() + KILL_TIMEOUT_USEC, on_kill_timeout);
}

static void on_reaped(struct monitor *monitor, pid_t pid, int status, bool signalled)
{
    struct exec *exec = (struct exec *)monitor;
    if (pid != exec->task.pid)
        return;
    runsc_task_close(&exec->task);
    /* runsc itself was killed, and the process that it waited for may still be running. */
    if (signalled)
        kill_exec(monitor);
    if (!exec->ending)
        unlink(exec->pid_file);
    bool linger = !monitor->relay.terminal && status < 128;
    monitor_finish(monitor, status, linger ? LINGER_USEC : 0);
}

static int launch(struct exec *exec, const struct exec_plan *plan, struct error *err)
{
    struct monitor *monitor = &exec->monitor;
    struct relay *relay = &monitor->relay;
    struct arena *arena = monitor->state->arena;
    const char *pid_file = path_from(arena, STAGE_EXECS, monitor->exec);
    exec->pid_file = stage_path_through(arena, monitor->sandbox->ledger->monitor, pid_file);

    CLOSED int slave = -1;
    int r = relay->terminal ? terminal_open(&relay->ours[0], &slave, err) : 0;
    if (r < 0)
        return r;
    relay_resize(relay);

    BUFFER(process);
    json_write(&process, plan->process);
    return runsc_exec(&monitor->runsc, span_of(process.data, process.size),
                      relay->terminal ? (int[]){ slave, slave, slave } : relay->guest,
                      relay->terminal, pid_file, &exec->task, err);
}

static int set_up(struct monitor *monitor, const struct handshake *handshake, struct error *err)
{
    int r = handshake_detach(handshake, NULL, err);
    if (r == 0)
        r = monitor_init(monitor, err);
    relay_keep_tail(&monitor->relay, handshake->tail);
    return r;
}

static int begin(struct monitor *monitor, struct error *err)
{
    struct exec *exec = (struct exec *)monitor;
    const struct exec_plan *plan = exec->plan;
    int r = monitor_attach(monitor, err);
    if (r == 0 && (r = record_exec(monitor->state, monitor->exec, plan, err)) < 0)
        monitor_tell_sandbox(monitor, "detach"); /* there is nothing for it to end */
    if (r == 0 && monitor->time_limit > 0)
        r = monitor_set_deadline(monitor, clock_boot_usec() + monitor->time_limit, err);
    if (r == 0)
        r = launch(exec, plan, err);
    if (r == 0)
        monitor_announce_changes(monitor, plan->changes);
    return r < 0 ? r : relay_start(&monitor->relay, monitor->event, err);
}

static int live(struct monitor *monitor, const struct handshake *handshake)
{
    const struct exec *exec = (struct exec *)monitor;
    int status = monitor_run(monitor);
    /* So that a cut `tar` or `cat` never passes for whole. */
    if (status == 0 && (monitor->relay.cut || exec->output.lost > 0))
        status = EXIT_CUT;
    struct json *fields = json_new(handshake->state->arena, JSON_OBJECT);
    json_add_string(fields, "exec", monitor->exec);
    describe_ending(fields, exec->reason, status, exec->started, &exec->output);
    record_event(handshake->state, "exec_end", fields);
    monitor_tell_sandbox(monitor, "detach");
    /* For a creator that is still listening. */
    message_send(handshake->creator, fields, NULL);
    return status;
}

void monitor_exec(const struct handshake *handshake, const struct exec_plan *plan, const char *name,
                  uint64_t time_limit, uint64_t output_limit)
{
    static const struct monitor_kind kind = { signal_exec, kill_exec, on_reaped, begin, live };
    struct ledger *sandbox = handshake->sandbox->ledger;
    struct exec exec = {
        .monitor = {
            .kind = &kind,
            .state = handshake->state,
            .sandbox = handshake->sandbox,
            .profile = handshake->profile,
            .exec = name,
            .runsc = handshake->state->runsc,
            .reason = &exec.reason,
            .time_limit = time_limit,
            .takes_spare_place = !handshake->bound,
            .relay = {
                .terminal = plan->terminal,
                .own = &exec.output,
                .own_limit = output_limit,
                .shared = &sandbox->exec_output,
                .shared_limit = sandbox->output_total,
                .allowance = SMALLER(ALLOWANCE_MAX, sandbox->output / ALLOWANCE_SHARE),
            },
        },
        .plan = plan,
        .task = RUNSC_NO_TASK,
        .started = clock_boot_usec(),
    };
    struct error err;
    handshake_complete(handshake, &exec.monitor, NULL, set_up(&exec.monitor, handshake, &err), NULL,
                       &err);
}
