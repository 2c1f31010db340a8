#include "profiles/reader.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum {
    SUGGESTED_KEY_MAX = 40,
    LIST_ITEMS_MAX = 10000
};

void reader_error(const struct reader *reader, const struct json *value, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_set(reader->err, "%s", arena_vprintf(reader->arena, format, args));
    va_end(args);
    if (reader->key[0])
        error_prefix(reader->err, "%.200s", reader->key);
    if (value && value->line > 0)
        error_prefix(reader->err, "line %u", value->line);
}

int reader_expect(const struct reader *reader, const struct json *value, enum json_type type)
{
    if (value->type == type)
        return 0;
    return reader_fail(reader, value, "must be %s, not %s", json_type_name(type),
                       json_type_name(value->type));
}

/* Levenshtein's, blind to case. */
static size_t edit_distance(const char *typed, const char *known)
{
    size_t row[SUGGESTED_KEY_MAX + 1], size = strnlen(known, SUGGESTED_KEY_MAX);
    for (size_t j = 0; j <= size; j++)
        row[j] = j;
    for (size_t i = 0; i < SUGGESTED_KEY_MAX && typed[i]; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= size; j++) {
            size_t replace = diagonal + (tolower((unsigned char)typed[i]) != known[j - 1]);
            size_t skip = SMALLER(row[j], row[j - 1]) + 1;
            diagonal = row[j];
            row[j] = SMALLER(replace, skip);
        }
    }
    return row[size];
}

static int fail_unknown(const struct reader *reader, const struct field *fields,
                        const struct json *member)
{
    BUFFER(known);
    const char *nearest = NULL;
    size_t best = 2 + (strlen(member->key) > 3);
    for (; fields->key; fields++) {
        size_t distance = edit_distance(member->key, fields->key);
        if (distance < best) {
            best = distance;
            nearest = fields->key;
        }
        buffer_printf(&known, "%s%s", known.size > 0 ? ", " : "", fields->key);
    }
    if (nearest)
        return reader_fail(reader, member, "unknown key (did you mean \"%s\"?)", nearest);
    return reader_fail(reader, member, "unknown key (the keys here are %s)", buffer_text(&known));
}

static const struct field *find_field(const struct field *fields, const char *key)
{
    for (; fields->key; fields++)
        if (text_is(fields->key, key))
            return fields;
    return NULL;
}

int reader_fields(const struct reader *reader, const struct field *fields,
                  const struct json *object, void *target)
{
    int r = reader_expect(reader, object, JSON_OBJECT);
    if (r < 0)
        return r;
    JSON_FOREACH(member, object) {
        struct reader inner = *reader;
        inner.key = arena_printf(reader->arena, "%s%s%s", reader->key, reader->key[0] ? "." : "",
                                 member->key);
        const struct field *field = find_field(fields, member->key);
        if (!field)
            return fail_unknown(&inner, fields, member);
        r = field->read(&inner, field, member, (char *)target + field->offset);
        if (r < 0)
            return r;
    }
    for (; fields->key; fields++)
        if (fields->required && !json_get(object, fields->key))
            return reader_fail(reader, object, "needs the key \"%s\"", fields->key);
    return 0;
}

int reader_list(const struct reader *reader, const struct field *item, const struct json *list,
                size_t size, void *ret_items, size_t *ret_count)
{
    int r = reader_expect(reader, list, JSON_ARRAY);
    if (r < 0)
        return r;
    if (list->count > LIST_ITEMS_MAX)
        return reader_fail(reader, list, "has more than %d items", LIST_ITEMS_MAX);
    char *items = arena_array(reader->arena, list->count + 1, size);
    size_t count = 0;
    JSON_FOREACH(value, list) {
        struct reader inner = *reader;
        inner.key = arena_printf(reader->arena, "%s[%zu]", reader->key, count);
        r = item->read(&inner, item, value, items + size * count++);
        if (r < 0)
            return r;
    }
    memcpy(ret_items, &items, sizeof(items));
    if (ret_count)
        *ret_count = count;
    return 0;
}

int read_object(const struct reader *reader, const struct field *field, const struct json *value,
                void *target)
{
    return reader_fields(reader, field->fields, value, target);
}

int read_bool(const struct reader *reader, UNUSED const struct field *field,
              const struct json *value, void *target)
{
    *(bool *)target = value->boolean;
    return reader_expect(reader, value, JSON_BOOL);
}

int read_choice(const struct reader *reader, const struct field *field, const struct json *value,
                void *target)
{
    BUFFER(known);
    for (unsigned i = 0; field->choices[i]; i++) {
        if (text_is(json_as_string(value), field->choices[i])) {
            *(unsigned *)target = i;
            return 0;
        }
        buffer_printf(&known, "%s\"%s\"", i > 0 ? " or " : "", field->choices[i]);
    }
    if (json_as_string(value))
        buffer_printf(&known, ", not \"%.80s\"", value->text);
    return reader_fail(reader, value, "must be %s", buffer_text(&known));
}

