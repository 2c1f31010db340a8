#include "shim/monitor/limits.h"

#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "base/units.h"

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

static int start_backstop(struct ledger *ledger)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    int code = pthread_attr_setsigmask_np(&attributes, &all)
                   ?: pthread_attr_setstacksize(&attributes, BACKSTOP_STACK_SIZE)
                   ?: pthread_create(&thread, &attributes, backstop, ledger);
    pthread_attr_destroy(&attributes);
    return -code;
}

bool limits_killed_everything(void)
{
    return backstop_fired;
}

int limits_start_clock(struct monitor *monitor, struct error *err)
{
    struct ledger *ledger = monitor->state->ledger;
    int r = monitor_set_deadline(monitor, ledger->started + ledger->time, err);
    if (r < 0)
        return r;
    r = start_backstop(ledger);
    return r < 0 ? fail_code(err, r, "cannot start the clock") : 0;
}

static int on_memory(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct monitor *monitor = context;
    if (cgroup_memory_ran_out(&monitor->state->cgroup, fd))
        monitor_stop(monitor, REASON_OOM, NULL);
    return 0;
}

int limits_watch_memory(struct monitor *monitor, struct error *err)
{
    uint32_t events;
    int watch = cgroup_watch_memory(&monitor->state->cgroup, &events, err);
    if (watch < 0)
        return watch;
    int r = sd_event_add_io(monitor->event, NULL, watch, events, on_memory, monitor);
    return r < 0 ? fail_code(err, r, "cannot watch the sandbox's memory") : 0;
}
