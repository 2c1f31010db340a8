#include "shim/monitor/monitor.h"

#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "channel/guest.h"
#include "shim/container/legacy.h"
#include "shim/control.h"
#include "shim/monitor/agent.h"
#include "shim/monitor/requests.h"
#include "shim/monitor/task.h"
#include "shim/monitor/verdict.h"
#include "shim/record.h"

/* How long a reader gets to take the last output, once the clock has run out or it was killed. */
#define DRAIN_GRACE_USEC (2 * USEC_PER_SEC)
#define YOUNG_USEC (5 * USEC_PER_SEC)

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

void monitor_set_phase(struct monitor *monitor, enum phase phase)
{
    struct ledger *ledger = monitor->state->ledger;
    monitor->phase = phase;
    /* One that is still delivering output has not stopped, as far as engines can tell. */
    if (monitor->exec || phase == PHASE_DRAINING)
        return;
    if (phase == PHASE_DONE) {
        ledger->exit_status = monitor->status;
        ledger->status = STATUS_STOPPED;
    } else if (phase == PHASE_PAUSED) {
        ledger->status = STATUS_PAUSED;
    } else {
        bool agent_runs = monitor->uses_agent && phase != PHASE_BOOTING;
        ledger->status = phase == PHASE_RUNNING || agent_runs ? STATUS_RUNNING : STATUS_CREATED;
    }
}

void monitor_notice(struct monitor *monitor, const char *format, ...)
{
    ARENA(arena);
    va_list args;
    va_start(args, format);
    notices_add(monitor, arena_vprintf(&arena, format, args));
    va_end(args);
}

void monitor_announce_changes(struct monitor *monitor, const struct change *changes)
{
    ARENA(arena);
    notices_watch_for_refusals(monitor, changes);
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked)
            monitor_notice(monitor, "%s", change_describe(&arena, change));
}

void monitor_tell_creator(const struct monitor *monitor, const char *key, const char *text)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, key, text);
    message_send(monitor->creator, message, NULL);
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

static void on_signal_sent(struct monitor *monitor, UNUSED const struct outcome *outcome)
{
    monitor_release_signals(monitor);
}

static void on_settled(struct monitor *monitor, UNUSED const struct outcome *outcome)
{
    monitor->young_until = 0;
    monitor_release_signals(monitor);
}

/* Linux keeps signals from a first process that has no handler for them, and not every gVisor does.
 * So a signal for a container that has only just started waits until that has had its turn. */
static bool must_settle(struct monitor *monitor)
{
    struct runsc_task helper;
    struct error ignored;
    if (task_count(monitor, on_settled) > 0)
        return true;
    if (clock_boot_usec() >= monitor->young_until ||
        runsc_run_launcher(&monitor->runsc, "--settle", 0, &helper, &ignored) < 0)
        return false;
    task_watch(monitor, &helper, on_settled, TASK_BRIEF);
    return true;
}

static bool has_init(const struct monitor *monitor)
{
    JSON_FOREACH(word, json_get(monitor->state->process, "args"))
        if (text_is(word->text, "--init") || text_is(word->text, "--"))
            return !monitor->exec && text_is(word->text, "--init");
    return false;
}

/* As with any signal, nobody hears of one that did not arrive. */
static void send_signal(struct monitor *monitor, int number)
{
    struct runsc_task sender;
    struct error ignored;
    if (number == SIGSTOP && has_init(monitor))
        number = INIT_STOP_SIGNAL;
    if (monitor->uses_agent)
        agent_signal(monitor, number);
    else if (runsc_signal(&monitor->runsc, number, monitor->guest_pid, &sender, &ignored) == 0)
        task_watch(monitor, &sender, on_signal_sent, TASK_BRIEF);
}

static void unhold(struct monitor *monitor, int number)
{
    char *held = strchr(monitor->held_signals, number);
    if (held)
        memmove(held, held + 1, strlen(held));
}

/* One at a time, and none while paused: runsc refuses that, and engines signal before they resume.
 */
void monitor_release_signals(struct monitor *monitor)
{
    while (monitor->held_signals[0] != 0 && monitor->phase == PHASE_RUNNING &&
           monitor->sandbox->ledger->status != STATUS_PAUSED &&
           (!monitor->exec || monitor->uses_agent || monitor->guest_pid > 0) &&
           task_count(monitor, on_signal_sent) == 0 && !must_settle(monitor)) {
        int number = (unsigned char)monitor->held_signals[0];
        unhold(monitor, number);
        send_signal(monitor, number);
    }
}

