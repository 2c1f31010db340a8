/* The monitor of a pod's member: a container inside a sandbox that another monitor owns.
 *
 * It stays outside that sandbox's pid namespace, so it can still deliver the last output and the
 * cause when the sandbox dies. When it goes, the owner frees what the member held. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/exit_status.h"
#include "hooks/namespace.h"
#include "shim/monitor/empty_dir.h"
#include "shim/monitor/handshake.h"
#include "shim/monitor/requests.h"
#include "shim/monitor/task.h"
#include "shim/monitor/terminal.h"
#include "shim/record.h"
#include "shim/stage.h"

#define KILL_TIMEOUT_USEC (5 * USEC_PER_SEC)

enum {
    TERMINATION_MESSAGE_MAX = 4096
};

struct member {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct plan *plan;
    struct stage_sources sources;
    int message_source, message_target; /* the termination log on scratch, and kubelet's */
};

static int on_kill_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    monitor_finish(context, EXIT_KILLED, 0);
    return 0;
}

static void on_kill_sent(struct monitor *monitor, const struct outcome *outcome)
{
    if (outcome->result < 0)
        monitor_finish(monitor, EXIT_KILLED, 0);
}

/* One that is STARTING is killed once it runs. */
static void kill_member(struct monitor *monitor)
{
    struct runsc_task sender;
    struct error ignored;
    if (monitor->phase == PHASE_STARTING && *monitor->reason != REASON_ERROR)
        return;
    if (monitor->phase != PHASE_RUNNING ||
        monitor_at(monitor, clock_boot_usec() + KILL_TIMEOUT_USEC, on_kill_timeout) < 0 ||
        runsc_signal(&monitor->runsc, SIGKILL, RUNSC_ALL_PROCESSES, &sender, &ignored) < 0)
        monitor_finish(monitor, EXIT_KILLED, 0);
    else
        task_watch(monitor, &sender, on_kill_sent, TASK_BRIEF);
}

static void on_waited(struct monitor *monitor, const struct outcome *outcome)
{
    int status =
        outcome->result < 0 ? outcome->result : runsc_waited_status(outcome->process, outcome->err);
    monitor_finish(monitor, status < 0 ? EXIT_KILLED : status, 0);
}

static void go_on(struct monitor *monitor, int result, struct error *err)
{
    struct runsc_task waiter;
    if (result >= 0)
        result = runsc_wait(&monitor->runsc, 0, &waiter, err);
    if (result >= 0)
        task_watch(monitor, &waiter, on_waited, TASK_LONG);
    monitor_started(monitor, result, err);
    if (result < 0)
        monitor_finish(monitor, EXIT_KILLED, 0);
    else if (*monitor->reason != REASON_NONE && monitor->phase == PHASE_RUNNING)
        kill_member(monitor);
}

static void on_started(struct monitor *monitor, const struct outcome *outcome)
{
    go_on(monitor, outcome->result, outcome->err);
}

static int start(const struct request *request, struct error *err)
{
    ARENA(arena);
    struct monitor *monitor = request->monitor;
    for (size_t i = 0; i < request->fds->count && i < 3; i++)
        if (dup2(request->fds->fds[i], (int)i) < 0)
            return fail_errno(err, "cannot take the standard streams");
    relay_resize(&monitor->relay);
    int r =
        record_start(monitor->state, describe_start(&arena, ((struct member *)monitor)->plan), err);
    if (r < 0)
        return r;
    monitor->started = monitor->state->ledger->started;
    monitor_set_phase(monitor, PHASE_STARTING);

    struct runsc_task starter;
    r = state_has_expired(monitor->sandbox)
            ? fail(err, -ESRCH, "the pod has expired")
            : runsc_start(&monitor->runsc, monitor->relay.guest, &starter, err);
    if (r < 0)
        go_on(monitor, r, err);
    else
        task_watch(monitor, &starter, on_started, TASK_BRIEF);
    return ANSWER_LATER;
}

static int add_to_stage(void *context, struct error *err)
{
    const struct member *member = context;
    const char *id = member->monitor.state->id;
    int r = stage_add_container(id, member->plan, &member->sources, err);
    return r < 0 ? r : stage_write_names(id, member->plan, member->monitor.profile, err);
}

static const char *reach(const struct monitor *monitor, const char *name)
{
    struct arena *arena = monitor->state->arena;
    return stage_path_through(arena, monitor->sandbox->ledger->monitor,
                              stage_path(arena, monitor->state->id, name));
}

static const struct planned_mount *find_termination_log(const struct plan *plan)
{
    for (size_t i = 0; i < plan->mount_count; i++)
        if (plan->mounts[i].kind == MOUNT_TERMINATION_LOG && plan->mounts[i].handle >= 0)
            return &plan->mounts[i];
    return NULL;
}

