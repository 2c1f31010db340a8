/* The monitor of an exec, or of a session's call. Engines end one with a plain SIGKILL to this
 * process, so it is the sandbox's monitor, on seeing our connection drop, that ends the process in
 * the guest.
 *
 * Engines tell a command that cannot start from one that fails by whether `exec --detach` itself
 * fails. So its creator waits for {"started"} or {"unstartable"}, which follow from one byte that
 * the launcher writes: 0, or an errno. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "channel/cell.h"
#include "cli/exit_status.h"
#include "oci/network.h"
#include "shim/container/legacy.h"
#include "shim/monitor/agent.h"
#include "shim/monitor/handshake.h"
#include "shim/monitor/task.h"
#include "shim/monitor/terminal.h"
#include "shim/record.h"

/* As containerd does, wait a little for output from what the command left in the background. */
#define LINGER_USEC USEC_PER_SEC
#define CELL_GRACE_USEC ((CELL_GRACE_SECONDS + 1) * USEC_PER_SEC)
#define KILL_TIMEOUT_USEC (15 * USEC_PER_SEC)
/* The workload can stop a launcher, and must not hold up an engine that way. */
#define CHECK_TIMEOUT_USEC (10 * USEC_PER_SEC)
#define CANNOT_START "exec failed: unable to start container process: "

struct exec {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct process_plan *plan;
    bool ending;
    bool awaited;           /* the creator has yet to hear whether it started */
    sd_event_source *check; /* until the launcher has reported */
    _Atomic uint32_t reason;
    struct output_account output;
};

/* `failure` is NULL if it has started, or may have. Output is relayed only from then on, or an
 * engine could take runsc's complaint for ours. */
static void report_start(struct exec *exec, const char *failure)
{
    struct monitor *monitor = &exec->monitor;
    struct error err;
    bool awaited = exec->awaited;
    exec->awaited = false;
    if (awaited)
        monitor_tell_creator(monitor, failure ? "unstartable" : "started", failure ?: "");
    else if (failure)
        monitor_notice(monitor, "%s", failure);
    if (awaited && !failure && relay_start(&monitor->relay, monitor->event, &err) < 0)
        monitor_stop(monitor, REASON_ERROR, err.text);
}

/* In runc's words, from which engines choose 126 or 127. */
static const char *describe_failure(struct arena *arena, const char *command, int code)
{
    if (code == ENOENT && !strchr(command, '/'))
        return arena_printf(
            arena, CANNOT_START "exec: \"%.200s\": executable file not found in $PATH", command);
    char *why = arena_strdup(arena, strerror(code));
    why[0] = (char)tolower(why[0]);
    if (code == EACCES || code == EISDIR)
        return arena_printf(arena, CANNOT_START "exec: \"%.200s\": %s", command, why);
    return arena_printf(arena, CANNOT_START "exec: \"%.200s\": stat %.200s: %s", command, command,
                        why);
}

static int on_check(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct exec *exec = context;
    uint8_t code;
    if (read(fd, &code, 1) == 1)
        report_start(exec, code ? describe_failure(&arena, exec->plan->command[0], code) : NULL);
    exec->check = sd_event_source_disable_unref(exec->check);
    return 0;
}

static int on_check_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    report_start(context, NULL);
    return 0;
}

/* Returns the launcher's end of the pipe. */
static int open_check(struct exec *exec, struct error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return fail_errno(err, "cannot make a pipe");
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];
    int r = monitor_at(&exec->monitor, clock_boot_usec() + CHECK_TIMEOUT_USEC, on_check_timeout);
    if (r >= 0)
        r = sd_event_add_io(exec->monitor.event, &exec->check, ours, EPOLLIN, on_check, exec);
    if (r < 0)
        return fail_code(err, r, "cannot watch the exec");
    sd_event_source_set_io_fd_own(exec->check, true);
    fd_take(&ours);
    return fd_take(&theirs);
}

static const struct json *with_check(struct arena *arena, const struct json *process)
{
    struct json *copy = json_add_copy(json_new(arena, JSON_ARRAY), NULL, process);
    json_remove(copy, "args");
    struct json *args = json_add_array(copy, "args");
    JSON_FOREACH(word, json_get(process, "args")) {
        json_add_copy(args, NULL, word);
        json_add_string(args, NULL, args->count == 1 ? "--check" : NULL);
    }
    return copy;
}

