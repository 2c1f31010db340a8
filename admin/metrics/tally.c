#include "admin/metrics/tally.h"

#include "base/text.h"
#include "base/units.h"
#include "shim/record.h"

/* For a start that names no time limit. */
#define LONGEST_LIFE (USEC_PER_SEC * 86400 * 3650)

enum {
    RUNNING,
    STARTED,
    ENDED,
    LIFETIME,
    CPU,
    REFUSED,
    LIMITS,
    CALLS,
    SESSION_CALLS,
    RUNNING_CALLS,
    SLEEPS,
    SLEEPS_FAILED,
    WAKES,
    FORKS,
    SESSIONS_ENDED,
    LOOKUPS,
    CONNECTIONS,
    METADATA,
    NETWORK_BYTES,
    GATEWAYS_LOST,
    BROKER_CALLS,
    PACKAGE_MISSES,
    OUTPUT_BYTES,
    RESULT_BYTES,
    UNRECORDED,
    LAST_RUN,
    FAMILY_COUNT
};

/* Stored counts depend on a histogram's bounds: to change them, give it a new name. */
/* clang-format off */
static const struct family families[FAMILY_COUNT + 1] = {
    [RUNNING] = { "runmoat_sandboxes_running", GAUGE, "Sandboxes running now.", { "profile" } },
    [STARTED] = { "runmoat_sandboxes_started_total", COUNTER, "Sandboxes started.", { "profile" } },
    [ENDED] = { "runmoat_sandboxes_ended_total", COUNTER, "Sandboxes ended, by reason.",
                { "profile", "reason" } },
    [LIFETIME] = { "runmoat_sandbox_lifetime_seconds", HISTOGRAM, "How long ended sandboxes ran.",
                   { "profile" }, true, { 1, 5, 15, 60, 300, 900, 3600, 14400, 86400 } },
    [CPU] = { "runmoat_cpu_seconds_total", COUNTER, "CPU time of ended sandboxes.", { "profile" },
              true },
    [REFUSED] = { "runmoat_refusals_total", COUNTER, "Containers and calls that did not start." },
    [LIMITS] = { "runmoat_limits_reached_total", COUNTER, "Limits that were reached.", { "limit" } },
    [CALLS] = { "runmoat_calls_total", COUNTER, "Execs and session calls." },
    [SESSION_CALLS] = { "runmoat_session_calls", HISTOGRAM,
                        "Calls in each ended sandbox that had any.", { "profile" }, false,
                        { 1, 3, 10, 30, 100, 300, 1000, 3000, 10000 } },
    [RUNNING_CALLS] = { "runmoat_running_session_calls", GAUGE,
                          "Calls so far in each running sandbox that has had any.",
                          { "profile", "id" } },
    [SLEEPS] = { "runmoat_session_sleeps_total", COUNTER, "Sessions that went to disk, by cause.",
                 { "cause" } },
    [SLEEPS_FAILED] = { "runmoat_session_sleep_failures_total", COUNTER,
                        "Sessions that could not go to disk, by the cause of the attempt.",
                        { "cause" } },
    [WAKES] = { "runmoat_session_wakes_total", COUNTER,
                "Sessions that woke, by what became of their memory.", { "profile", "memory" } },
    [FORKS] = { "runmoat_session_forks_total", COUNTER, "Copies made of sessions.", { "profile" } },
    [SESSIONS_ENDED] = { "runmoat_sessions_ended_total", COUNTER,
                         "Sessions that ended for good, awake or asleep, by reason.", { "reason" } },
    [LOOKUPS] = { "runmoat_lookups_total", COUNTER, "DNS lookups, by verdict.", { "verdict" } },
    [CONNECTIONS] = { "runmoat_connections_total", COUNTER, "Connections, by verdict.",
                      { "verdict" } },
    [METADATA] = { "runmoat_metadata_attempts_total", COUNTER,
                   "Attempts on a cloud's metadata service." },
    [NETWORK_BYTES] = { "runmoat_network_bytes_total", COUNTER, "Traffic of ended sandboxes.",
                        { "profile", "direction" } },
    [GATEWAYS_LOST] = { "runmoat_gateways_lost_total", COUNTER,
                        "Gateways that died before their sandbox." },
    [BROKER_CALLS] = { "runmoat_broker_calls_total", COUNTER, "Calls to brokers, by verdict.",
                       { "broker", "verdict" } },
    [PACKAGE_MISSES] = { "runmoat_package_misses_total", COUNTER,
                         "Requests for a package that no gate lists." },
    [OUTPUT_BYTES] = { "runmoat_output_bytes_total", COUNTER,
                       "Output of ended sandboxes and their calls.", { "profile", "fate" } },
    [RESULT_BYTES] = { "runmoat_result_bytes_total", COUNTER,
                       "Files copied out of jobs and sessions." },
    [UNRECORDED] = { "runmoat_audit_gaps_total", COUNTER,
                     "Events that these metrics could not count, by cause.", { "cause" } },
    [LAST_RUN] = { "runmoat_metrics_timestamp_seconds", GAUGE, "When these metrics were made." },
};
/* clang-format on */

