#include "admin/log/show.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    VALUE_SHOWN_MAX = 300,
    WORDS_SHOWN_MAX = 32
};

#define KEYS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Events not listed here show every field. */
static const struct {
    const char *kind;
    const char *const *keys;
} summaries[] = {
    { "start", KEYS("profile", "name", "image", "command") },
    { "exec", KEYS("exec", "command") },
    { "end", KEYS("reason", "status", "wall_seconds", "cpu_seconds", "peak_memory", "detail") },
    { "exec_end", KEYS("exec", "reason", "status", "wall_seconds") },
    { "update", KEYS("limits.cpus", "limits.memory", "limits.processes") },
    { "network_change", KEYS("by", "allow", "sealed", "applied", "reset", "dropped") },
    { "lookup", KEYS("verdict", "count", "destination", "type", "rule", "reason") },
    { "connection", KEYS("verdict", "count", "destination", "source", "address", "protocol", "rule",
                         "sent", "received", "reason") },
};

static bool is_plain(struct span text, const char *unwanted)
{
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] < ' ' || text.data[i] > '~' ||
            (unwanted && strchr(unwanted, text.data[i])))
            return false;
    return true;
}

/* In quotes unless it is one plain word, so that no value can pose as further fields. */
static void append_value(struct buffer *out, const char *value)
{
    struct span text = span_of(value, strnlen(value, VALUE_SHOWN_MAX));
    bool cut = value[text.size] != '\0';
    if (text.size > 0 && !cut && is_plain(text, " \"\\=")) {
        buffer_append(out, text.data, text.size);
        return;
    }
    buffer_append_text(out, "\"");
    for (struct span run; span_take(&text, SMALLER(strcspn(value, "\"\\"), text.size), &run);) {
        text_append_escaped(out, run);
        if (!span_take(&text, 1, &run))
            break;
        buffer_append(out, (char[]){ '\\', (char)run.data[0] }, 2);
        value = (const char *)text.data;
    }
    buffer_append_text(out, cut ? "\"..." : "\"");
}

static void append_column(struct buffer *out, const char *text, size_t shown, size_t width)
{
    size_t start = out->size;
    struct span part = span_of(text, strnlen(text, shown));
    if (is_plain(part, NULL))
        buffer_append(out, part.data, part.size);
    else
        text_append_escaped(out, part);
    while (out->size < start + width)
        buffer_append(out, " ", 1);
}

static void append_key(struct buffer *out, const char *key)
{
    buffer_append(out, " ", 1);
    append_value(out, key);
    buffer_append(out, "=", 1);
}

static void append_all(const struct event *event, const char *key, struct buffer *out)
{
    size_t count = 0;
    for (struct event_field field = { 0 }; event_next(event, &field);) {
        if (field.key[0] != key[0] || !text_is(field.key, key))
            continue;
        if (count++ == WORDS_SHOWN_MAX) {
            buffer_append_text(out, " ...");
            return;
        }
        if (count == 1)
            append_key(out, key);
        else
            buffer_append(out, " ", 1);
        append_value(out, field.value);
    }
}

/* What the caller asked for and did not get. */
static void append_changes(const struct event *event, struct buffer *out)
{
    const char *subject = "";
    size_t count = 0;
    for (struct event_field field = { 0 }; count <= WORDS_SHOWN_MAX && event_next(event, &field);) {
        if (text_is(field.key, "changes.subject"))
            subject = field.value;
        if (text_is(field.key, "changes.asked") && text_is(field.value, "true")) {
            buffer_append_text(out, count++ == 0 ? " withheld=" : ",");
            append_value(out, count > WORDS_SHOWN_MAX ? "..." : subject);
        }
    }
}

static void append_details(const struct event *event, struct buffer *out)
{
    static const char *const common[] = { "version",   "time",     "id",  "event",
                                          "namespace", "pod_name", "pod", NULL };
    for (size_t i = 0; i < LENGTH(summaries); i++) {
        if (!text_is(summaries[i].kind, event->kind))
            continue;
        for (const char *const *key = summaries[i].keys; *key; key++)
            append_all(event, *key, out);
        append_changes(event, out);
        return;
    }
    size_t count = 0;
    for (struct event_field field = { 0 }; count < WORDS_SHOWN_MAX && event_next(event, &field);)
        if (!text_in(field.key, common)) {
            append_key(out, field.key);
            append_value(out, field.value);
            count++;
        }
}

/* A start has it in its name already. */
static void append_pod(const struct event *event, struct buffer *out)
{
    BUFFER(name);
    const char *space = event_get(event, "namespace");
    if (!space || text_is(event->kind, "start"))
        return;
    buffer_printf(&name, "%s/%s", space, event_get(event, "pod_name") ?: "");
    append_key(out, "pod");
    append_value(out, name.data);
}

void show_as_row(const struct event *event, struct buffer *out)
{
    uint64_t usec;
    bool zoned = !text_ends_with(event->time, "Z") && parse_timestamp(event->time, &usec);
    struct timestamp utc = zoned ? format_timestamp(usec) : (struct timestamp){ 0 };
    append_column(out, zoned ? utc.text : event->time, strlen("2026-01-31T12:00:00"), 21);
    append_column(out, event->id, 12, 14);
    append_column(out, event->kind, 32, 14);
    append_details(event, out);
    append_pod(event, out);
    buffer_append(out, "\n", 1);
}

void show_as_json(const struct event *event, struct buffer *out)
{
    struct span text = event->line;
    if (is_plain(text, NULL)) {
        buffer_append(out, text.data, text.size);
        text.size = 0;
    }
    while (text.size > 0) {
        struct span before = text;
        uint32_t codepoint;
        if (!utf8_take(&text, &codepoint))
            buffer_append_text(out, span_skip(&text, 1) ? "\\ufffd" : "");
        else if (codepoint < ' ') /* only between values, or the line would not have parsed */
            buffer_append(out, " ", 1);
        else if (codepoint_is_control(codepoint))
            buffer_printf(out, "\\u%04x", codepoint);
        else
            buffer_append(out, before.data, before.size - text.size);
    }
    buffer_append(out, "\n", 1);
}