void monitor_signal(struct monitor *monitor, int number)
{
    /* A session has no command of its own, so it ends as a process with no handlers would. */
    bool idle = monitor->uses_agent && monitor->command < 0;
    bool harmless =
        number == SIGCHLD || number == SIGCONT || number == SIGURG || number == SIGWINCH;
    if (monitor->phase < PHASE_STARTING || (idle && !harmless)) {
        monitor_stop(monitor, REASON_KILLED, NULL);
    } else if (!idle) {
        unhold(monitor, number); /* as in the kernel, one of each is pending */
        monitor->held_signals[strlen(monitor->held_signals)] = (char)number;
        monitor_release_signals(monitor);
    }
}

static int on_signal(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct monitor *monitor = context;
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) != sizeof(info))
        return 0;
    if (info.ssi_signo == SIGCHLD)
        task_reap(monitor);
    else if (info.ssi_signo == SIGWINCH)
        relay_resize(&monitor->relay);
    else if (monitor->phase >= PHASE_DRAINING)
        monitor_stop(monitor, REASON_KILLED, NULL);
    else if (info.ssi_signo == SIGTERM && monitor->uses_agent && monitor->command < 0)
        monitor_stop(monitor, REASON_KILLED, "its monitor was sent SIGTERM");
    else
        monitor_signal(monitor, (int)info.ssi_signo);
    return 0;
}

/* A limit can end the sandbox before `runsc start` has returned. That kills runsc, but it is the
 * workload's end and not a failure to start. */
static bool was_ended(const struct monitor *monitor)
{
    enum reason own = *monitor->reason;
    return (own != REASON_NONE && own != REASON_ERROR) || state_has_expired(monitor->sandbox) ||
           cgroup_read_usage(&monitor->sandbox->cgroup).oom_kills > 0;
}

void monitor_started(struct monitor *monitor, int result, struct error *err)
{
    const struct state *state = monitor->state;
    if (result < 0 && state->ledger->end_is_due && was_ended(monitor))
        result = 0;
    if (result >= 0 && (!monitor->uses_agent || monitor->command >= 0))
        result = relay_start(&monitor->relay, monitor->event, err);
    if (result >= 0 && monitor->phase == PHASE_STARTING) {
        monitor->young_until = monitor->uses_agent ? 0 : clock_boot_usec() + YOUNG_USEC;
        monitor_set_phase(monitor, PHASE_RUNNING);
    }
    /* A keeper puts its own refusals on record, with who called. */
    if (result < 0 && !state->ledger->end_is_due && !monitor->uses_agent)
        record_refusal(state, err);
    if (result < 0)
        monitor_stop(monitor, REASON_ERROR, err->text);
    requests_complete(monitor, result, err);
    monitor_release_signals(monitor);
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
    if (notices_advance(monitor))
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

    monitor->sandbox_link = monitor->command = -1;
    monitor->relay.context = monitor;
    monitor->relay.on_cut = on_cut;
    monitor->relay.on_progress = on_progress;
    return relay_open(&monitor->relay, err);
}

void monitor_note_guest_pid(struct monitor *monitor, pid_t pid)
{
    monitor->guest_pid = pid;
    monitor_tell_creator(monitor, "pid", format_count((uint64_t)pid).text);
    monitor_release_signals(monitor);
}

/* Returns -EAGAIN once there is nothing more to read. */
static int read_sandbox_link(struct monitor *monitor, bool ending)
{
    ARENA(arena);
    struct json *message;
    int r = message_receive(&arena, monitor->sandbox_link, &message, NULL);
    if (r < 0)
        return r;
    if (json_get_string(message, "notice"))
        monitor_notice(monitor, "%s", json_get_string(message, "notice"));
    if (json_get_string(message, "denied"))
        monitor_tell_creator(monitor, "denied", json_get_string(message, "denied"));
    if (json_get(message, "pid"))
        monitor_note_guest_pid(monitor, (pid_t)(json_get_uint(message, "pid", 0) % INT32_MAX));
    verdict_hear_of_limit(monitor, message);
    if (json_get(message, "resumed"))
        monitor_release_signals(monitor);
    if (json_get_string(message, "failed") && !ending)
        monitor_stop(monitor, REASON_ERROR, json_get_string(message, "failed"));
    if (json_get_string(message, "evicted") && !ending)
        monitor_stop(monitor, REASON_TIMEOUT, json_get_string(message, "evicted"));
    return 0;
}

