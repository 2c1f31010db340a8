#include "shim/container/legacy.h"

#include <sys/file.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "shim/container/container.h"
#include "shim/control.h"
#include "shim/monitor/monitor.h"
#include "shim/stage.h"

#define POLL_USEC (20 * USEC_PER_MS)

bool legacy_has_monitor(const struct state *state)
{
    return state->ledger->protocol == 0;
}

int legacy_set_paused(const struct state *state, bool paused, struct error *err)
{
    /* runsc counts pauses, so two at once would need two resumes. */
    CLOSED int turn = file_open(state->directory, ".", O_RDONLY | O_DIRECTORY, 0, 0);
    if (turn < 0 || flock(turn, LOCK_EX) < 0)
        return fail(err, -ESRCH, NOT_RUNNING);
    struct runsc runsc;
    int r = container_reach_runsc(state, &runsc, err);
    if (r < 0)
        return r;
    CLOSED int monitor = runsc.monitor;
    uint32_t before = paused ? STATUS_RUNNING : STATUS_PAUSED;
    if (state->ledger->status != before)
        return fail(err, -EALREADY, "container %s is %s", state->id,
                    paused ? "paused already" : "not paused");

    CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
    r = runsc_set_paused(&runsc, paused, &task, err);
    if (r >= 0)
        r = runsc_await(&task, err);
    if (r < 0)
        return r;
    atomic_compare_exchange_strong(&state->ledger->status, &before,
                                   paused ? STATUS_PAUSED : STATUS_RUNNING);
    r = paused ? 0 : control_call(state, control_request(state->arena, "resumed"), NULL, err);
    return r == -ESRCH ? 0 : r;
}

int legacy_update(const struct state *state, const struct update_plan *plan, struct error *err)
{
    struct cgroup_limits limits =
        container_cgroup_limits(&plan->limits, plan->cpu_shares, plan->cpuset_cpus);
    int r = cgroup_update(&state->cgroup, &limits, err);
    if (r < 0)
        return r;
    state->ledger->cpus = plan->limits.cpus;
    state->ledger->memory = plan->limits.memory;
    state->ledger->processes = plan->limits.processes;
    return 0;
}

const char *legacy_pid_file(const struct monitor *exec)
{
    return arena_printf(exec->state->arena, STAGE_DIRECTORY "/execs/%s", exec->exec);
}

static const char *reach_pid_file(struct arena *arena, const struct monitor *exec)
{
    return stage_path_through(arena, exec->sandbox->ledger->monitor, legacy_pid_file(exec));
}

static void read_pid(struct monitor *monitor)
{
    ARENA(arena);
    BUFFER(text);
    uint64_t pid;
    if (monitor->exec && monitor->guest_pid == 0 &&
        file_read(AT_FDCWD, reach_pid_file(&arena, monitor), 32, &text) >= 0 &&
        parse_uint(buffer_text(&text), &pid) && pid <= INT32_MAX)
        monitor_note_guest_pid(monitor, (pid_t)pid);
}

static int on_poll(sd_event_source *source, UNUSED uint64_t now, void *context)
{
    read_pid(context);
    monitor_release_signals(context);
    sd_event_source_set_time_relative(source, POLL_USEC);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

int legacy_watch(struct monitor *monitor)
{
    return monitor_at(monitor, 0, on_poll);
}

void legacy_note_exec_end(struct monitor *exec, bool to_be_ended)
{
    ARENA(arena);
    read_pid(exec);
    if (!to_be_ended)
        unlink(reach_pid_file(&arena, exec));
}
