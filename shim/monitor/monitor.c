#include "shim/monitor/monitor.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"
#include "shim/control.h"
#include "shim/monitor/verdict.h"
#include "shim/record.h"

/* How long a reader gets to take the last output, once the clock has run out or it was killed. */
#define DRAIN_GRACE_USEC (2 * USEC_PER_SEC)

sigset_t monitor_signals(void)
{
    static const int numbers[] = { SIGCHLD, SIGWINCH, SIGHUP,  SIGINT,
                                   SIGQUIT, SIGTERM,  SIGUSR1, SIGUSR2 };
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

void monitor_notice(struct monitor *monitor, const char *format, ...)
{
    ARENA(arena);
    va_list args;
    va_start(args, format);
    if (monitor->profile->notices)
        relay_notice(&monitor->relay, arena_vprintf(&arena, format, args));
    va_end(args);
}

void monitor_announce_changes(struct monitor *monitor, const struct change *changes)
{
    ARENA(arena);
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked)
            monitor_notice(monitor, "%s", change_describe(&arena, change));
}

int monitor_at(struct monitor *monitor, uint64_t time, sd_event_time_handler_t handler)
{
    return sd_event_add_time(monitor->event, NULL, CLOCK_BOOTTIME, time, USEC_PER_MS, handler,
                             monitor);
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    monitor_stop(context, REASON_TIMEOUT, NULL);
    return 0;
}

int monitor_set_deadline(struct monitor *monitor, uint64_t time, struct error *err)
{
    int r = monitor_at(monitor, time, on_deadline);
    return r < 0 ? fail_code(err, r, "cannot set the deadline") : 0;
}

int monitor_send_signal(struct monitor *monitor, int number, pid_t target, struct error *err)
{
    /* runsc refuses to signal a paused container, and engines signal first and resume after. */
    if (monitor->sandbox->ledger->status == STATUS_PAUSED) {
        if (target != RUNSC_FIRST_PROCESS || number >= 32)
            return fail(err, -EBUSY, "the container is paused: resume it first");
        monitor->held_signals |= 1U << number;
        return 0;
    }
    for (size_t i = 0; i < SIGNAL_SENDERS_MAX; i++) {
        if (monitor->senders[i] > 0)
            continue;
        CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
        int r = runsc_signal(&monitor->runsc, number, target, &task, err);
        monitor->senders[i] = task.pid;
        return r;
    }
    return fail(err, -EAGAIN, "%d signals are still on their way", SIGNAL_SENDERS_MAX);
}

void monitor_release_signals(struct monitor *monitor)
{
    uint32_t held = monitor->held_signals;
    monitor->held_signals = 0;
    for (int number = 1; number < 32; number++)
        if (held & 1U << number)
            monitor->kind->signal(monitor, number);
}

bool monitor_has_workload(const struct monitor *monitor)
{
    return monitor->state->ledger->status > STATUS_CREATED && !monitor->parked;
}

void monitor_signal_container(struct monitor *monitor, int number)
{
    struct error ignored;
    if (!monitor_has_workload(monitor))
        monitor_stop(monitor, REASON_KILLED, NULL);
    else if (monitor_send_signal(monitor, number, RUNSC_FIRST_PROCESS, &ignored) < 0)
        return; /* as with any signal, nobody waits for an answer */
}

int monitor_check_startable(const struct monitor *monitor, struct error *err)
{
    if (monitor->state->ledger->status != STATUS_CREATED || *monitor->reason != REASON_NONE)
        return fail(err, -EALREADY, "container %s was started already, or has stopped",
                    monitor->state->id);
    return 0;
}

int monitor_note_start(struct monitor *monitor, int result, const struct error *err)
{
    const struct state *state = monitor->state;
    if (result >= 0) {
        state->ledger->status = STATUS_RUNNING;
        return result;
    }
    if (!state->ledger->end_is_due)
        record_refusal(state->audit_log, state->id, state->profile_name, err);
    monitor_stop(monitor, REASON_ERROR, err->text);
    return result;
}

static void reap(struct monitor *monitor)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (size_t i = 0; i < SIGNAL_SENDERS_MAX; i++)
            if (monitor->senders[i] == pid)
                monitor->senders[i] = 0;
        monitor->kind->reaped(monitor, pid, process_shell_status(status), WIFSIGNALED(status));
    }
}

static int on_signal(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct monitor *monitor = context;
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return 0;
    if (info.ssi_signo == SIGCHLD)
        reap(monitor);
    else if (info.ssi_signo == SIGWINCH)
        relay_resize(&monitor->relay);
    else if (monitor->finished)
        monitor_stop(monitor, REASON_KILLED, NULL);
    else
        monitor->kind->signal(monitor, (int)info.ssi_signo);
    return 0;
}

static void on_cut(void *context)
{
    struct monitor *monitor = context;
    verdict_output_cut(monitor);
    if (monitor->profile->end_on_output_limit)
        monitor_stop(monitor, REASON_OUTPUT_LIMIT, NULL);
}

