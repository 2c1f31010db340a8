/* The monitor of a sandbox's first container, which owns the sandbox.
 *
 * It is pid 1 of a pid namespace that holds gVisor and the gateway, so they cannot outlive it, and
 * it is the sandbox's parent, so it gets the exit status of even the quickest workload. runsc boots
 * in the background from `create` on, while the engine does its own set-up. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "hooks/mount.h"
#include "hooks/namespace.h"
#include "hooks/network/network.h"
#include "shim/container/container.h"
#include "shim/control.h"
#include "shim/monitor/birth.h"
#include "shim/monitor/server.h"
#include "shim/monitor/sweep.h"
#include "shim/monitor/tenant.h"
#include "shim/monitor/terminal.h"
#include "shim/record.h"
#include "shim/stage.h"

#define CONSOLE_SOCKET STAGE_DIRECTORY "/console"
/* The fewest that runsc shows a guest, so booting with this many does not change what it sees. */
#define BOOT_CPUS UINT64_C(2000000)

enum {
    BACKSTOP_SECONDS = 2
};

struct sandbox {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct plan *plan;
    struct server server;
    struct network *network;
    struct network_reporter reporter;
    int console;
    bool parked, taken;

    struct runsc_task boot;
    int boot_result; /* a failure waits here for `start` to report it */
    struct error boot_error;
    pid_t pid;
    struct json *totals;
};

static struct ledger *backstop_ledger;

/* The clock holds even if the loop is stuck, in a write to a hung disk for example. */
static void on_backstop(UNUSED int number)
{
    uint32_t none = REASON_NONE;
    atomic_compare_exchange_strong(&backstop_ledger->reason, &none, REASON_TIMEOUT);
    kill(-1, SIGKILL);
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    monitor_stop(context, REASON_TIMEOUT, NULL);
    return 0;
}

static int start_clock(struct monitor *monitor, struct error *err)
{
    struct ledger *ledger = backstop_ledger = monitor->state->ledger;
    int r = monitor_at(monitor, ledger->started + ledger->time, on_deadline);
    if (r < 0)
        return fail_code(err, r, "cannot set the deadline");
    signal(SIGALRM, on_backstop);
    alarm((unsigned)SMALLER(ledger->time / USEC_PER_SEC + BACKSTOP_SECONDS, INT32_MAX));
    return 0;
}

static int on_memory(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct monitor *monitor = context;
    if (cgroup_memory_ran_out(&monitor->state->cgroup, fd))
        monitor_stop(monitor, REASON_OOM, NULL);
    return 0;
}

static void report_audit(void *context, const char *event, const struct json *fields)
{
    record_event(((struct monitor *)context)->state, event, fields);
    tenant_note_event(&((struct sandbox *)context)->server, fields);
}

static void report_question(void *context, const char *destination)
{
    tenant_ask(&((struct sandbox *)context)->server, destination);
}

static void report_notice(void *context, const char *text)
{
    struct sandbox *sandbox = context;
    monitor_notice(&sandbox->monitor, "%s", text);
    server_broadcast(&sandbox->server, text);
}

static void report_end(void *context, const char *why)
{
    server_broadcast(&((struct sandbox *)context)->server, why);
    monitor_stop(context, REASON_DENIED, why);
}

static void finish(struct sandbox *sandbox, int status)
{
    struct monitor *monitor = &sandbox->monitor;
    struct network *network = sandbox->network;
    sandbox->network = NULL;
    sandbox->pid = -1;
    sweep_visitors();
    network_close(network, sandbox->totals);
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
        sweep_visitors(); /* first, or each would complain on a workload's stderr */
        kill(sandbox->pid, SIGKILL);
    }
}

static void note_boot(struct sandbox *sandbox, int result)
{
    runsc_task_close(&sandbox->boot);
    pid_t pid = result < 0 ? result : runsc_sandbox_pid(&sandbox->boot_error);
    sandbox->boot_result = SMALLER(pid, 0);
    if (pid > 0 && sandbox->pid == 0)
        sandbox->pid = pid;
}

static void on_reaped(struct monitor *monitor, pid_t pid, int status)
{
    struct sandbox *sandbox = (struct sandbox *)monitor;
    if (pid == sandbox->boot.pid)
        note_boot(sandbox, runsc_conclude(&sandbox->boot, status, &sandbox->boot_error));
    else if (pid == sandbox->pid)
        finish(sandbox, status);
}

