#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/engine.h"
#include "hooks/mount.h"
#include "shim/container/child.h"
#include "shim/container/pod.h"
#include "shim/control.h"
#include "shim/keep.h"
#include "shim/roots.h"
#include "shim/runsc/spec.h"

/* For a member's monitor alone. What it runs of gVisor's goes into the pod's cgroup. */
#define ASIDE_MEMORY (128 * MIB)
#define ASIDE_TASKS 64

struct cgroup_limits container_cgroup_limits(const struct limits *limits, uint64_t shares,
                                             const char *cpuset)
{
    /* A guest process costs about two host tasks, and reaching this limit kills the sandbox. So it
     * is only a backstop for RLIMIT_NPROC, which makes fork fail cleanly. */
    return (struct cgroup_limits){
        .cpus = limits->cpus,
        .memory = limits->memory,
        .tasks = limits->processes * 4 + 512,
        .shares = shares,
        .cpuset = cpuset,
    };
}

static int choose_cgroup(const struct invocation *call, const struct creation *creation,
                         struct cgroup *ret, struct error *err)
{
    const char *given = creation->bundle->plan.cgroups_path;
    if (given)
        return cgroup_name(call->arena, given, call->systemd_cgroup, ret, err);
    /* Under systemd the hierarchy is systemd's to arrange. */
    bool systemd = call->systemd_cgroup || sd_booted() > 0;
    const char *name = arena_printf(call->arena, "%s%08x%08x", systemd ? ":runmoat:" : "/runmoat-",
                                    arc4random(), arc4random());
    return cgroup_name(call->arena, name, systemd, ret, err);
}

static int place_member(const struct invocation *call, const struct creation *creation,
                        const struct state *pod, struct state *state, struct error *err)
{
    struct cgroup own;
    state->runsc = pod->runsc;
    state->runsc.member = creation->id;
    state->cgroup = pod->cgroup;
    if (pod_claim_figures(pod, creation->id))
        return 0;
    int r = choose_cgroup(call, creation, &own, err);
    state->stands_aside = r >= 0 && !path_within(own.path, pod->cgroup.path);
    if (state->stands_aside)
        state->cgroup = own;
    return r;
}

/* Finds its runsc and its cgroup. */
static int place(const struct invocation *call, const struct creation *creation,
                 const struct state *pod, struct state *state, struct error *err)
{
    if (pod)
        return place_member(call, creation, pod, state, err);
    int r = runsc_find(call->arena, call->runsc, &state->runsc, err);
    if (r >= 0)
        r = runsc_check_plan(state->runsc.release, &creation->bundle->plan, err);
    state->runsc.shared_mounts = !creation->exclusive_files;
    state->runsc.shared_root = !creation->exclusive_files && creation->bundle->plan.writable_root;
    return r < 0 ? r : choose_cgroup(call, creation, &state->cgroup, err);
}

static int make_state(const struct invocation *call, const struct creation *creation,
                      const struct state *pod, struct state *state, struct error *err)
{
    const struct plan *plan = &creation->bundle->plan;
    *state = (struct state){
        .arena = call->arena,
        .root = call->root,
        .id = creation->id,
        .directory = -1,
        .bundle = creation->bundle->path,
        .rootfs = plan->rootfs,
        .created = arena_strdup(call->arena, format_timestamp(clock_wall_usec()).text),
        .audit_log = call->audit_log,
        .profile_name = creation->profile->name,
        .profile = creation->profile->resolved,
        .class_profile = plan->role == ROLE_POD && !text_is(call->profile, creation->profile->name)
                             ? call->profile
                             : NULL,
        .role = plan->role,
        .pod_id = plan->pod_id,
        .pod_uid = plan->pod_uid,
        .name = plan->name,
        .pod = pod && pod->pod.space ? pod->pod : plan->pod,
        .stdio_at_start = pod && call->runsc_shim && !plan->terminal,
        .exec_context = plan->exec_context,
        .process = json_get(plan->spec, "process"),
    };
    int r = place(call, creation, pod, state, err);
    if (r >= 0)
        r = state_create(state, err);
    if (r >= 0)
        roots_remember(call->root);
    return r;
}

