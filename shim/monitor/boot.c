/* From a new monitor to a sandbox that is CREATED, or with an agent, PARKED. runsc, the gateway
 * and the firewall get ready side by side, and requests wait until all have. */
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/units.h"
#include "hooks/mount.h"
#include "hooks/namespace.h"
#include "hooks/network/firewall.h"
#include "shim/monitor/sandbox.h"
#include "shim/monitor/terminal.h"
#include "shim/runsc/sidecars.h"
#include "shim/stage.h"

#define GATEWAY_TIMEOUT_USEC (60 * USEC_PER_SEC)
#define CONSOLE_SOCKET STAGE_DIRECTORY "/console"
/* The fewest that runsc shows a guest, so booting with this many does not change what it sees. */
#define BOOT_CPUS UINT64_C(2000000)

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

static int load_names(struct sandbox *sandbox, struct error *err)
{
    ARENA(arena);
    BUFFER(names);
    int r = sandbox->image ? file_read(AT_FDCWD, path_from(&arena, sandbox->image, SNAPSHOT_NAMES),
                                       SNAPSHOT_LIST_MAX, &names)
                           : 0;
    return r < 0 ? fail_code(err, r, "cannot read the names in %s", sandbox->image)
                 : network_set_names(sandbox->network, span_of(names.data, names.size), err);
}

static int build_stage(struct sandbox *sandbox, struct bundle *bundle, struct error *err)
{
    const struct monitor *monitor = &sandbox->monitor;
    struct stage_sources sources;
    int r = stage_take_sources(monitor->state->arena, bundle, &sources, err);
    if (r < 0)
        return r;
    const struct restoration *restoration = bundle->restoration;
    sandbox->image = restoration ? restoration->memory : NULL;
    sandbox->woken_from = restoration ? restoration->woken_from : NULL;
    sandbox->restores_at_start = sandbox->image && sandbox->woken_from;
    bool keeps = sandbox->plan->layer != NULL;
    r = keeps ? keep_open(monitor->profile, bundle, &sandbox->keep, err) : 0;
    bundle_close(bundle);
    if (r >= 0)
        r = enter_network(sandbox, err);
    if (r >= 0)
        network_find_peers(sandbox->network, monitor->state->id,
                           sandbox->plan->hosts_source ?: sandbox->plan->resolv_source);
    if (r >= 0)
        r = namespace_own_mounts(err);
    if (r >= 0)
        r = network_make_inner(sandbox->network, err);
    if (r >= 0)
        r = stage_create(&sandbox->plan->limits, monitor->profile->scratch_on_disk, r, err);
    if (r >= 0 && keeps)
        r = keep_load(&sandbox->keep, monitor->state, err);
    if (r >= 0 && restoration)
        r = snapshot_unpack(restoration, monitor->state->id, sandbox->plan, err);
    if (r >= 0 && monitor->uses_agent)
        r = load_names(sandbox, err);
    if (r >= 0)
        r = stage_add_container(monitor->state->id, sandbox->plan, &sources, err);
    if (r >= 0 && keeps)
        r = keep_begin(monitor->state->id, err);
    stage_sources_close(&sources);
    return r;
}

void boot_fail(struct sandbox *sandbox, int result, const struct error *err)
{
    const struct state *state = sandbox->monitor.state;
    if (sandbox->boot_result < 0 || sandbox->monitor.phase != PHASE_BOOTING)
        return;
    sandbox->boot_result = result;
    sandbox->boot_error = *err;
    const struct cgroup_usage usage = cgroup_read_usage(&state->cgroup);
    if (usage.refused_forks > 0)
        error_set(&sandbox->boot_error,
                  "gVisor cannot start within the host's limit on tasks (raise pids.max in the "
                  "cgroups above %s, such as kubelet's podPidsLimit or systemd's TasksMax)",
                  state->cgroup.path);
    if (result == -ENOMEM || usage.oom_kills > 0)
        error_set(&sandbox->boot_error, "gVisor cannot start within a memory limit of %s",
                  format_size(state->ledger->memory).text);
    requests_complete(&sandbox->monitor, 0, NULL);
}

