/* A JSON tree that lives in an arena.
 *
 * The parser is strict where readers disagree with each other: it refuses duplicate keys, NUL, bad
 * UTF-8, comments and trailing text, and keeps numbers as text. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

enum {
    JSON_DEPTH_MAX = 32,
    JSON_VALUES_MAX = 100000
};

enum json_type {
    JSON_NULL,
    JSON_BOOL,
    JSON_NUMBER,
    JSON_STRING,
    JSON_ARRAY,
    JSON_OBJECT
};

struct json {
    enum json_type type;
    unsigned line;    /* in the parsed text; 0 in a tree that was built */
    const char *key;  /* of a member of an object */
    const char *text; /* of a string or a number */
    bool boolean;
    size_t count; /* of an array or an object */
    struct json *first, *last, *next;
    struct arena *arena;
};

/* An error starts with "line N: ". The caller bounds the text's size. */
MUST_CHECK int json_parse(struct arena *arena, struct span text, struct json **ret,
                          struct error *err);
/* The same with another limit than JSON_VALUES_MAX. A value takes about 200 bytes. */
MUST_CHECK int json_parse_large(struct arena *arena, struct span text, size_t values_max,
                                struct json **ret, struct error *err);
/* As json_parse, for a regular file of at most `limit` bytes. An error starts with the path. */
MUST_CHECK int json_load(struct arena *arena, int directory, const char *path, size_t limit,
                         struct json **ret, struct error *err);

/* Appends the value and a newline. Bad UTF-8 in a string becomes U+FFFD. */
void json_write(struct buffer *out, const struct json *value);
void json_write_pretty(struct buffer *out, const struct json *value);
/* As a file in memory, for another process to read. */
MUST_CHECK int json_to_file(const struct json *value, struct error *err);
/* To stdout, indented. */
MUST_CHECK int json_print(const struct json *value, struct error *err);

/* Reading. Each takes NULL or a value of another type, so lookups chain. A null member counts as
 * absent. */
struct json *json_get(const struct json *object, const char *key);
const char *json_get_string(const struct json *object, const char *key);
bool json_get_bool(const struct json *object, const char *key);
/* `fallback` unless the member is a whole number that fits. */
uint64_t json_get_uint(const struct json *object, const char *key, uint64_t fallback);
const char *json_as_string(const struct json *value);
MUST_CHECK bool json_as_uint(const struct json *value, uint64_t *ret);
MUST_CHECK bool json_as_int(const struct json *value, int64_t *ret);
/* An array's strings, ended by NULL. */
const char **json_as_strings(struct arena *arena, const struct json *array);
/* With its article: "a string". */
const char *json_type_name(enum json_type type);

static inline struct json *json_first(const struct json *container)
{
    return container ? container->first : NULL;
}

#define JSON_FOREACH(item, container) \
    for (struct json * (item) = json_first(container); (item); (item) = (item)->next)

/* Building. json_add_* appends to an object, or with a NULL key to an array. It copies its text,
 * and does not look for an earlier member of that name. */
struct json *json_new(struct arena *arena, enum json_type type);
struct json *json_add(struct json *parent, const char *key, enum json_type type);
struct json *json_add_object(struct json *parent, const char *key);
struct json *json_add_array(struct json *parent, const char *key);
/* A NULL `text`, `list` or `value` adds nothing. */
void json_add_string(struct json *parent, const char *key, const char *text);
struct json *json_add_strings(struct json *parent, const char *key, const char *const *list);
struct json *json_add_copy(struct json *parent, const char *key, const struct json *value);
void json_add_printf(struct json *parent, const char *key, const char *format, ...) PRINTF(3, 4);
void json_add_bool(struct json *parent, const char *key, bool value);
void json_add_uint(struct json *parent, const char *key, uint64_t value);
void json_add_int(struct json *parent, const char *key, int64_t value);
/* A number with up to six decimals. */
void json_add_millionths(struct json *parent, const char *key, uint64_t millionths);
void json_remove(struct json *object, const char *key);