/* Also if the pod has expired, when there is only kubelet's end of it. */
static void open_termination_log(struct member *member)
{
    const struct monitor *monitor = &member->monitor;
    const struct planned_mount *mount = find_termination_log(member->plan);
    if (!mount)
        return;
    const char *name =
        arena_printf(monitor->state->arena, "mounts/%td", mount - member->plan->mounts);
    member->message_source = file_open(AT_FDCWD, reach(monitor, name), O_RDONLY, 0, 0);
    member->message_target = file_open(AT_FDCWD, fd_path(mount->handle).text, O_WRONLY, 0, 0);
}

/* kubelet reads the end of the file, and `kubectl describe` shows it. So our line comes last. */
static void copy_termination_log(const struct member *member)
{
    BUFFER(message);
    char own[TERMINATION_MESSAGE_MAX];
    off_t end = lseek(member->message_source, 0, SEEK_END);
    ssize_t size =
        pread(member->message_source, own, sizeof(own), LARGER(end - TERMINATION_MESSAGE_MAX, 0));
    if (size > 0)
        buffer_append(&message, own, (size_t)size);
    if (member->monitor.explanation) {
        buffer_append_text(&message,
                           size > 0 && own[size - 1] != '\n' ? "\nrunmoat: " : "runmoat: ");
        text_append_escaped(&message, span_of_text(member->monitor.explanation));
    }
    if (message.size > 0)
        fd_write_all(member->message_target, message.data, message.size);
}

static int create_in_runsc(struct monitor *monitor, struct error *err)
{
    struct arena *arena = monitor->state->arena;
    const char *id = monitor->state->id;
    bool terminal = monitor->relay.terminal;
    CLOSED int console =
        terminal ? socket_listen(AT_FDCWD, reach(monitor, "console"), SOCK_STREAM) : -1;
    if (terminal && console < 0)
        return fail_code(err, console, "cannot make a console socket");

    /* A container's bundle can be too deep for a socket's address, so runsc gets a short link. */
    const char *link = arena_printf(arena, STAGE_DIRECTORY "/console-%d", getpid());
    const char *link_here = stage_path_through(arena, monitor->sandbox->ledger->monitor, link);
    if (terminal && symlink(stage_path(arena, id, "console"), link_here) < 0)
        return fail_errno(err, "cannot make a console socket");

    CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
    int r = runsc_create(&monitor->runsc, stage_path(arena, id, ""), NULL, terminal ? link : NULL,
                         &task, err);
    if (r == 0)
        r = runsc_await(&task, err);
    unlink(link_here);
    if (r == 0 && terminal)
        r = monitor->relay.ours[0] = terminal_take_from_runsc(console, err);
    return SMALLER(r, 0);
}

static int set_up(struct member *member, const struct handshake *handshake, struct bundle *bundle,
                  struct error *err)
{
    struct monitor *monitor = &member->monitor;
    int r = handshake_join(handshake, monitor, bundle, err);
    if (r == 0)
        r = monitor_attach(monitor, NULL, err);
    if (r == 0)
        r = stage_take_sources(handshake->state->arena, bundle, &member->sources, err);
    if (r == 0) {
        r = namespace_call(monitor->runsc.monitor, add_to_stage, member, err);
        stage_sources_close(&member->sources);
    }
    if (r >= 0)
        r = empty_dirs_watch(monitor, member->plan, err);
    open_termination_log(member);
    bundle_close(bundle);
    return r < 0 ? r : create_in_runsc(monitor, err);
}

static int live(struct monitor *monitor)
{
    const struct member *member = (struct member *)monitor;
    monitor_set_phase(monitor, PHASE_CREATED);
    monitor_announce_changes(monitor, member->plan->changes);
    monitor_tell_sandbox(monitor, "pod_notices", NULL);
    monitor_run(monitor);

    copy_termination_log(member);
    empty_dirs_close(monitor);
    record_end(monitor->state, NULL);
    handshake_report_end(monitor);
    /* Engines hear of it only from the cgroup that they take for the container's. */
    if (*monitor->reason == REASON_OOM && monitor->state->stands_aside)
        cgroup_provoke_oom(&monitor->state->cgroup);
    return monitor->status;
}

void monitor_member(const struct handshake *handshake, struct bundle *bundle)
{
    static const struct monitor_kind kind = { MONITOR_OF_MEMBER, NULL, start, kill_member, live };
    struct member member = {
        .monitor = handshake_container_monitor(handshake, &kind, &bundle->plan),
        .plan = &bundle->plan,
        .message_source = -1,
        .message_target = -1,
    };
    if (handshake->state->stands_aside)
        member.monitor.runsc.to_enter = &handshake->sandbox->cgroup;
    struct error err;
    int r = set_up(&member, handshake, bundle, &err);
    /* It then ends as its pod did, once it is started, and not as a failure to start. */
    if (r < 0 && member.monitor.server && state_has_expired(handshake->sandbox))
        r = 0;
    handshake_complete(&member.monitor, member.plan, r, NULL, &err);
}
