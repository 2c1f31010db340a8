/* The limits that end a whole sandbox. Only its first container's monitor sets these. */
#include <signal.h>
#include <time.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/units.h"
#include "hooks/reserve.h"
#include "shim/container/container.h"
#include "shim/monitor/sandbox.h"

#define BACKSTOP_USEC (2 * USEC_PER_SEC)
#define BACKSTOP_STACK_SIZE (256 * KIB)

static atomic_bool backstop_fired;

/* The clock holds even if the loop is stuck: on a hung disk, or on a pipe whose reader holds its
 * lock. No signal ends such a sleep, so this is a thread. It takes no lock, so forking is safe. */
static void *backstop(void *context)
{
    struct ledger *ledger = context;
    uint64_t time = ledger->started + ledger->time + BACKSTOP_USEC;
    const struct timespec until = { (time_t)(time / USEC_PER_SEC),
                                    (long)(time % USEC_PER_SEC) * 1000 };
    while (clock_nanosleep(CLOCK_BOOTTIME, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
    uint32_t none = REASON_NONE;
    atomic_compare_exchange_strong(&ledger->reason, &none, REASON_TIMEOUT);
    backstop_fired = true;
    kill(-1, SIGKILL);
    return NULL;
}

bool limits_killed_everything(void)
{
    return backstop_fired;
}

static int on_refill(sd_event_source *source, UNUSED uint64_t due, void *context)
{
    const struct monitor *monitor = context;
    struct ledger *ledger = monitor->state->ledger;
    ledger->container_output_forgiven = ledger->container_output.kept;
    ledger->exec_output_forgiven = ledger->exec_output.kept;
    sd_event_source_set_time_relative(source, monitor->profile->limits.refill);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

int limits_start_clock(struct monitor *monitor, struct error *err)
{
    struct ledger *ledger = monitor->state->ledger;
    int r = monitor_set_deadline(monitor, ledger->started + ledger->time, err);
    if (r < 0)
        return r;
    uint64_t refill = monitor->profile->limits.refill;
    if (refill > 0 && (r = monitor_at(monitor, clock_boot_usec() + refill, on_refill)) < 0)
        return fail_code(err, r, "cannot set the timer for limits.refill");
    memory_look(sandbox_of(monitor));
    r = process_start_thread(backstop, ledger, BACKSTOP_STACK_SIZE);
    return r < 0 ? fail_code(err, r, "cannot start the clock") : 0;
}

static int on_memory(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct monitor *monitor = context;
    struct error err = { "" };
    if (!cgroup_memory_ran_out(&monitor->state->cgroup, fd))
        return 0;
    if (monitor->phase == PHASE_BOOTING)
        boot_fail(sandbox_of(monitor), -ENOMEM, &err);
    else
        monitor_stop(monitor, REASON_OOM, NULL);
    return 0;
}

static int on_scratch_failed(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                             void *context)
{
    attached_tell_all(context, "notice", RESERVE_FAILURE);
    monitor_stop(context, REASON_ERROR, RESERVE_FAILURE);
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

int limits_watch(struct monitor *monitor, struct error *err)
{
    uint32_t events;
    int watch = cgroup_watch_memory(&monitor->state->cgroup, &events, err);
    if (watch < 0)
        return watch;
    int r = sd_event_add_io(monitor->event, NULL, watch, events, on_memory, monitor);
    if (r >= 0 && reserve_failure_event() >= 0)
        r = sd_event_add_io(monitor->event, NULL, reserve_failure_event(), EPOLLIN,
                            on_scratch_failed, monitor);
    return r < 0 ? fail_code(err, r, "cannot watch the sandbox's memory and scratch") : 0;
}

static int write_update(void *context, struct error *err)
{
    const struct sandbox *sandbox = context;
    const struct update_plan *plan = &sandbox->updated;
    struct cgroup_limits limits =
        container_cgroup_limits(&plan->limits, plan->cpu_shares, plan->cpuset_cpus);
    if (sandbox->memory)
        limits.headroom = cgroup_headroom(limits.memory);
    return cgroup_update(&sandbox->monitor.state->cgroup, &limits, err);
}

static void on_updated(struct monitor *monitor, const struct outcome *outcome)
{
    const struct limits *limits = &sandbox_of(monitor)->updated.limits;
    struct ledger *ledger = monitor->state->ledger;
    int r = outcome->result;
    if (r >= 0) {
        ledger->cpus = limits->cpus;
        ledger->memory = limits->memory;
        ledger->processes = limits->processes;
        r = memory_follow_limit(sandbox_of(monitor), outcome->err);
    }
    requests_complete(monitor, r, outcome->err);
}

int limits_update(const struct request *request, struct error *err)
{
    struct sandbox *sandbox = sandbox_of(request->monitor);
    const struct ledger *ledger = sandbox->monitor.state->ledger;
    sandbox->updated = (struct update_plan){
        .limits.cpus = json_get_uint(request->message, "cpus", ledger->cpus),
        .limits.memory = json_get_uint(request->message, "memory", ledger->memory),
        .limits.processes = json_get_uint(request->message, "processes", ledger->processes),
        .cpu_shares = json_get_uint(request->message, "shares", 0),
        .cpuset_cpus = json_get_string(request->message, "cpuset"),
    };
    int r = task_call(request->monitor, write_update, sandbox, on_updated, err);
    sandbox->updated.cpuset_cpus = NULL; /* it was the request's */
    return r < 0 ? r : ANSWER_LATER;
}