int boot_check(const struct request *request, struct error *err)
{
    const struct sandbox *sandbox = sandbox_of(request->monitor);
    if (sandbox->boot_result < 0)
        *err = sandbox->boot_error;
    return sandbox->boot_result;
}

int boot_prepare_guest(struct sandbox *sandbox, struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    const struct plan *plan = sandbox->plan;
    int r = stage_write_names(monitor->state->id, plan, monitor->profile, err);
    /* A session that has put something else in the place of one wakes with that. */
    if (r >= 0 || sandbox->woken_from)
        r = network_start(sandbox->network, monitor->event, plan->hostname, plan->resolv_source,
                          plan->hosts_source, &sandbox->pick, err);
    if (r >= 0 && monitor->relay.terminal) {
        r = monitor->relay.ours[0] = terminal_take_from_runsc(sandbox->console, err);
        relay_resize(&monitor->relay);
    }
    return r < 0 ? r : cgroup_set_cpus(&monitor->state->cgroup, monitor->state->ledger->cpus, err);
}

static bool is_booting(const struct sandbox *sandbox)
{
    return sandbox->monitor.phase == PHASE_BOOTING && sandbox->boot_result >= 0 &&
           *sandbox->monitor.reason == REASON_NONE;
}

static void complete(struct monitor *monitor, enum phase phase)
{
    monitor_set_phase(monitor, phase);
    requests_complete(monitor, 0, NULL);
}

static void on_agent_started(struct monitor *monitor, const struct outcome *outcome)
{
    if (outcome->result < 0)
        boot_fail(sandbox_of(monitor), outcome->result, outcome->err);
    else if (is_booting(sandbox_of(monitor)))
        complete(monitor, PHASE_PARKED);
}

static void advance(struct sandbox *sandbox)
{
    struct monitor *monitor = &sandbox->monitor;
    struct runsc_task starter;
    struct error err;
    if (!is_booting(sandbox) || sandbox->gvisor <= 0 || sandbox->gateway_timeout ||
        !sandbox->linked)
        return;
    if (!monitor->uses_agent) {
        complete(monitor, PHASE_CREATED);
        return;
    }
    int r = boot_prepare_guest(sandbox, &err);
    if (r >= 0 && sandbox->restores_at_start) {
        complete(monitor, PHASE_PARKED);
        return;
    }
    if (r >= 0)
        r = sandbox->image ? runsc_restore(&monitor->runsc, sandbox->image, &starter, &err)
                           : runsc_start(&monitor->runsc, NULL, &starter, &err);
    if (r < 0)
        boot_fail(sandbox, r, &err);
    else
        task_watch(monitor, &starter, on_agent_started, TASK_BRIEF);
}

static int find_cause(void *runsc, struct error *err)
{
    return runsc_explain_boot(runsc, err);
}

static void on_cause_found(struct monitor *monitor, const struct outcome *outcome)
{
    boot_fail(sandbox_of(monitor), -EIO, outcome->err);
}

static void on_created(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    if (outcome->result < 0 && runsc_hides_boot_failure(outcome->err) && is_booting(sandbox) &&
        task_call(monitor, find_cause, &monitor->runsc, on_cause_found, outcome->err) >= 0)
        return;
    pid_t pid = outcome->result < 0 ? outcome->result : runsc_sandbox_pid(outcome->err);
    int r = pid < 0 ? pid : memory_follow_limit(sandbox, outcome->err);
    if (r < 0) {
        boot_fail(sandbox, r, outcome->err);
    } else if (sandbox->gvisor == 0) {
        sandbox->gvisor = pid;
        task_watch(monitor, &(struct runsc_task){ NULL, pid, -1, -1 }, sandbox_on_gvisor_end,
                   TASK_LONG);
        advance(sandbox);
    }
}

void boot_note_gateway(void *context, int result, const struct error *err)
{
    struct sandbox *sandbox = context;
    sandbox->gateway_timeout = sd_event_source_disable_unref(sandbox->gateway_timeout);
    if (result < 0)
        boot_fail(sandbox, result, err);
    else
        advance(sandbox);
}