static int on_status_left(UNUSED sd_event_source *source,
                          UNUSED const struct signalfd_siginfo *info, void *context)
{
    struct sandbox *sandbox = context;
    int status = sandbox->pid > 0 ? tenant_read_status() : -1;
    if (status >= 0) {
        kill(sandbox->pid, SIGKILL);
        finish(sandbox, status);
    }
    return 0;
}

static int finish_boot(struct sandbox *sandbox, struct error *err)
{
    struct relay *relay = &sandbox->monitor.relay;
    if (sandbox->boot.pid > 0)
        note_boot(sandbox, runsc_await(&sandbox->boot, &sandbox->boot_error));
    if (sandbox->boot_result < 0) {
        *err = sandbox->boot_error;
        return sandbox->boot_result;
    }
    if (!relay->terminal)
        return 0;
    relay->ours[0] = terminal_take_from_runsc(sandbox->console, err);
    relay_resize(relay);
    return SMALLER(relay->ours[0], 0);
}

static int start(struct sandbox *sandbox, struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    const struct plan *plan = sandbox->plan;
    sandbox->reporter = (struct network_reporter){ sandbox, report_audit, report_notice, report_end,
                                                   report_question };
    int r = stage_write_names(monitor->state->id, plan, monitor->profile, err);
    if (r == 0)
        r = network_start(sandbox->network, monitor->event, plan->resolv_source, plan->hosts_source,
                          &sandbox->reporter, err);
    if (r >= 0)
        r = finish_boot(sandbox, err);
    if (r == 0)
        r = cgroup_set_cpus(&monitor->state->cgroup, monitor->state->ledger->cpus, err);
    if (r == 0 && !sandbox->parked)
        r = record_start(monitor->state, plan, err);
    if (r == 0 && !sandbox->parked)
        r = start_clock(monitor, err);
    if (r == 0)
        r = runsc_start(&monitor->runsc, NULL, err);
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
    if (!sandbox->parked || sandbox->taken || !sandbox->network)
        return fail(err, -ESRCH, NOT_RUNNING);
    sandbox->taken = true;
    if (json_get_bool(request->message, "job"))
        tenant_watch_status(request->monitor, on_status_left);
    int r = start_clock(request->monitor, err);
    return r < 0 ? r : tenant_take(request, sandbox->network, err);
}

static int handle_answer(const struct request *request, UNUSED struct error *err)
{
    struct network *network = ((struct sandbox *)request->monitor)->network;
    if (network)
        network_answer(network, json_get_bool(request->message, "allow"));
    return 0;
}

static void sweep(struct monitor *monitor, const struct peer *peer)
{
    if (monitor->finished)
        return;
    int r = peer->exec ? sweep_exec(monitor, peer->member, peer->exec)
                       : sweep_member(monitor, peer->member);
    if (r < 0)
        monitor_stop(monitor, REASON_ERROR, "could not end one process alone, so ended them all");
}

static int handle_end_exec(const struct request *request, UNUSED struct error *err)
{
    if (request->peer->exec)
        sweep(request->monitor, request->peer);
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
    sweep(monitor, peer);
    if (peer->exec)
        record_lost_exec(monitor->state, peer->member, peer->exec);
}

static const struct request_handler handlers[] = {
    { "start", handle_start },
    { "take", handle_take },
    { "watch", tenant_watch },
    { "answer", handle_answer },
    { "attach", server_attach },
    { "detach", server_detach },
    { "end_exec", handle_end_exec },
    { "pod_notices", handle_pod_notices },
    { 0 },
};

static int enter_network(struct sandbox *sandbox, struct error *err)
{
    const struct plan *plan = sandbox->plan;
    CLOSED int given = -1;
    if (plan->network_path) {
        given = file_open(AT_FDCWD, plan->network_path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, 0);
        if (given < 0)
            return fail_code(err, given, "cannot open the network namespace %s",
                             plan->network_path);
    }
    return network_enter(sandbox->monitor.profile, given, plan->host_network, &sandbox->network,
                         err);
}