int read_switch(const struct reader *reader, const struct field *field, const struct json *value,
                void *target)
{
    unsigned index = 0;
    int r = read_choice(reader, field, value, &index);
    *(bool *)target = index == 1;
    return r;
}

const char *reader_plain_text(const struct reader *reader, const struct json *value)
{
    if (value->type != JSON_NUMBER || !strpbrk(value->text, ".eE"))
        return value->text;
    double number = strtod(value->text, NULL);
    if (number < 0 || number >= 0x1p53) /* past that, a double is not exact */
        return value->text;
    char *text = arena_printf(reader->arena, "%.6f", number), *end = strchr(text, '\0');
    while (end[-1] == '0')
        end--;
    end[end[-1] == '.' ? -1 : 0] = '\0';
    return text;
}

struct quantity {
    bool (*parse)(const char *text, uint64_t *ret);
    struct formatted (*format)(uint64_t value);
    const char *example;
};

/* Takes a number or a string, since templates often quote numbers. */
static int read_quantity(const struct reader *reader, const struct field *field,
                         const struct json *value, const struct quantity *kind, uint64_t *ret)
{
    if (!value->text)
        return reader_fail(reader, value, "must be %s, not %s", kind->example,
                           json_type_name(value->type));
    if (!kind->parse(reader_plain_text(reader, value), ret))
        return reader_fail(reader, value, "must be %s, not \"%.80s\"", kind->example, value->text);
    if (*ret < field->least)
        return reader_fail(reader, value, "must be at least %s, not %s",
                           kind->format(field->least).text, kind->format(*ret).text);
    if (field->most > 0 && *ret > field->most)
        return reader_fail(reader, value, "must be at most %s, not %s",
                           kind->format(field->most).text, kind->format(*ret).text);
    return 0;
}

/* A template may also quote a float: "256.0". */
static bool parse_whole(const char *text, uint64_t *ret)
{
    struct span rest = span_of_text(text);
    return span_take_decimal(&rest, ret) && (rest.size == 0 || span_is(rest, ".0"));
}

int read_count(const struct reader *reader, const struct field *field, const struct json *value,
               void *target)
{
    static const struct quantity kind = { parse_whole, format_count, "a whole number" };
    return read_quantity(reader, field, value, &kind, target);
}

int read_millionths(const struct reader *reader, const struct field *field,
                    const struct json *value, void *target)
{
    static const struct quantity kind = { parse_millionths, format_millionths,
                                          "a number such as 2 or 0.5" };
    return read_quantity(reader, field, value, &kind, target);
}

int read_size(const struct reader *reader, const struct field *field, const struct json *value,
              void *target)
{
    static const struct quantity kind = { parse_size, format_size, "a size such as \"512MiB\"" };
    return read_quantity(reader, field, value, &kind, target);
}

int read_duration(const struct reader *reader, const struct field *field, const struct json *value,
                  void *target)
{
    static const struct quantity kind = { parse_duration, format_duration,
                                          "a duration such as \"90s\" or \"1h\"" };
    return read_quantity(reader, field, value, &kind, target);
}

int read_period(const struct reader *reader, const struct field *field, const struct json *value,
                void *target)
{
    static const struct quantity kind = { parse_duration, format_duration,
                                          "a duration such as \"90s\" or \"1h\", or \"never\"" };
    *(uint64_t *)target = 0;
    return text_is(json_as_string(value), "never")
               ? 0
               : read_quantity(reader, field, value, &kind, target);
}

int read_string(const struct reader *reader, UNUSED const struct field *field,
                const struct json *value, void *target)
{
    int r = reader_expect(reader, value, JSON_STRING);
    if (r < 0)
        return r;
    if (!value->text[0])
        return reader_fail(reader, value, "must not be empty");
    *(const char **)target = value->text;
    return 0;
}

int read_path(const struct reader *reader, UNUSED const struct field *field,
              const struct json *value, void *target)
{
    int r = reader_expect(reader, value, JSON_STRING);
    if (r < 0)
        return r;
    if (value->text[0] != '/' || strlen(value->text) >= PATH_MAX)
        return reader_fail(reader, value, "must be an absolute path, not \"%.200s\"", value->text);
    *(const char **)target = path_clean(reader->arena, value->text);
    return 0;
}

/* With a stray space, a pattern in env.drop would match nothing, and nobody would be told. */
static int read_trimmed(const struct reader *reader, const struct field *field,
                        const struct json *value, void *target)
{
    int r = read_string(reader, field, value, target);
    if (r < 0)
        return r;
    struct span text = span_trim(span_of_text(value->text));
    *(const char **)target = arena_copy(reader->arena, text.data, text.size);
    return 0;
}

int read_strings(const struct reader *reader, UNUSED const struct field *field,
                 const struct json *value, void *target)
{
    static const struct field item = { .read = read_trimmed };
    return reader_list(reader, &item, value, sizeof(char *), target, NULL);
}

int read_paths(const struct reader *reader, UNUSED const struct field *field,
               const struct json *value, void *target)
{
    static const struct field item = { .read = read_path };
    return reader_list(reader, &item, value, sizeof(char *), target, NULL);
}
