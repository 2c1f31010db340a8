#include "base/json.h"

#include <inttypes.h>

#include "base/text.h"
#include "base/units.h"

struct json *json_get(const struct json *object, const char *key)
{
    JSON_FOREACH(member, object)
        if (text_is(member->key, key))
            return member->type == JSON_NULL ? NULL : member;
    return NULL;
}

const char *json_get_string(const struct json *object, const char *key)
{
    return json_as_string(json_get(object, key));
}

bool json_get_bool(const struct json *object, const char *key)
{
    const struct json *value = json_get(object, key);
    return value && value->type == JSON_BOOL && value->boolean;
}

uint64_t json_get_uint(const struct json *object, const char *key, uint64_t fallback)
{
    uint64_t value;
    return json_as_uint(json_get(object, key), &value) ? value : fallback;
}

const char *json_as_string(const struct json *value)
{
    return value && value->type == JSON_STRING ? value->text : NULL;
}

bool json_as_uint(const struct json *value, uint64_t *ret)
{
    return value && value->type == JSON_NUMBER && parse_uint(value->text, ret);
}

bool json_as_int(const struct json *value, int64_t *ret)
{
    if (!value || value->type != JSON_NUMBER)
        return false;
    bool negative = value->text[0] == '-';
    uint64_t magnitude;
    if (!parse_uint(value->text + negative, &magnitude) ||
        magnitude > (uint64_t)INT64_MAX + negative)
        return false;
    *ret = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

const char **json_as_strings(struct arena *arena, const struct json *array)
{
    const char **list = arena_array(arena, (array ? array->count : 0) + 1, sizeof(*list));
    size_t count = 0;
    JSON_FOREACH(item, array)
        if (item->type == JSON_STRING)
            list[count++] = item->text;
    return list;
}

const char *json_type_name(enum json_type type)
{
    static const char *const names[] = {
        [JSON_NULL] = "null",       [JSON_BOOL] = "true or false", [JSON_NUMBER] = "a number",
        [JSON_STRING] = "a string", [JSON_ARRAY] = "a list",       [JSON_OBJECT] = "an object",
    };
    return names[type];
}

struct json *json_new(struct arena *arena, enum json_type type)
{
    struct json *value = arena_new(arena, struct json);
    value->type = type;
    value->arena = arena;
    return value;
}

struct json *json_add(struct json *parent, const char *key, enum json_type type)
{
    struct json *value = json_new(parent->arena, type);
    value->key = key ? arena_strdup(parent->arena, key) : NULL;
    *(parent->last ? &parent->last->next : &parent->first) = value;
    parent->last = value;
    parent->count++;
    return value;
}

struct json *json_add_object(struct json *parent, const char *key)
{
    return json_add(parent, key, JSON_OBJECT);
}

struct json *json_add_array(struct json *parent, const char *key)
{
    return json_add(parent, key, JSON_ARRAY);
}

void json_add_string(struct json *parent, const char *key, const char *text)
{
    if (text)
        json_add(parent, key, JSON_STRING)->text = arena_strdup(parent->arena, text);
}

struct json *json_add_strings(struct json *parent, const char *key, const char *const *list)
{
    if (!list)
        return NULL;
    struct json *array = json_add_array(parent, key);
    for (; *list; list++)
        json_add_string(array, NULL, *list);
    return array;
}

struct json *json_add_copy(struct json *parent, const char *key, const struct json *value)
{
    if (!value)
        return NULL;
    struct json *copy = json_add(parent, key, value->type);
    copy->line = value->line;
    copy->boolean = value->boolean;
    copy->text = value->text ? arena_strdup(parent->arena, value->text) : NULL;
    JSON_FOREACH(item, value)
        json_add_copy(copy, item->key, item);
    return copy;
}

void json_add_printf(struct json *parent, const char *key, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    json_add(parent, key, JSON_STRING)->text = arena_vprintf(parent->arena, format, args);
    va_end(args);
}

void json_add_bool(struct json *parent, const char *key, bool value)
{
    json_add(parent, key, JSON_BOOL)->boolean = value;
}

void json_add_uint(struct json *parent, const char *key, uint64_t value)
{
    json_add(parent, key, JSON_NUMBER)->text = arena_printf(parent->arena, "%" PRIu64, value);
}

void json_add_int(struct json *parent, const char *key, int64_t value)
{
    json_add(parent, key, JSON_NUMBER)->text = arena_printf(parent->arena, "%" PRId64, value);
}

void json_add_millionths(struct json *parent, const char *key, uint64_t millionths)
{
    json_add(parent, key, JSON_NUMBER)->text =
        arena_strdup(parent->arena, format_millionths(millionths).text);
}

void json_remove(struct json *object, const char *key)
{
    struct json *previous = NULL;
    JSON_FOREACH(member, object) {
        if (text_is(member->key, key)) {
            *(previous ? &previous->next : &object->first) = member->next;
            if (object->last == member)
                object->last = previous;
            object->count--;
            return;
        }
        previous = member;
    }
}