static int build_stage(struct sandbox *sandbox, struct bundle *bundle, struct error *err)
{
    const struct monitor *monitor = &sandbox->monitor;
    struct stage_sources sources;
    int r = stage_take_sources(monitor->state->arena, bundle, &sources, err);
    if (r < 0)
        return r;
    bundle_close(bundle);
    r = enter_network(sandbox, err);
    if (r >= 0)
        r = namespace_own_mounts(err);
    if (r >= 0)
        r = network_make_inner(sandbox->network, err);
    if (r >= 0)
        r = stage_create(&sandbox->plan->limits, monitor->profile->scratch_on_disk, r, err);
    if (r >= 0)
        r = stage_add_container(monitor->state->id, sandbox->plan, &sources, err);
    stage_sources_close(&sources);
    return r;
}

static int watch_memory(struct monitor *monitor, struct error *err)
{
    uint32_t events;
    int watch = cgroup_watch_memory(&monitor->state->cgroup, &events, err);
    if (watch < 0)
        return watch;
    int r = sd_event_add_io(monitor->event, NULL, watch, events, on_memory, monitor);
    return r < 0 ? fail_code(err, r, "cannot watch the sandbox's memory") : 0;
}

static int begin_boot(struct sandbox *sandbox, struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    const struct state *state = monitor->state;
    /* No workload runs before `start`, which puts the limit back. A tighter parent may refuse. */
    if (state->ledger->cpus < BOOT_CPUS && cgroup_set_cpus(&state->cgroup, BOOT_CPUS, err) < 0)
        err->text[0] = '\0';
    if (monitor->relay.terminal) {
        sandbox->console = socket_listen(AT_FDCWD, CONSOLE_SOCKET, SOCK_STREAM);
        if (sandbox->console < 0)
            return fail_code(err, sandbox->console, "cannot make a console socket");
    }
    return runsc_create(&monitor->runsc, stage_path(state->arena, state->id, ""),
                        monitor->relay.guest, monitor->relay.terminal ? CONSOLE_SOCKET : NULL,
                        &sandbox->boot, err);
}

/* A copy of the container's root, which the creator can lay over the engine's. */
static int copy_root(const struct state *state, struct fd_list *ret, struct error *err)
{
    CLOSED int root =
        file_open(AT_FDCWD, stage_path(state->arena, state->id, "rootfs"), O_PATH, 0, 0);
    int copy = root < 0 ? root : mount_copy(root);
    if (copy < 0)
        return fail_code(err, copy, "cannot copy the container's root");
    *ret = (struct fd_list){ { copy }, 1 };
    return 0;
}

static int set_up(struct sandbox *sandbox, const struct birth *birth, struct bundle *bundle,
                  struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    int r = birth_join(birth, monitor, bundle, err);
    if (r == 0)
        r = watch_memory(monitor, err);
    if (r == 0)
        r = build_stage(sandbox, bundle, err);
    if (r >= 0)
        r = server_listen(&sandbox->server, err);
    return r < 0 ? r : begin_boot(sandbox, err);
}

int monitor_sandbox(const struct birth *birth, struct bundle *bundle)
{
    static const struct monitor_kind kind = { monitor_signal_container, kill_sandbox, on_reaped };
    const struct state *state = birth->state;
    struct sandbox sandbox = {
        .monitor = birth_container_monitor(birth, &kind, &bundle->plan),
        .plan = &bundle->plan,
        .server = { &sandbox.monitor, handlers, on_lost },
        .parked = birth->parked,
        .boot = RUNSC_NO_TASK,
        .totals = json_new(state->arena, JSON_OBJECT),
    };
    struct monitor *monitor = &sandbox.monitor;
    struct error err;
    struct fd_list root = { 0 };

    int r = set_up(&sandbox, birth, bundle, &err);
    if (r == 0)
        r = copy_root(state, &root, &err);
    if (birth_complete(birth, monitor, r, &root, &err) < 0)
        return EXIT_FAILURE;
    fd_list_close(&root);
    monitor_announce_changes(monitor, sandbox.plan->changes);

    /* While runsc boots. A failure waits for `start`, like one of runsc's. */
    r = network_prepare(sandbox.network, &sandbox.boot_error);
    if (r < 0) {
        runsc_task_close(&sandbox.boot);
        sandbox.boot_result = r;
    }

    int status = monitor_run(monitor);
    json_add_string(sandbox.totals, "detail", monitor->why);
    record_stop(state, status, sandbox.totals);
    if (birth->parked)
        tenant_report_end(monitor, birth->creator);
    if (monitor->orphaned && monitor->bound)
        container_discard_own(state);
    return status;
}
