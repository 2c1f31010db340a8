#include "shim/monitor/boot.h"

#include <sys/socket.h>

#include "base/fd.h"
#include "base/file.h"
#include "hooks/mount.h"
#include "hooks/namespace.h"
#include "shim/monitor/limits.h"
#include "shim/monitor/terminal.h"
#include "shim/stage.h"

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
    monitor->runsc.entered = &state->cgroup;
    return runsc_create(&monitor->runsc, stage_path(state->arena, state->id, ""),
                        monitor->relay.guest, monitor->relay.terminal ? CONSOLE_SOCKET : NULL,
                        &sandbox->boot, err);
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

static int set_up(struct sandbox *sandbox, const struct handshake *handshake, struct bundle *bundle,
                  struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    int r = handshake_join(handshake, monitor, bundle, err);
    if (r == 0)
        r = limits_watch_memory(monitor, err);
    if (r == 0)
        r = build_stage(sandbox, bundle, err);
    if (r >= 0)
        r = server_listen(&sandbox->server, err);
    return r < 0 ? r : launch_runsc(sandbox, err);
}

void boot_begin(struct sandbox *sandbox, const struct handshake *handshake, struct bundle *bundle)
{
    struct error err;
    struct fd_list root = { 0 };
    int r = set_up(sandbox, handshake, bundle, &err);
    if (r == 0)
        r = copy_root(handshake->state, &root, &err);
    handshake_complete(handshake, &sandbox->monitor, sandbox->plan, r, &root, &err);
}

void boot_prepare_network(struct sandbox *sandbox)
{
    int r = network_prepare(sandbox->network, &sandbox->boot_error);
    if (r < 0) {
        runsc_task_close(&sandbox->boot);
        sandbox->boot_result = r;
    }
}

void boot_note(struct sandbox *sandbox, int result)
{
    runsc_task_close(&sandbox->boot);
    pid_t pid = result < 0 ? result : runsc_sandbox_pid(&sandbox->boot_error);
    sandbox->boot_result = SMALLER(pid, 0);
    if (pid > 0 && sandbox->pid == 0)
        sandbox->pid = pid;
}

int boot_await(struct sandbox *sandbox, struct error *err)
{
    struct relay *relay = &sandbox->monitor.relay;
    if (sandbox->boot.pid > 0)
        boot_note(sandbox, runsc_await(&sandbox->boot, &sandbox->boot_error));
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
