/* Reads a profile's JSON into structs, by tables.
 *
 * A section is a table of fields, one row in schema.c, and its defaults in shipped/default.json.
 * It is read once inheritance is done, into zeroed memory. */
#pragma once

#include <stddef.h>

#include "base/json.h"

struct reader {
    struct arena *arena;
    struct error *err;
    const char *key; /* where the value is: "mounts.allow[0].source", or "" at the top */
};

struct field;
/* `target` is the struct that is being filled, plus the field's offset. */
typedef int field_reader(const struct reader *reader, const struct field *field,
                         const struct json *value, void *target);

struct field {
    const char *key; /* NULL ends a table */
    field_reader *read;
    size_t offset;
    bool required;
    uint64_t least, most;       /* for numbers; a `most` of 0 is no bound */
    const char *const *choices; /* for read_choice and read_switch; ends with NULL */
    const struct field *fields; /* an object's keys, for read_object and the JSON Schema */
};

/* Sets the error "line N: KEY: ...". */
void reader_error(const struct reader *reader, const struct json *value, const char *format, ...)
    PRINTF(3, 4);
#define reader_fail(reader, value, ...) (reader_error(reader, value, __VA_ARGS__), -EINVAL)
MUST_CHECK int reader_expect(const struct reader *reader, const struct json *value,
                             enum json_type type);

/* A string's or a number's text. Generators that have only floats write 80.0, 1.048576e+06 and
 * 0.30000000000000004, so a number comes out with no exponent and at most six decimals. */
const char *reader_plain_text(const struct reader *reader, const struct json *value);
/* Reads an object. An unknown key is an error that suggests a near one. */
MUST_CHECK int reader_fields(const struct reader *reader, const struct field *fields,
                             const struct json *object, void *target);
/* Reads a list into a new array of `size`-byte items, each through `item`. A zeroed item follows
 * the last. `ret_items` points at any pointer, and `ret_count` may be NULL. */
MUST_CHECK int reader_list(const struct reader *reader, const struct field *item,
                           const struct json *list, size_t size, void *ret_items,
                           size_t *ret_count);

field_reader read_object;     /* `fields` */
field_reader read_bool;       /* bool */
field_reader read_choice;     /* unsigned or an enum: the index in `choices` */
field_reader read_switch;     /* bool: whether it is the second of two `choices` */
field_reader read_count;      /* uint64_t */
field_reader read_millionths; /* uint64_t */
field_reader read_size;       /* uint64_t bytes */
field_reader read_duration;   /* uint64_t microseconds */
field_reader read_period;     /* the same, or "never" for 0 */
field_reader read_string;     /* const char *, not empty */
field_reader read_path;       /* const char *: absolute, and made clean */
field_reader read_strings;    /* const char *const *, each trimmed, ended by NULL */
field_reader read_paths;      /* the same, of paths */
