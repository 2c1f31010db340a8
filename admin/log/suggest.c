#include "admin/log/suggest.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "guest/probe/names.h"
#include "profiles/name.h"

enum {
    LIKELY_PORT = 443
};

struct endpoint_set {
    struct endpoint items[SUGGESTIONS_MAX];
    size_t count;
    bool overflowed;
};

struct suggestions {
    struct arena *arena;
    struct endpoint_set wanted;   /* a port of 0 stands for a lookup */
    struct endpoint_set metadata; /* names that led there */
    uint64_t hopeless;
    char probe[128]; /* the id of doctor's latest, whose attempt is meant to be denied */
};

struct suggestions *suggestions_new(struct arena *arena)
{
    struct suggestions *suggestions = arena_new(arena, struct suggestions);
    suggestions->arena = arena;
    return suggestions;
}

static void add_once(struct endpoint_set *set, const struct endpoint *endpoint)
{
    if (set->overflowed)
        return;
    for (size_t i = 0; i < set->count; i++)
        if (endpoint_is(&set->items[i], endpoint))
            return;
    set->overflowed = set->count == SUGGESTIONS_MAX;
    if (!set->overflowed)
        set->items[set->count++] = *endpoint;
}

static bool has_name(const struct endpoint_set *set, const struct endpoint *endpoint,
                     bool with_port)
{
    for (size_t i = 0; endpoint_has_name(endpoint) && i < set->count; i++)
        if (text_is(set->items[i].name.text, endpoint->name.text) &&
            (!with_port || set->items[i].port != 0))
            return true;
    return false;
}

static bool parse_destination(const struct event *event, struct endpoint *ret)
{
    struct span text = span_of_text(event_get(event, "destination") ?: "");
    *ret = (struct endpoint){ 0 };
    return name_parse(text, &ret->name) || endpoint_parse(text, 0, ret);
}

static bool could_be_allowed(const struct event *event, const struct endpoint *to)
{
    static const char *const carried[] = { "tcp", "tls", "http", NULL };
    if (endpoint_is_metadata(to) || event_get(event, "rule"))
        return false;
    if (text_is(event->kind, "lookup"))
        return true;
    enum address_class class = address_classify(to->address);
    return to->port != 0 && text_in(event_get(event, "protocol") ?: "tcp", carried) &&
           (endpoint_has_name(to) || class == ADDRESS_PUBLIC || class == ADDRESS_PRIVATE);
}

void suggestions_add(struct suggestions *suggestions, const struct event *event)
{
    struct endpoint to;
    if (text_is(event->kind, "start") && text_is(event_get(event, "command"), PROBE_PATH))
        snprintf(suggestions->probe, sizeof(suggestions->probe), "%s", event->id);
    if (event->id[0] && text_is(event->id, suggestions->probe))
        return;
    if (text_is(event->kind, "metadata")) {
        suggestions->hopeless += event_times(event);
        if (parse_destination(event, &to) && endpoint_has_name(&to))
            add_once(&suggestions->metadata, &to);
        return;
    }
    /* Programs make other lookups, such as reverse ones, that no connection follows. */
    const char *type = event_get(event, "type") ?: "A";
    bool lookup = text_is(event->kind, "lookup") && (text_is(type, "A") || text_is(type, "AAAA"));
    bool outbound =
        text_is(event->kind, "connection") && !text_is(event_get(event, "direction"), "inbound");
    if (!(lookup || outbound) || !text_is(event_get(event, "verdict"), "denied"))
        return;
    if (parse_destination(event, &to) && could_be_allowed(event, &to))
        add_once(&suggestions->wanted, &to);
    else
        suggestions->hopeless += event_times(event);
}

struct json *suggestions_finish(const struct suggestions *suggestions, struct buffer *notes)
{
    const struct endpoint_set *wanted = &suggestions->wanted;
    struct json *profile = json_new(suggestions->arena, JSON_OBJECT);
    json_add_uint(profile, "version", 1);
    struct json *allow = json_add_array(json_add_object(profile, "network"), "allow");
    for (size_t i = 0; i < wanted->count; i++) {
        struct endpoint to = wanted->items[i];
        if (has_name(&suggestions->metadata, &to, false) ||
            (to.port == 0 && has_name(wanted, &to, true)))
            continue;
        if (to.port == 0)
            buffer_printf(notes, "%s was only looked up, so port %d is a guess\n", to.name.text,
                          LIKELY_PORT);
        to.port = to.port ?: LIKELY_PORT;
        json_add_string(allow, NULL, endpoint_format(&to, 0).text);
    }
    if (suggestions->hopeless > 0)
        buffer_printf(notes,
                      "left out %" PRIu64 " attempts that no allow rule would permit, such as on "
                      "a metadata address or over UDP (see runmoat audit --denied)\n",
                      suggestions->hopeless);
    if (wanted->overflowed)
        buffer_printf(notes, "listed only the first %d destinations\n", SUGGESTIONS_MAX);
    if (allow->count > 0)
        buffer_append_text(notes, "the workload chose these: allow only those that you trust\n");
    return profile;
}
