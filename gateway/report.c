#include "gateway/report.h"

#include "base/clock.h"
#include "base/units.h"
#include "gateway/monitor.h"

enum {
    DENIALS_SHOWN = 5,
    FAILURES_SHOWN = 3
};

struct report {
    uint64_t events, metadata_events;
    bool reached[LIMIT_COUNT];
    struct json *denials, *failures; /* objects whose keys have been shown */
};

static const struct {
    const char *key, *what;
} limits[] = {
    [LIMIT_CONNECTIONS] = { "connections", "too many connections are open" },
    [LIMIT_LOOKUPS] = { "lookups", "the sandbox has made too many lookups" },
    [LIMIT_NAMES] = { "names", "the sandbox has used too many names" },
    [LIMIT_SENT] = { "sent", "the sandbox has sent too many bytes" },
    [LIMIT_AUDIT_EVENTS] = { "audit_events", "further network events are only counted" },
};

struct report *report_new(struct arena *arena)
{
    struct report *report = arena_new(arena, struct report);
    report->denials = json_new(arena, JSON_OBJECT);
    report->failures = json_new(arena, JSON_OBJECT);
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

int report_limit(struct gateway *gateway, enum limit limit, struct error *err)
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

static void write_event(struct gateway *gateway, const char *event, const struct json *fields,
                        bool metadata)
{
    struct report *report = gateway->report;
    if (metadata && report->metadata_events < RESERVED_EVENTS_MAX - LIMIT_COUNT) {
        report->metadata_events++;
    } else if (report->events < gateway->policy->limits.audit_events) {
        report->events++;
    } else {
        struct error ignored;
        gateway->totals.unlogged++;
        report_limit(gateway, LIMIT_AUDIT_EVENTS, &ignored);
        return;
    }
    monitor_send_fields("audit", metadata ? "metadata" : event, fields);
}

static void show(struct report *report, const struct attempt *attempt, bool denied, const char *why)
{
    struct json *shown = denied ? report->denials : report->failures;
    if (shown->count >= (denied ? DENIALS_SHOWN : FAILURES_SHOWN) ||
        json_get(shown, attempt->subject))
        return;
    json_add_bool(shown, attempt->subject, true);

    BUFFER(line);
    const char *address = json_get_string(attempt->fields, "address");
    buffer_printf(&line, "%s %s", denied ? "denied" : "cannot reach", attempt->subject);
    if (address)
        buffer_printf(&line, " at %s", address);
    buffer_printf(&line, ": %s", why);
    monitor_send_text("notice", "text", line.data);
}

void report_attempt(struct gateway *gateway, const struct attempt *attempt, int code,
                    const struct error *err)
{
    bool denied = is_denial(code);
    const char *verdict = code >= 0 ? "allowed" : denied ? "denied" : "failed";
    json_add_string(attempt->fields, "verdict", code == DENIED_PACKAGE ? "miss" : verdict);
    if (code < 0)
        json_add_printf(attempt->fields, "reason", "%.*s", REPORT_TEXT_MAX, err->text);
    gateway->totals.denied += denied;
    if (code < 0 && attempt->subject && code != DENIED_BY_LIMIT && code != -ECANCELED &&
        code != -ENODATA)
        show(gateway->report, attempt, denied, err->text);
    write_event(gateway, attempt->event, attempt->fields, code == DENIED_METADATA);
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

void report_totals(const struct gateway *gateway)
{
    ARENA(arena);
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
