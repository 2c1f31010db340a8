/* One line of the audit log, flattened into a list of keys and values. Pure.
 *
 * A log has millions of lines, so this reuses two buffers where base/json.h would allocate for each
 * value. A nested key is joined by dots ("output.kept"), and each item of an array repeats its key.
 */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

struct event {
    struct span line;
    const char *time, *id, *kind; /* never NULL; `kind` is the field "event" */
    struct buffer fields;         /* KEY NUL VALUE NUL, for each */
    struct buffer path;
};
#define EVENT(name) CLEANUP(event_free) struct event name = { 0 }

/* False unless the line is a whole event of a version that this release knows. What the event
 * points to lasts until the next call. */
MUST_CHECK bool event_parse(struct event *event, struct span line);
void event_free(struct event *event);

struct event_field {
    const char *key, *value;
};
/* Steps through the fields, starting from a zeroed `field`. */
bool event_next(const struct event *event, struct event_field *field);

/* The first value of that key, or NULL. */
const char *event_get(const struct event *event, const char *key);
/* These give 0 for a value that is absent or no such number. */
uint64_t event_count(const struct event *event, const char *key);
uint64_t event_millionths(const struct event *event, const char *key);

/* How many attempts the event stands for: 1 unless repeats were folded into it. */
uint64_t event_times(const struct event *event);

/* Whether runmoat refused something: a bundle, a destination, a call or a package. */
bool event_is_denial(const struct event *event);

/* RFC 3339, where the seconds, or all of the time, may be left out. With no zone it is UTC. */
MUST_CHECK bool parse_timestamp(const char *text, uint64_t *ret_usec);