static void add(struct tally *tally, size_t family, const char *label, uint64_t value)
{
    series_add(&tally->series, family, label, NULL, value);
}

static void introduce_profile(struct tally *tally, const char *profile)
{
    for (enum reason reason = REASON_EXITED; reason <= REASON_ERROR; reason++)
        series_touch(&tally->series, ENDED, profile, reason_name(reason));
    series_touch(&tally->series, STARTED, profile, NULL);
}

/* The counters that alerts watch, where a first increase matters most. */
static void introduce_namespace(struct tally *tally)
{
    series_touch(&tally->series, METADATA, NULL, NULL);
    series_touch(&tally->series, GATEWAYS_LOST, NULL, NULL);
    series_touch(&tally->series, PACKAGE_MISSES, NULL, NULL);
    series_touch(&tally->series, LOOKUPS, "denied", NULL);
    series_touch(&tally->series, CONNECTIONS, "denied", NULL);
    series_touch(&tally->series, UNRECORDED, "write_failed", NULL);
}

struct tally tally_new(uint64_t booted, uint64_t now)
{
    struct tally tally = { { families }, { booted, now } };
    for (size_t family = 0; family < FAMILY_COUNT; family++)
        if (!families[family].labels[0])
            series_touch(&tally.series, family, NULL, NULL);
    introduce_profile(&tally, "default");
    series_touch(&tally.series, RUNNING, "default", NULL);
    series_touch(&tally.series, LOOKUPS, "denied", NULL);
    series_touch(&tally.series, CONNECTIONS, "denied", NULL);
    return tally;
}

static void count_start(struct tally *tally, const struct event *event)
{
    struct running_sandbox sandbox = { event->id, event_get(event, "profile") ?: "" };
    if (event_get(event, "pod"))
        return;
    sandbox.space = event_get(event, "namespace");
    if (sandbox.space)
        introduce_namespace(tally);
    introduce_profile(tally, sandbox.profile);
    add(tally, STARTED, sandbox.profile, 1);
    if (!parse_timestamp(event->time, &sandbox.started))
        return;
    uint64_t limit = event_millionths(event, "limits.seconds");
    sandbox.deadline = sandbox.started + SMALLER(limit ?: LONGEST_LIFE, LONGEST_LIFE);
    running_add(&tally->running, &sandbox);
}

static void count_end(struct tally *tally, const struct event *event)
{
    struct series_set *series = &tally->series;
    const char *profile = event_get(event, "profile");
    uint64_t calls = event_count(event, "execs");
    add(tally, UNRECORDED, "write_failed", event_count(event, "audit_lost"));
    if (calls > 0)
        add(tally, SESSION_CALLS, profile, calls);
    /* A pod's own end accounts for its members' output too. */
    if (event_get(event, "pod"))
        return;

    running_remove(&tally->running, event->id);
    series_add(series, ENDED, profile, event_get(event, "reason"), 1);
    /* One that `delete` wrote measures the time until then. */
    if (!event_get(event, "written_at_delete"))
        add(tally, LIFETIME, profile, event_millionths(event, "wall_seconds"));
    add(tally, CPU, profile, event_millionths(event, "cpu_seconds"));
    series_add(series, OUTPUT_BYTES, profile, "kept",
               event_count(event, "output.kept") + event_count(event, "exec_output.kept"));
    series_add(series, OUTPUT_BYTES, profile, "dropped",
               event_count(event, "output.dropped") + event_count(event, "exec_output.dropped"));
    series_add(series, NETWORK_BYTES, profile, "sent", event_count(event, "network.sent"));
    series_add(series, NETWORK_BYTES, profile, "received", event_count(event, "network.received"));
    add(tally, UNRECORDED, "over_limit", event_count(event, "network.unlogged"));
}