/* runsc has failed before there was a process. */
static void fail_to_start(struct exec *exec, const char *why)
{
    ARENA(arena);
    if (runsc_exec_lacks_directory(why))
        why = arena_printf(&arena,
                           CANNOT_START "chdir to cwd (\"%.200s\") set in config.json failed: %s",
                           json_get_string(exec->plan->process, "cwd"),
                           strstr(why, "not a directory")     ? "not a directory"
                           : strstr(why, "permission denied") ? "permission denied"
                                                              : "no such file or directory");
    if (exec->awaited)
        report_start(exec, why);
    monitor_stop(&exec->monitor, REASON_ERROR, why);
}

static void finish(struct monitor *monitor, int status)
{
    report_start((struct exec *)monitor, NULL);
    bool linger = !monitor->relay.terminal && status < 128 && *monitor->reason == REASON_NONE;
    monitor_finish(monitor, status, linger ? LINGER_USEC : 0);
}

static task_done on_runsc_end;

static int on_kill_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    task_kill(context, on_runsc_end);
    finish(context, EXIT_KILLED);
    return 0;
}

static void kill_exec(struct monitor *monitor)
{
    struct exec *exec = (struct exec *)monitor;
    if (exec->ending ||
        (*monitor->reason != REASON_ERROR && agent_interrupt_first(monitor, CELL_GRACE_USEC)))
        return;
    exec->ending = true;
    monitor_tell_sandbox(monitor, "end_exec", NULL);
    if (monitor->uses_agent)
        agent_hurry(monitor);
    /* With the sandbox's monitor failing us, nothing may ever come. */
    uint64_t patience = *monitor->reason == REASON_ERROR ? 0 : KILL_TIMEOUT_USEC;
    monitor_at(monitor, clock_boot_usec() + patience, on_kill_timeout);
}

static void on_runsc_end(struct monitor *monitor, const struct outcome *outcome)
{
    struct exec *exec = (struct exec *)monitor;
    monitor_hear_sandbox(monitor);
    if (exec->check)
        on_check(NULL, sd_event_source_get_io_fd(exec->check), 0, exec);
    if (legacy_has_monitor(monitor->sandbox))
        legacy_note_exec_end(monitor, outcome->signalled || exec->ending);

    int status = outcome->status;
    bool runsc_failed = runsc_exec_failed(outcome->process, status);
    if (runsc_failed && monitor->guest_pid == 0 && monitor->sandbox->ledger->reason == REASON_NONE)
        fail_to_start(exec, outcome->err->text);
    else if (runsc_failed || outcome->signalled) /* the process itself may still be running */
        kill_exec(monitor);
    finish(monitor, runsc_failed ? EXIT_KILLED : status);
}

static int run_with_runsc(struct monitor *monitor, int process, int pid_pipe, struct error *err)
{
    struct relay *relay = &monitor->relay;
    CLOSED int slave = -1;
    int r = relay->terminal ? terminal_open(&relay->ours[0], &slave, err) : 0;
    if (r < 0)
        return r;
    relay_resize(relay);
    bool checked = ((struct exec *)monitor)->awaited;
    CLOSED int check = checked ? open_check((struct exec *)monitor, err) : -1;
    if (checked && check < 0)
        return check;

    const struct runsc_exec exec = {
        .process = process,
        .stdio = relay->terminal ? (int[]){ slave, slave, slave } : relay->guest,
        .terminal = relay->terminal,
        .pid_pipe = pid_pipe,
        .pid_file = legacy_has_monitor(monitor->sandbox) ? legacy_pid_file(monitor) : NULL,
        .extra = checked ? &check : NULL,
    };
    struct runsc_task task;
    r = runsc_exec(&monitor->runsc, &exec, &task, err);
    if (r >= 0)
        task_watch(monitor, &task, on_runsc_end, TASK_LONG);
    return r;
}

static int run_with_agent(struct monitor *monitor, int process, int *pid_pipe, struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    int r = agent_prepare(monitor, process, finish, &fds, err);
    fds.fds[fds.count++] = fd_take(pid_pipe);
    if (command_is_cell(((struct exec *)monitor)->plan->command))
        monitor->cell = CELL_PHASE_RUNNING;
    if (r >= 0)
        monitor_tell_sandbox(monitor, "run", &fds);
    return r;
}