static void on_progress(void *context)
{
    struct monitor *monitor = context;
    if (monitor->finished && relay_is_done(&monitor->relay))
        sd_event_exit(monitor->event, 0);
}

int monitor_init(struct monitor *monitor, struct error *err)
{
    const sigset_t set = monitor_signals();
    sigprocmask(SIG_SETMASK, &set, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);

    int signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    int r = signals < 0 ? negative_errno() : sd_event_new(&monitor->event);
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, signals, EPOLLIN, on_signal, monitor);
    if (r < 0)
        return fail_code(err, r, "cannot set up the monitor");

    monitor->sandbox_link = -1;
    monitor->relay.context = monitor;
    monitor->relay.on_cut = on_cut;
    monitor->relay.on_progress = on_progress;
    return relay_open(&monitor->relay, err);
}

/* Returns -EAGAIN once there is nothing more to read. */
static int read_sandbox_link(struct monitor *monitor)
{
    ARENA(arena);
    struct json *message;
    int r = message_receive(&arena, monitor->sandbox_link, &message, NULL);
    if (r == 0 && json_get_string(message, "notice"))
        monitor_notice(monitor, "%s", json_get_string(message, "notice"));
    if (r == 0 && json_get_string(message, "evicted") && !monitor->finishing)
        monitor_stop(monitor, REASON_TIMEOUT, json_get_string(message, "evicted"));
    return r;
}

static int on_sandbox_link(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *context)
{
    struct monitor *monitor = context;
    if (read_sandbox_link(monitor) != -EPIPE)
        return 0;
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    /* Our runsc children went with the sandbox, and reaping them gives the status. */
    if (monitor->state->ledger->status <= STATUS_CREATED)
        monitor_finish(monitor, 128 + SIGKILL, 0);
    return 0;
}

int monitor_attach(struct monitor *monitor, struct error *err)
{
    ARENA(arena);
    struct json *request = control_request(&arena, "attach");
    json_add_string(request, "member", monitor->runsc.member);
    json_add_string(request, "exec", monitor->exec);
    json_add_bool(request, "spare", monitor->takes_spare_place);
    int r = monitor->sandbox_link = control_open(monitor->sandbox, request, NULL, err);
    if (r < 0)
        return r;
    monitor->runsc.monitor = state_open_stage(monitor->sandbox);
    if (monitor->runsc.monitor < 0)
        return fail(err, -ESRCH, NOT_RUNNING);
    r = fd_set_nonblocking(monitor->sandbox_link);
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, monitor->sandbox_link, EPOLLIN, on_sandbox_link,
                            monitor);
    return r < 0 ? fail_code(err, r, "cannot set up the monitor") : 0;
}

void monitor_tell_sandbox(const struct monitor *monitor, const char *request)
{
    ARENA(arena);
    message_send(monitor->sandbox_link, control_request(&arena, request), NULL);
}

static int on_drain_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    return sd_event_exit(((struct monitor *)context)->event, 0);
}

static void drain_until(struct monitor *monitor, uint64_t time)
{
    if (monitor_at(monitor, time + DRAIN_GRACE_USEC, on_drain_timeout) < 0)
        sd_event_exit(monitor->event, 0);
}

void monitor_stop(struct monitor *monitor, enum reason reason, const char *why)
{
    if (monitor->finished) {
        if (reason == REASON_KILLED)
            drain_until(monitor, clock_boot_usec());
        return;
    }
    uint32_t none = REASON_NONE;
    if (atomic_compare_exchange_strong(monitor->reason, &none, reason) && why)
        monitor->why = arena_strdup(monitor->state->arena, why);
    monitor->kind->kill(monitor);
}

static int on_linger_end(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    relay_close_soon(&((struct monitor *)context)->relay);
    return 0;
}

void monitor_finish(struct monitor *monitor, int status, uint64_t linger)
{
    if (monitor->finished)
        return;
    monitor->finishing = true;
    /* What the workload wrote last comes before what we say about its end. */
    if (linger == 0)
        relay_close_soon(&monitor->relay);
    while (monitor->sandbox_link >= 0 && read_sandbox_link(monitor) == 0)
        continue;
    monitor->status = verdict_reach(monitor, status);
    monitor->finished = true;

    const struct ledger *sandbox = monitor->sandbox->ledger;
    uint64_t now = clock_boot_usec(), deadline = sandbox->started + sandbox->time;
    drain_until(monitor, *monitor->reason == REASON_EXITED ? LARGER(now, deadline) : now);
    if (linger > 0 && monitor_at(monitor, now + linger, on_linger_end) < 0)
        relay_close_soon(&monitor->relay);
    on_progress(monitor);
}

int monitor_run(struct monitor *monitor)
{
    int r = sd_event_loop(monitor->event);
    if (r < 0 || !monitor->finished) {
        monitor_stop(monitor, REASON_ERROR, "the monitor's event loop failed");
        monitor->status = 128 + SIGKILL;
    }
    relay_finish(&monitor->relay);
    return monitor->status;
}
