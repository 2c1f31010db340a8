#include "gateway/report.h"

#include "base/clock.h"
#include "base/units.h"
#include "gateway/events.h"
#include "gateway/monitor.h"

enum {
    DENIALS_SHOWN = 5,
    FAILURES_SHOWN = 3,
    PORTS_SHOWN = 3
};

/* Objects whose keys have been shown. */
struct shown {
    struct arena arena;
    struct json *denials, *failures, *ports;
};

struct report {
    struct events events;
    sd_event_source *flush; /* only while there are counts to write */
    bool reached[LIMIT_COUNT];
    struct shown to_containers;
    struct shown to_execs; /* since the last one began */
};

static const struct {
    const char *key, *what;
} limits[] = {
    [LIMIT_CONNECTIONS] = { "connections", "too many connections are open" },
    [LIMIT_LOOKUPS] = { "lookups", "the sandbox has made too many lookups" },
    [LIMIT_NAMES] = { "names", "the sandbox has used too many names" },
    [LIMIT_SENT] = { "sent", "the sandbox has sent too many bytes" },
    [LIMIT_AUDIT_EVENTS] = { "audit_events", "some network events are only counted" },
};

static void send_event(const char *event, const struct json *fields)
{
    monitor_send_fields("audit", event, fields);
}

static void forget_shown(struct shown *shown)
{
    arena_free(&shown->arena);
    *shown = (struct shown){ 0 };
    shown->denials = json_new(&shown->arena, JSON_OBJECT);
    shown->failures = json_new(&shown->arena, JSON_OBJECT);
    shown->ports = json_new(&shown->arena, JSON_OBJECT);
}

struct report *report_new(struct arena *arena, const struct network_policy *policy)
{
    struct report *report = arena_new(arena, struct report);
    report->events.budget_size = policy->limits.audit_events;
    report->events.write = send_event;
    forget_shown(&report->to_containers);
    forget_shown(&report->to_execs);
    return report;
}

bool is_denial(int code)
{
    return code == DENIED || code == DENIED_METADATA || code == DENIED_PACKAGE ||
           code == DENIED_BY_LIMIT;
}

int decision_to_error(struct decision decision, struct error *err)
{
    if (decision.verdict == VERDICT_ALLOWED)
        return 0;
    return fail(err, decision.verdict == VERDICT_METADATA ? DENIED_METADATA : DENIED, "%s",
                decision.reason);
}

int report_limit(struct gateway *gateway, enum network_limit limit, struct error *err)
{
    error_set(err, "%s (an operator can raise network.limits.%s)", limits[limit].what,
              limits[limit].key);
    if (gateway->report->reached[limit])
        return DENIED_BY_LIMIT;
    gateway->report->reached[limit] = true;

    ARENA(arena);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "limit", limits[limit].key);
    monitor_send_fields("audit", "network_limit", fields);
    monitor_send_text("notice", "text", err->text);
    return DENIED_BY_LIMIT;
}

void report_refill(struct gateway *gateway)
{
    gateway->report->reached[LIMIT_LOOKUPS] = gateway->report->reached[LIMIT_SENT] = false;
}

static void plan_flush(struct report *report);

static int on_flush(UNUSED sd_event_source *source, UNUSED uint64_t due, void *context)
{
    struct report *report = context;
    report->flush = sd_event_source_disable_unref(report->flush);
    events_flush(&report->events, clock_boot_usec());
    plan_flush(report);
    return 0;
}

static void plan_flush(struct report *report)
{
    if (report->events.unwritten > 0 && !report->flush)
        sd_event_add_time(tasks_event(), &report->flush, CLOCK_BOOTTIME,
                          clock_boot_usec() + FOLD_PERIOD, 0, on_flush, report);
}