static int make_cgroup(const struct state *state, const struct creation *creation, pid_t monitor,
                       struct error *err)
{
    const struct plan *plan = &creation->bundle->plan;
    struct cgroup_limits limits =
        container_cgroup_limits(&plan->limits, plan->cpu_shares, plan->cpuset_cpus);
    if (creation->profile->kill_largest_process)
        limits.headroom = cgroup_headroom(limits.memory);
    if (state->stands_aside)
        limits = (struct cgroup_limits){ limits.cpus, ASIDE_MEMORY, .tasks = ASIDE_TASKS };
    state->ledger->owns_cgroup = true; /* first, in case we are killed halfway */
    int r = cgroup_create(&state->cgroup, &limits, monitor, err);
    state->ledger->owns_cgroup = r != -EBUSY;
    return r;
}

/* `docker cp` works on the engine's rootfs, so that is where the workload's files must show. runsc
 * has a private copy of the mount, which nothing that the engine mounts here can reach. */
static int show_root_to_engine(const struct state *state, const struct bundle *bundle, int root,
                               struct error *err)
{
    if (bundle->plan.engine != ENGINE_DOCKER && bundle->plan.engine != ENGINE_PODMAN)
        return 0;
    state->ledger->engine_mount = mount_identity(root, "");
    int r = mount_cover(root, bundle->rootfs);
    return r < 0 ? fail_code(err, r, "cannot mount scratch on %s", state->rootfs) : 0;
}

static int shake_hands(const struct creation *creation, const struct state *state,
                       const struct child *child, struct error *err)
{
    const struct plan *plan = &creation->bundle->plan;
    const struct engine_hook *hook = plan->role == ROLE_MEMBER ? NULL : plan->network_hook;
    CLEANUP(fd_list_close) struct fd_list root = { 0 };
    state->ledger->monitor = child->pid;

    bool in_pods_cgroup = plan->role == ROLE_MEMBER && !state->stands_aside;
    int r = in_pods_cgroup ? 0 : make_cgroup(state, creation, child->pid, err);
    if (r < 0)
        return r;
    child_proceed(child);
    r = control_await(child->link, &root, err);
    if (r == 0 && plan->layer)
        r = keep_cover_layer(state, creation->profile, creation->bundle, root.fds[1], err);
    if (r == 0 && root.count > 0)
        r = show_root_to_engine(state, creation->bundle, root.fds[0], err);
    if (r == 0 && hook)
        r = engine_run_hook(hook->path, hook->args, hook->env, state_to_oci(state, STATUS_CREATING),
                            err);
    if (r == 0)
        r = child_write_pid(creation->pid_file, child->pid, err);
    if (r < 0)
        return r;
    child_proceed(child);
    return 0;
}

static int start_monitor(const struct creation *creation, const struct state *state,
                         const struct state *pod, struct child *child, struct error *err)
{
    static const struct streams none = { .stdio = { -1, -1, -1 } };
    struct handshake handshake = { state, pod ? pod : state, creation->profile,
                                   .bound = creation->bound, .uses_agent = creation->uses_agent };
    runsc_complete_spec(&creation->bundle->plan, state->cgroup.path);

    pid_t pid = child_fork(&handshake, state->stdio_at_start ? &none : &creation->streams, !pod,
                           child, err);
    if (pid == 0 && pod)
        monitor_member(&handshake, creation->bundle);
    if (pid == 0)
        monitor_sandbox(&handshake, creation->bundle);
    return pid < 0 ? pid : shake_hands(creation, state, child, err);
}

int container_create(const struct invocation *call, const struct creation *creation,
                     struct state *ret_state, struct child *ret_child, struct error *err)
{
    const struct plan *plan = &creation->bundle->plan;
    if (geteuid() != 0)
        return fail(err, -EPERM, "creating a sandbox needs root");

    STATE(pod);
    STATE(state);
    bool member = plan->role == ROLE_MEMBER;
    int r = member ? pod_open(call, plan, &pod, err) : 0;
    if (r == 0)
        r = keep_find_layer(call->arena, creation->id, creation->profile, creation->bundle, err);
    if (r == 0)
        r = make_state(call, creation, member ? &pod : NULL, &state, err);
    if (r < 0)
        return r;

    struct child child = NO_CHILD;
    r = start_monitor(creation, &state, member ? &pod : NULL, &child, err);
    if (r < 0) {
        child_abort(&child);
        container_abandon(&state, err);
        return r;
    }
    *ret_state = state;
    *ret_child = child;
    state = NO_STATE;
    return 0;
}
