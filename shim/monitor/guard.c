#include "shim/monitor/guard.h"

#include <signal.h>
#include <unistd.h>

#include "base/units.h"

enum {
    BACKSTOP_SECONDS = 2
};

static struct ledger *backstop_ledger;
static volatile sig_atomic_t backstop_fired;

/* The clock holds even if the loop is stuck, in a write to a hung disk for example. */
static void on_backstop(UNUSED int number)
{
    uint32_t none = REASON_NONE;
    atomic_compare_exchange_strong(&backstop_ledger->reason, &none, REASON_TIMEOUT);
    backstop_fired = true;
    kill(-1, SIGKILL);
}

bool guard_killed_everything(void)
{
    return backstop_fired;
}

static int on_deadline(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    monitor_stop(context, REASON_TIMEOUT, NULL);
    return 0;
}

int guard_time(struct monitor *monitor, struct error *err)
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

int guard_memory(struct monitor *monitor, struct error *err)
{
    uint32_t events;
    int watch = cgroup_watch_memory(&monitor->state->cgroup, &events, err);
    if (watch < 0)
        return watch;
    int r = sd_event_add_io(monitor->event, NULL, watch, events, on_memory, monitor);
    return r < 0 ? fail_code(err, r, "cannot watch the sandbox's memory") : 0;
}