static void add_event(struct gateway *gateway, enum event_kind kind, const char *event,
                      const struct json *fields)
{
    if (!events_add(&gateway->report->events, kind, event, fields, clock_boot_usec())) {
        struct error ignored;
        gateway->totals.unlogged++;
        report_limit(gateway, LIMIT_AUDIT_EVENTS, &ignored);
    }
    plan_flush(gateway->report);
}

static void show_once(struct json *shown, size_t most, const char *subject, const char *type,
                      const char *line)
{
    if (shown->count >= most || json_get(shown, subject))
        return;
    json_add_bool(shown, subject, true);
    monitor_send_text(type, "text", line);
}

static void show(struct report *report, const struct attempt *attempt, bool denied, const char *why)
{
    BUFFER(line);
    const char *address = json_get_string(attempt->fields, "address");
    buffer_printf(&line, "%s %s", denied ? "denied" : "cannot reach", attempt->subject);
    if (address)
        buffer_printf(&line, " at %s", address);
    buffer_printf(&line, ": %s", why);
    size_t most = denied ? DENIALS_SHOWN : FAILURES_SHOWN;
    show_once(denied ? report->to_execs.denials : report->to_execs.failures, most, attempt->subject,
              "exec_notice", line.data);
    show_once(denied ? report->to_containers.denials : report->to_containers.failures, most,
              attempt->subject, "container_notice", line.data);
}

/* No exec is told, since an outsider chooses when this happens. */
void report_refused_port(struct gateway *gateway, uint16_t port, const char *why)
{
    BUFFER(line);
    buffer_printf(&line, "refused a connection to port %u: %s", port, why);
    show_once(gateway->report->to_containers.ports, PORTS_SHOWN, format_count(port).text,
              "container_notice", line.data);
}

void report_attempt(struct gateway *gateway, const struct attempt *attempt, int code,
                    const struct error *err)
{
    bool denied = is_denial(code);
    const char *verdict = code >= 0 ? "allowed" : denied ? "denied" : "failed";
    json_add_string(attempt->fields, "verdict", code == DENIED_PACKAGE ? "miss" : verdict);
    const char *cut_short = denied ? NULL : task_cancel_reason();
    if (code < 0 || cut_short)
        json_add_printf(attempt->fields, "reason", "%.*s", REPORT_TEXT_MAX, cut_short ?: err->text);
    gateway->totals.denied += denied;
    if (code < 0 && attempt->subject && code != DENIED_BY_LIMIT && code != -ECANCELED &&
        code != -ENODATA && !cut_short)
        show(gateway->report, attempt, denied, err->text);
    if (code == DENIED_METADATA)
        add_event(gateway, EVENT_METADATA, "metadata", attempt->fields);
    else
        add_event(gateway, denied ? EVENT_DENIED : EVENT_ALLOWED, attempt->event, attempt->fields);
}

void report_add_traffic(struct gateway *gateway, struct json *fields, const struct traffic *traffic,
                        uint64_t began)
{
    gateway->totals.sent += traffic->sent;
    gateway->totals.received += traffic->received;
    json_add_uint(fields, "sent", traffic->sent);
    json_add_uint(fields, "received", traffic->received);
    json_add_uint(fields, "duration_ms", (clock_boot_usec() - began) / USEC_PER_MS);
}

void report_new_exec(struct gateway *gateway, bool call)
{
    forget_shown(&gateway->report->to_execs);
    if (call)
        events_end_runs(&gateway->report->events);
}

void report_totals(const struct gateway *gateway)
{
    ARENA(arena);
    events_finish(&gateway->report->events, clock_boot_usec());
    const struct totals *totals = &gateway->totals;
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_uint(fields, "lookups", totals->lookups);
    json_add_uint(fields, "connections", totals->connections);
    json_add_uint(fields, "denied", totals->denied);
    json_add_uint(fields, "sent", totals->sent);
    json_add_uint(fields, "received", totals->received);
    json_add_uint(fields, "unlogged", totals->unlogged);
    monitor_send_fields("totals", NULL, fields);
}
