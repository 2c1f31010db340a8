#include "shim/monitor/verdict.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/reserve.h"
#include "shim/record.h"

/* How long the death of a killed process may take to end the command that it belonged to. */
#define OOM_WINDOW_USEC (5 * USEC_PER_SEC)

static void record_limit(const struct monitor *monitor, const char *limit, const char *value)
{
    ARENA(arena);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "limit", limit);
    json_add_string(fields, "value", value);
    json_add_string(fields, "exec", monitor->exec);
    record_event(monitor->state, "limit", fields);
}

void verdict_output_cut(struct monitor *monitor)
{
    const struct relay *relay = &monitor->relay;
    bool total = monitor->exec && relay->own->kept < relay->own_limit;
    bool own = relay->own->kept >= relay->own_limit;
    const char *key = total ? "output_total" : "output";
    struct formatted size = format_size(own ? relay->own_limit : relay->shared_limit);
    ARENA(arena);
    const char *fate = "the rest is dropped";
    if (monitor->profile->end_on_output_limit)
        fate = "ending it";
    else if (relay->resumes)
        fate = arena_printf(&arena, "output is dropped until the limit refills, within %s",
                            format_duration(monitor->profile->limits.refill).text);
    monitor_notice(monitor, "output limit of %s reached%s; %s (an operator can raise limits.%s)",
                   size.text, total ? " by this sandbox's execs together" : "", fate, key);
    record_limit(monitor, key, size.text);
}

const char *verdict_remedy(struct arena *arena, const struct monitor *monitor, const char *key)
{
    const struct ledger *now = monitor->sandbox->ledger;
    const struct limits *most = &monitor->profile->limits;
    if (text_is(key, "memory") && now->memory < most->memory)
        return arena_printf(arena,
                            "the caller set it, with -m or a pod's limits; the profile allows %s",
                            format_size(most->memory).text);
    if (text_is(key, "processes") && now->processes < most->processes)
        return arena_printf(arena, "the caller set it, with --pids-limit; the profile allows %s",
                            format_count(most->processes).text);
    return arena_printf(arena, "an operator can raise limits.%s", key);
}

void verdict_hear_of_limit(struct monitor *monitor, const struct json *message)
{
    const char *killed = json_get_string(message, "killed");
    const char *forks = json_get_string(message, "forks");
    uint64_t own = (uint64_t)monitor->guest_pid;
    if (killed && (!monitor->exec || json_get_uint(message, "session", 0) == own ||
                   json_get_uint(message, "oldest_session", 0) == own)) {
        monitor_notice(monitor, "%s", killed);
        monitor->oom_until = clock_boot_usec() + OOM_WINDOW_USEC;
    }
    if (forks && !monitor->told_of_forks) {
        monitor_notice(monitor, "%s", forks);
        monitor->told_of_forks = true;
    }
}

static void explain(struct monitor *monitor, const char *text)
{
    monitor->explanation = text;
    monitor_notice(monitor, "%s", text);
}

/* Its notice and its audit event went out with the kill. */
static bool died_as_largest(struct monitor *monitor, int status)
{
    uint32_t none = REASON_NONE;
    if (status != EXIT_KILLED || clock_boot_usec() > monitor->oom_until ||
        !atomic_compare_exchange_strong(monitor->reason, &none, REASON_OOM))
        return false;
    struct arena *arena = monitor->state->arena;
    monitor->explanation =
        arena_printf(arena, "out of memory: limit of %s reached; killed its largest process (%s)",
                     format_size(monitor->sandbox->ledger->memory).text,
                     verdict_remedy(arena, monitor, "memory"));
    if (!monitor->exec && !monitor->uses_agent)
        cgroup_provoke_oom(&monitor->sandbox->cgroup);
    return true;
}

/* Whether the sandbox as a whole has ended for a cause that is not this workload's own. */
static enum reason sandbox_fate(const struct monitor *monitor, int status)
{
    enum reason reason = monitor->sandbox->ledger->reason;
    if (status == 0)
        return REASON_EXITED;
    if (reason != REASON_NONE)
        return reason == REASON_EXITED || reason == REASON_OUTPUT_LIMIT ? REASON_KILLED : reason;
    /* The kernel acts before the sandbox's monitor hears of it. */
    struct cgroup_usage usage = cgroup_read_usage(&monitor->sandbox->cgroup);
    if (usage.oom_kills > 0)
        return REASON_OOM;
    return usage.refused_forks > 0 ? REASON_PROCESS_LIMIT : REASON_EXITED;
}

static void report_limit(struct monitor *monitor, const char *what, const char *key,
                         const char *value, bool record)
{
    struct arena *arena = monitor->state->arena;
    explain(monitor, arena_printf(arena, "%s of %s reached; ended it (%s)", what, value,
                                  verdict_remedy(arena, monitor, key)));
    if (record)
        record_limit(monitor, key, value);
}

int verdict_reach(struct monitor *monitor, int status)
{
    ARENA(arena);
    uint32_t none = REASON_NONE;
    if (*monitor->reason == REASON_NONE && reserve_disk_failed()) {
        *monitor->reason = REASON_ERROR;
        monitor->why = RESERVE_FAILURE;
    }
    if (died_as_largest(monitor, status))
        return status;
    bool own_cause = *monitor->reason != REASON_NONE;
    if (!own_cause)
        atomic_compare_exchange_strong(monitor->reason, &none, sandbox_fate(monitor, status));

    /* A limit of the whole sandbox goes on record once, from its own monitor. */
    bool record = own_cause || monitor->kind->role == MONITOR_OF_SANDBOX;
    const struct ledger *limits = monitor->sandbox->ledger;
    switch ((enum reason) * monitor->reason) {
    case REASON_TIMEOUT:
        if (monitor->why) {
            monitor_notice(monitor, "%s", monitor->why);
            record_limit(monitor, "execs", format_count(monitor->profile->limits.execs).text);
            return EXIT_TIMEOUT;
        }
        report_limit(
            monitor, "time limit", "time",
            format_duration(own_cause && monitor->exec ? monitor->time_limit : limits->time).text,
            record);
        return EXIT_TIMEOUT;
    case REASON_OOM:
        report_limit(monitor, "out of memory: limit", "memory", format_size(limits->memory).text,
                     record);
        return EXIT_KILLED;
    case REASON_PROCESS_LIMIT:
        report_limit(monitor, "process limit", "processes",
                     arena_printf(&arena, "%" PRIu64, (uint64_t)limits->processes), record);
        return EXIT_KILLED;
    case REASON_OUTPUT_LIMIT:
        monitor->explanation =
            "output limit reached; ended it (an operator can raise limits.output)";
        return EXIT_CUT;
    case REASON_ERROR:
        explain(monitor, monitor->why ? monitor->why : "the sandbox failed");
        return EXIT_RUNMOAT_FAILED;
    case REASON_DENIED:
        if (monitor->why)
            monitor_notice(monitor, "%s", monitor->why);
        monitor->explanation = "the profile ended the sandbox for what it tried to reach (see "
                               "runmoat audit --denied)";
        return EXIT_KILLED;
    case REASON_KILLED:
        if (!own_cause)
            monitor->explanation = "the sandbox ended around it";
        return EXIT_KILLED;
    default:
        return status;
    }
}
