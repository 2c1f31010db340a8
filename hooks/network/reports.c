#include "hooks/network/reports.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "hooks/network/control.h"

static const char *const events[] = {
    "lookup", "connection", "metadata", "broker", "network_limit", NULL,
};
static const char *const event_fields[] = {
    "address", "broker", "count",  "span_ms",  "destination", "direction", "duration_ms",
    "limit",   "method", "path",   "protocol", "reason",      "received",  "rule",
    "sent",    "source", "status", "type",     "verdict",     NULL,
};
static const char *const total_fields[] = {
    "lookups", "connections", "denied", "sent", "received", "unlogged", NULL,
};

static const char *clip(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strnlen(text, REPORT_TEXT_MAX));
}

static void copy_fields(struct json *to, const struct json *from, const char *const *known)
{
    JSON_FOREACH(field, from) {
        uint64_t number;
        if (!field->key || !text_in(field->key, known))
            continue;
        if (field->type == JSON_STRING)
            json_add_string(to, field->key, clip(to->arena, field->text));
        else if (json_as_uint(field, &number))
            json_add_uint(to, field->key, number);
    }
}

static struct json *handle_audit(struct reports *reports, const struct json *message)
{
    const struct network_policy *policy = &reports->profile->network;
    const char *event = json_get_string(message, "event");
    if (!event || !text_in(event, events))
        return NULL;
    if (budget_spend(&reports->events, 2 * policy->limits.audit_events + RESERVED_EVENTS_MAX,
                     clock_boot_usec())) {
        struct json *fields = json_new(message->arena, JSON_OBJECT);
        copy_fields(fields, json_get(message, "fields"), event_fields);
        reports->reporter.audit(reports->reporter.context, event, fields);
    }
    if (text_is(event, "metadata") && policy->end_on_metadata && !reports->ended_sandbox) {
        reports->ended_sandbox = true;
        reports->reporter.end_sandbox(reports->reporter.context,
                                      "it tried to reach a cloud's metadata service");
    }
    return NULL;
}

static struct json *handle_notice(struct reports *reports, const struct json *message)
{
    const char *text = json_get_string(message, "text");
    if (text && reports->notices++ < NOTICES_MAX)
        reports->reporter.notice(reports->reporter.context, clip(message->arena, text));
    return NULL;
}

static struct json *handle_notice_for(struct reports *reports, const struct json *message)
{
    const char *text = json_get_string(message, "text");
    bool execs = text_is(json_get_string(message, "type"), "exec_notice");
    uint64_t *count = execs ? &reports->exec_notices : &reports->notices;
    if (text && reports->reporter.notice_for && (*count)++ < NOTICES_MAX)
        reports->reporter.notice_for(reports->reporter.context, execs, clip(message->arena, text));
    return NULL;
}

static struct json *handle_ask(struct reports *reports, const struct json *message)
{
    const char *text = json_get_string(message, "destination");
    struct endpoint destination;
    if (reports->question_open)
        return NULL;
    if (!reports->asking || !reports->reporter.ask || !text ||
        !endpoint_parse(span_of_text(text), 0, &destination) ||
        endpoint_is_metadata(&destination) || reports->questions++ >= QUESTIONS_MAX) {
        struct json *refusal = json_new(message->arena, JSON_OBJECT);
        json_add_string(refusal, "type", "answer");
        return refusal;
    }
    reports->question_open = true;
    reports->question = endpoint_format(&destination, 0);
    reports->reporter.ask(reports->reporter.context, reports->question.text);
    return NULL;
}

static struct json *handle_secret(struct reports *reports, const struct json *message)
{
    BUFFER(value);
    struct error err;
    struct json *reply = json_new(message->arena, JSON_OBJECT);
    json_add_string(reply, "type", "secret");
    const char *name = json_get_string(message, "broker");
    const struct broker *broker = name ? broker_find(&reports->profile->brokers, name) : NULL;
    if (broker && !pick_has_broker(reports->pick, broker))
        json_add_string(reply, "error", "the broker is not picked");
    else if (secrets_get(reports->secrets, name, &value, &err) < 0)
        json_add_string(reply, "error", err.text);
    else
        json_add_string(reply, "value", value.data);
    return reply;
}

static struct json *handle_totals(struct reports *reports, const struct json *message)
{
    if (reports->totals)
        copy_fields(json_add_object(reports->totals, "network"), json_get(message, "fields"),
                    total_fields);
    reports->totals = NULL;
    return NULL;
}

struct json *reports_handle(struct reports *reports, const struct json *message)
{
    static const struct {
        const char *type;
        struct json *(*handle)(struct reports *reports, const struct json *message);
    } handlers[] = {
        { "audit", handle_audit },
        { "notice", handle_notice },
        { "ask", handle_ask },
        { "secret", handle_secret },
        { "totals", handle_totals },
        { "exec_notice", handle_notice_for },
        { "container_notice", handle_notice_for },
    };
    for (size_t i = 0; i < LENGTH(handlers); i++)
        if (text_is(json_get_string(message, "type"), handlers[i].type))
            return handlers[i].handle(reports, message);
    return NULL;
}