void monitor_hear_sandbox(struct monitor *monitor)
{
    while (monitor->sandbox_link >= 0 && read_sandbox_link(monitor, true) == 0)
        continue;
}

static int on_sandbox_link(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                           void *context)
{
    struct monitor *monitor = context;
    if (read_sandbox_link(monitor, false) != -EPIPE)
        return 0;
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    /* Any runsc of ours went with the sandbox, and reaping it gives the status. */
    if (monitor->uses_agent ||
        (monitor->phase < PHASE_STARTING && !state_has_expired(monitor->sandbox)))
        monitor_finish(monitor, EXIT_KILLED, 0);
    return 0;
}

int monitor_attach(struct monitor *monitor, const struct fd_list *fds, struct error *err)
{
    ARENA(arena);
    struct json *request = control_request(&arena, "attach");
    json_add_string(request, "member", monitor->runsc.member);
    json_add_string(request, "exec", monitor->exec);
    json_add_bool(request, "call", monitor->uses_agent);
    json_add_bool(request, "spare", !monitor->bound);
    int r = monitor->sandbox_link = control_open(monitor->sandbox, request, fds, err);
    if (r < 0)
        return r;
    if (!monitor->uses_agent && (monitor->runsc.monitor = state_open_stage(monitor->sandbox)) < 0)
        return fail(err, -ESRCH, NOT_RUNNING);
    r = fd_set_nonblocking(monitor->sandbox_link);
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, monitor->sandbox_link, EPOLLIN, on_sandbox_link,
                            monitor);
    if (r >= 0 && legacy_has_monitor(monitor->sandbox))
        r = legacy_watch(monitor);
    return r < 0 ? fail_code(err, r, "cannot set up the monitor") : 0;
}

void monitor_tell_sandbox(const struct monitor *monitor, const char *request,
                          const struct fd_list *fds)
{
    ARENA(arena);
    message_send(monitor->sandbox_link, control_request(&arena, request), fds);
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
    if (monitor->phase >= PHASE_DRAINING) {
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
    /* What the workload wrote last comes before what we say about its end. */
    if (monitor->phase < PHASE_DRAINING && linger == 0)
        relay_close_soon(&monitor->relay);
    if (monitor->phase >= PHASE_DRAINING)
        return;
    monitor_hear_sandbox(monitor);
    if (monitor->command >= 0)
        agent_hear(monitor);
    monitor->status = verdict_reach(monitor, status);
    monitor_set_phase(monitor, PHASE_DRAINING);

    struct error err;
    requests_complete(monitor,
                      monitor->why ? fail(&err, -EIO, "%s", monitor->why)
                                   : fail(&err, -ESRCH, NOT_RUNNING),
                      &err);

    const struct ledger *sandbox = monitor->sandbox->ledger;
    uint64_t now = clock_boot_usec(), deadline = sandbox->started + sandbox->time;
    drain_until(monitor, *monitor->reason == REASON_EXITED ? LARGER(now, deadline) : now);
    if (linger > 0 && monitor_at(monitor, now + linger, on_linger_end) < 0)
        relay_close_soon(&monitor->relay);
    on_progress(monitor);
}

void monitor_run(struct monitor *monitor)
{
    int r = sd_event_loop(monitor->event);
    if (r < 0 || monitor->phase != PHASE_DRAINING) {
        monitor_stop(monitor, REASON_ERROR, "the monitor's event loop failed");
        monitor->status = EXIT_KILLED;
    }
    relay_finish(&monitor->relay);
    /* So that a cut `tar` or `cat` never passes for whole. */
    if (monitor->exec && monitor->status == 0 &&
        (monitor->relay.cut || monitor->relay.own->lost > 0))
        monitor->status = EXIT_CUT;
    monitor_set_phase(monitor, PHASE_DONE);
}

struct json *monitor_describe_end(const struct monitor *monitor)
{
    struct json *fields = json_new(monitor->state->arena, JSON_OBJECT);
    json_add_string(fields, "exec", monitor->exec);
    describe_ending(fields, *monitor->reason, monitor->status, monitor->started,
                    monitor->relay.own);
    json_add_string(fields, "detail", monitor->why);
    return fields;
}