static void count_exec(struct tally *tally, const struct event *event)
{
    struct running_sandbox *sandbox = running_find(&tally->running, event->id);
    if (sandbox)
        sandbox->calls++;
    add(tally, CALLS, NULL, 1);
}

static void count_wake(struct tally *tally, const struct event *event)
{
    series_add(&tally->series, WAKES, event_get(event, "profile"),
               event_get(event, "detail") ? "lost" : "restored", 1);
}

static void count_broker(struct tally *tally, const struct event *event)
{
    const char *verdict = event_get(event, "verdict");
    series_add(&tally->series, BROKER_CALLS, event_get(event, "broker"), verdict,
               event_times(event));
    add(tally, PACKAGE_MISSES, NULL, text_is(verdict, "miss") ? event_times(event) : 0);
}

static void count_network_limit(struct tally *tally, const struct event *event)
{
    BUFFER(limit);
    buffer_printf(&limit, "network.%s", event_get(event, "limit") ?: "");
    add(tally, LIMITS, limit.data, 1);
}

void tally_event(struct tally *tally, const struct event *event)
{
    static const struct {
        const char *kind;
        void (*count)(struct tally *tally, const struct event *event);
        /* Without a function: the counter, the key of its label, and that of its amount. */
        size_t family;
        const char *label, *amount;
    } rules[] = {
        { "lookup", NULL, LOOKUPS, "verdict" },
        { "connection", NULL, CONNECTIONS, "verdict" },
        { "start", count_start },
        { "end", count_end },
        { "exec", count_exec },
        { "session_sleep", NULL, SLEEPS, "cause" },
        { "session_sleep_failed", NULL, SLEEPS_FAILED, "cause" },
        { "session_wake", count_wake },
        { "session_fork", NULL, FORKS, "profile" },
        { "session_end", NULL, SESSIONS_ENDED, "reason" },
        { "broker", count_broker },
        { "network_limit", count_network_limit },
        { "limit", NULL, LIMITS, "limit" },
        { "refused", NULL, REFUSED },
        { "metadata", NULL, METADATA },
        { "gateway_lost", NULL, GATEWAYS_LOST },
        { "results", NULL, RESULT_BYTES, NULL, "bytes" },
    };
    series_enter_namespace(&tally->series, event_get(event, "namespace"), tally->running.now);
    size_t i = 0;
    while (i < LENGTH(rules) && !text_is(rules[i].kind, event->kind))
        i++;
    if (i < LENGTH(rules) && rules[i].count)
        rules[i].count(tally, event);
    else if (i < LENGTH(rules))
        add(tally, rules[i].family, rules[i].label ? event_get(event, rules[i].label) : NULL,
            rules[i].amount ? event_count(event, rules[i].amount) : event_times(event));
}

static void count_running(void *context, const struct running_sandbox *sandbox)
{
    struct tally *tally = context;
    series_enter_namespace(&tally->series, sandbox->space, tally->running.now);
    add(tally, RUNNING, sandbox->profile, 1);
}

static void count_running_calls(void *context, const struct running_sandbox *sandbox)
{
    struct tally *tally = context;
    series_enter_namespace(&tally->series, sandbox->space, tally->running.now);
    if (sandbox->calls > 0)
        series_add(&tally->series, RUNNING_CALLS, sandbox->profile, sandbox->id, sandbox->calls);
}

void tally_finish(struct tally *tally, uint64_t damaged_lines)
{
    series_enter_namespace(&tally->series, NULL, 0);
    add(tally, UNRECORDED, "damaged", damaged_lines);
    add(tally, UNRECORDED, "write_failed", 0);
    add(tally, UNRECORDED, "over_limit", 0);
    add(tally, LAST_RUN, NULL, tally->running.now / USEC_PER_SEC);
    running_each(&tally->running, count_running, tally);
    running_each(&tally->running, count_running_calls, tally);
}

void tally_free(struct tally *tally)
{
    series_free(&tally->series);
    running_free(&tally->running);
}