static int on_gateway_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct error err;
    boot_fail(context, fail(&err, -ETIMEDOUT, "the gateway did not start in time"), &err);
    return 0;
}

static int load_firewall(void *monitor, struct error *err)
{
    return firewall_load(((const struct monitor *)monitor)->profile, false, err);
}

static void on_firewall_loaded(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    int r =
        outcome->result < 0 ? outcome->result : network_add_link(sandbox->network, outcome->err);
    sandbox->linked = r >= 0;
    if (r < 0)
        boot_fail(sandbox, r, outcome->err);
    else
        advance(sandbox);
}

void boot_await_firewall(struct sandbox *sandbox)
{
    task_await(&sandbox->monitor, on_firewall_loaded);
}

static int launch_runsc(struct sandbox *sandbox, struct error *err)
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
    monitor->runsc.through_gofer = sandbox->plan->through_gofer;
    monitor->runsc.setuid = monitor->profile->setuid;
    monitor->runsc.entered = &state->cgroup;
    CLEANUP(fd_list_close) struct fd_list channel = { { -1, -1, -1 }, 3 };
    struct runsc_task creator;
    int r = monitor->uses_agent ? parked_open_channel(sandbox, channel.fds, err) : 0;
    if (r >= 0)
        r = runsc_create(&monitor->runsc, stage_path(state->arena, state->id, ""),
                         monitor->uses_agent ? channel.fds : monitor->relay.guest,
                         monitor->relay.terminal ? CONSOLE_SOCKET : NULL, &creator, err);
    if (r >= 0)
        task_watch(monitor, &creator, on_created, TASK_BRIEF);
    return r;
}

/* A copy of the container's root, which the creator can lay over the engine's. */
static int copy_root(const struct state *state, struct fd_list *ret, struct error *err)
{
    CLOSED int root =
        file_open(AT_FDCWD, stage_path(state->arena, state->id, "rootfs"), O_PATH, 0, 0);
    int copy = root < 0 ? root : mount_copy_tree(root);
    if (copy < 0)
        return fail_code(err, copy, "cannot copy the container's root");
    *ret = (struct fd_list){ { copy }, 1 };
    return 0;
}

void boot_begin(struct sandbox *sandbox, const struct handshake *handshake, struct bundle *bundle)
{
    struct monitor *monitor = &sandbox->monitor;
    struct error err;
    struct fd_list root = { 0 };
    int r = handshake_join(handshake, monitor, bundle, &err);
    if (r >= 0)
        r = picking_begin(sandbox, &err);
    if (r >= 0)
        r = build_stage(sandbox, bundle, &err);
    if (r >= 0)
        r = limits_watch(monitor, &err);
    if (r >= 0)
        r = forks_watch(sandbox, &err);
    if (r >= 0)
        r = memory_watch(sandbox, &err);
    if (r >= 0)
        r = launch_runsc(sandbox, &err);
    if (r >= 0)
        r = copy_root(monitor->state, &root, &err);
    if (r >= 0 && sandbox->plan->layer)
        r = root.fds[root.count++] = keep_copy_changes(monitor->state->id, &err);
    handshake_complete(monitor, sandbox->plan, SMALLER(r, 0), &root, &err);
}

void boot_continue(struct sandbox *sandbox)
{
    struct monitor *monitor = &sandbox->monitor;
    struct error err;
    requests_hold(monitor);
    int r = network_prepare(sandbox->network, monitor->event, &sandbox->reporter, &err);
    /* In a child, since runsc goes no further until our loop has taken its trace. */
    if (r >= 0)
        r = task_call(monitor, load_firewall, monitor, on_firewall_loaded, &err);
    if (r >= 0 && monitor->uses_agent)
        r = parked_spawn_channel(sandbox, &err);
    if (r >= 0 && sd_event_add_time(monitor->event, &sandbox->gateway_timeout, CLOCK_BOOTTIME,
                                    clock_boot_usec() + GATEWAY_TIMEOUT_USEC, 0, on_gateway_timeout,
                                    sandbox) < 0)
        r = fail(&err, -EIO, "cannot watch the gateway");
    if (r < 0)
        boot_fail(sandbox, r, &err);
}
