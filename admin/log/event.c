#include "admin/log/event.h"

#include <string.h>
#include <time.h>
#include <yajl/yajl_parse.h>

#include "base/text.h"
#include "base/units.h"
#include "shim/audit.h"

enum {
    KEY_SIZE_MAX = 128,
    FIELDS_SIZE_MAX = 32 * 1024 * 1024
};

struct event_parser {
    struct event *event;
    size_t prefixes[JSON_DEPTH_MAX]; /* the size of the path at each open object */
    size_t depth;
};

static int on_text(void *context, const char *text, size_t size)
{
    const struct event_parser *p = context;
    struct event *event = p->event;
    if (p->depth == 0 || memchr(text, '\0', size) || event->fields.size > FIELDS_SIZE_MAX)
        return 0;
    buffer_append(&event->fields, event->path.data, event->path.size);
    buffer_append(&event->fields, "", 1);
    buffer_append(&event->fields, text, size);
    buffer_append(&event->fields, "", 1);
    return 1;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    return on_text(context, (const char *)text, size);
}

static int on_boolean(void *context, int boolean)
{
    const char *text = boolean ? "true" : "false";
    return on_text(context, text, strlen(text));
}

static int on_object(void *context)
{
    struct event_parser *p = context;
    if (p->depth == JSON_DEPTH_MAX)
        return 0;
    p->prefixes[p->depth++] = p->event->path.size;
    return 1;
}

static int on_key(void *context, const unsigned char *text, size_t size)
{
    struct event_parser *p = context;
    struct buffer *path = &p->event->path;
    path->size = p->prefixes[p->depth - 1];
    if (p->depth > 1)
        buffer_append(path, ".", 1);
    buffer_append(path, text, size);
    return path->size <= KEY_SIZE_MAX && !memchr(text, '\0', size);
}

static int on_object_end(void *context)
{
    struct event_parser *p = context;
    p->event->path.size = p->prefixes[--p->depth];
    return 1;
}

static bool flatten(struct event *event, struct span line)
{
    static const yajl_callbacks callbacks = {
        .yajl_boolean = on_boolean,
        .yajl_number = on_text,
        .yajl_string = on_string,
        .yajl_start_map = on_object,
        .yajl_map_key = on_key,
        .yajl_end_map = on_object_end,
    };
    struct event_parser p = { event };
    yajl_handle handle = yajl_alloc(&callbacks, NULL, &p);
    /* Whatever prints a value escapes it, bad UTF-8 included. */
    yajl_config(handle, yajl_dont_validate_strings, 1);
    bool whole = yajl_parse(handle, line.data, line.size) == yajl_status_ok &&
                 yajl_complete_parse(handle) == yajl_status_ok;
    yajl_free(handle);
    return whole;
}

bool event_parse(struct event *event, struct span line)
{
    span_accept(&line, "\xef\xbb\xbf");
    line = event->line = span_trim(line);
    event->fields.size = event->path.size = 0;
    if (line.size == 0 || line.data[0] != '{' || line.data[line.size - 1] != '}' ||
        !flatten(event, line))
        return false;
    event->time = event_get(event, "time");
    event->id = event_get(event, "id") ?: "";
    event->kind = event_get(event, "event");
    return event_count(event, "version") == AUDIT_VERSION && event->time && event->kind;
}

void event_free(struct event *event)
{
    buffer_free(&event->fields);
    buffer_free(&event->path);
}

bool event_next(const struct event *event, struct event_field *field)
{
    if (event->fields.size == 0)
        return false;
    const char *key = field->value ? field->value + strlen(field->value) + 1 : event->fields.data;
    if (key == event->fields.data + event->fields.size)
        return false;
    *field = (struct event_field){ key, key + strlen(key) + 1 };
    return true;
}

const char *event_get(const struct event *event, const char *key)
{
    for (struct event_field field = { 0 }; event_next(event, &field);)
        if (field.key[0] == key[0] && strcmp(field.key, key) == 0)
            return field.value;
    return NULL;
}

uint64_t event_count(const struct event *event, const char *key)
{
    uint64_t value;
    return parse_uint(event_get(event, key) ?: "", &value) ? value : 0;
}

uint64_t event_millionths(const struct event *event, const char *key)
{
    uint64_t value;
    return parse_millionths(event_get(event, key) ?: "", &value) ? value : 0;
}

uint64_t event_times(const struct event *event)
{
    return event_count(event, "count") ?: 1;
}

bool event_is_denial(const struct event *event)
{
    static const char *const kinds[] = { "refused", "metadata", "network_limit", NULL };
    static const char *const verdicts[] = { "denied", "miss", NULL };
    return text_in(event->kind, kinds) || text_in(event_get(event, "verdict"), verdicts);
}

/* Gives what follows the zone, or NULL if it is none. */
static const char *take_zone(const char *text, long *ret_offset)
{
    struct tm zone = { 0 };
    text += text[0] == ' ';
    const char *rest = text[0] ? strptime(text, "%z", &zone) : text;
    *ret_offset = zone.tm_gmtoff;
    return rest;
}

bool parse_timestamp(const char *text, uint64_t *ret_usec)
{
    struct tm parts = { 0 };
    uint64_t usec = 0;
    long offset;
    text = strptime(text, "%Y-%m-%d", &parts);
    if (text && (text[0] == 'T' || text[0] == ' '))
        text = strptime(text + 1, "%H:%M", &parts);
    if (text && text[0] == ':')
        text = strptime(text, ":%S", &parts);
    if (text && text[0] == '.')
        for (uint64_t unit = USEC_PER_SEC / 10; *++text >= '0' && *text <= '9'; unit /= 10)
            usec += (uint64_t)(*text - '0') * unit;
    if (!text || !text_is(take_zone(text, &offset), ""))
        return false;
    int day = parts.tm_mday;
    time_t seconds = timegm(&parts) - offset;
    if (seconds < 0 || parts.tm_mday != day)
        return false;
    *ret_usec = (uint64_t)seconds * USEC_PER_SEC + usec;
    return true;
}