static int begin(struct monitor *monitor, struct error *err)
{
    ARENA(arena);
    const struct exec *exec = (struct exec *)monitor;
    const struct process_plan *plan = exec->plan;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot make a pipe");
    CLEANUP(fd_list_close) struct fd_list pid_reader = { { ends[0] }, 1 };
    CLOSED int pid_writer = ends[1];
    CLOSED int process =
        json_to_file(exec->awaited ? with_check(&arena, plan->process) : plan->process, err);

    int r = process < 0 ? process : monitor_attach(monitor, &pid_reader, err);
    if (r == 0 && (r = record_exec(monitor->state, monitor->exec, plan, err)) < 0)
        monitor_tell_sandbox(monitor, "detach", NULL); /* there is nothing for it to end */
    if (r == 0 && monitor->time_limit > 0)
        r = monitor_set_deadline(monitor, clock_boot_usec() + monitor->time_limit, err);
    if (r == 0)
        r = monitor->uses_agent ? run_with_agent(monitor, process, &pid_writer, err)
                                : run_with_runsc(monitor, process, pid_writer, err);
    if (r < 0)
        return r;
    monitor_set_phase(monitor, PHASE_RUNNING);
    monitor_announce_changes(monitor, plan->changes);
    return exec->awaited ? 0 : relay_start(&monitor->relay, monitor->event, err);
}

static int live(struct monitor *monitor)
{
    monitor_run(monitor);
    record_event(monitor->state, "exec_end", monitor_describe_end(monitor));
    monitor_tell_sandbox(monitor, "detach", NULL);
    handshake_report_end(monitor);
    return monitor->status;
}

bool monitor_exec_reports_start(const struct handshake *handshake)
{
    return !handshake->bound && !handshake->uses_agent && !legacy_has_monitor(handshake->sandbox) &&
           runsc_exec_takes_extra(&handshake->state->runsc);
}

/* Our creator has sealed the sandbox. Nothing runs in the guest, so nothing there can stall it. */
static int begin_seal(struct monitor *monitor, struct error *err)
{
    const struct exec *exec = (struct exec *)monitor;
    int r = record_exec(monitor->state, monitor->exec, exec->plan, err);
    if (r < 0)
        return r;
    monitor_set_phase(monitor, PHASE_RUNNING);
    return exec->awaited ? 0 : relay_start(&monitor->relay, monitor->event, err);
}

static int end_seal(struct monitor *monitor)
{
    report_start((struct exec *)monitor, NULL);
    monitor_finish(monitor, 0, 0);
    return live(monitor);
}

void monitor_exec(const struct handshake *handshake, const struct process_plan *plan,
                  uint64_t time_limit, uint64_t output_limit)
{
    static const struct monitor_kind kind = { MONITOR_OF_EXEC, begin, NULL, kill_exec, live };
    static const struct monitor_kind seal = { MONITOR_OF_EXEC, begin_seal, NULL, kill_exec,
                                              end_seal };
    bool seals = command_is_seal(plan->command);
    struct ledger *sandbox = handshake->sandbox->ledger;
    struct exec exec = { handshake_monitor(handshake, seals ? &seal : &kind), plan,
                         .awaited = monitor_exec_reports_start(handshake) };
    struct monitor *monitor = &exec.monitor;
    monitor->exec = arena_printf(handshake->state->arena, "%08x%08x", arc4random(), arc4random());
    monitor->reason = &exec.reason;
    monitor->started = clock_boot_usec();
    monitor->time_limit = time_limit;
    monitor->relay = (struct relay){
        .terminal = plan->terminal && !seals,
        .own = &exec.output,
        .own_limit = output_limit,
        .shared = &sandbox->exec_output,
        .shared_limit = sandbox->output_total,
        .forgiven = &sandbox->exec_output_forgiven,
        .allowance = relay_find_allowance(sandbox),
    };

    struct error err;
    int r = handshake_detach(handshake, NULL, &err);
    if (r == 0)
        r = monitor_init(monitor, &err);
    relay_keep_tail(&monitor->relay, handshake->tail);
    handshake_complete(monitor, NULL, r, NULL, &err);
}
