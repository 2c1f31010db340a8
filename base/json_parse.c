/* Builds the tree from yajl's callbacks. yajl_tree would cut strings at NUL, saturate numbers and
 * nest without limit. */
#include <string.h>
#include <yajl/yajl_parse.h>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "base/wipe.h"

struct parser {
    struct arena *arena;
    struct error *err;
    struct json *root;
    struct json *open[JSON_DEPTH_MAX];
    size_t depth, values, values_max;
    struct buffer key;
    unsigned line, key_line;
    size_t stop; /* after a syntax error within a line, how much of the text was read */
};

static struct json *add_value(struct parser *p, enum json_type type)
{
    if (++p->values > p->values_max) {
        error_set(p->err, "more than %zu values", p->values_max);
        return NULL;
    }
    struct json *parent = p->depth > 0 ? p->open[p->depth - 1] : NULL, *value;
    bool member = parent && parent->type == JSON_OBJECT;
    if (parent)
        value = json_add(parent, member ? buffer_text(&p->key) : NULL, type);
    else
        value = p->root = json_new(p->arena, type);
    value->line = member ? p->key_line : p->line;
    return value;
}

static bool check_string(struct parser *p, struct span text)
{
    if (memchr(text.data, '\0', text.size))
        error_set(p->err, "a string holds a NUL character");
    else if (!utf8_is_valid(text))
        error_set(p->err, "a string is not valid UTF-8");
    else
        return true;
    return false;
}

static int add_text(struct parser *p, enum json_type type, const void *text, size_t size)
{
    struct json *value = add_value(p, type);
    if (value)
        value->text = arena_copy(p->arena, text, size);
    return value != NULL;
}

static int on_null(void *context)
{
    return add_value(context, JSON_NULL) != NULL;
}

static int on_boolean(void *context, int boolean)
{
    struct json *value = add_value(context, JSON_BOOL);
    if (value)
        value->boolean = boolean;
    return value != NULL;
}

static int on_number(void *context, const char *text, size_t size)
{
    return add_text(context, JSON_NUMBER, text, size);
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    return check_string(context, span_of(text, size)) && add_text(context, JSON_STRING, text, size);
}

static int on_key(void *context, const unsigned char *text, size_t size)
{
    struct parser *p = context;
    buffer_consume(&p->key, p->key.size);
    buffer_append(&p->key, text, size);
    p->key_line = p->line;
    return check_string(p, span_of(text, size));
}

static int open_container(struct parser *p, enum json_type type)
{
    if (p->depth == JSON_DEPTH_MAX) {
        error_set(p->err, "nested more than %d deep", JSON_DEPTH_MAX);
        return 0;
    }
    struct json *value = add_value(p, type);
    if (value)
        p->open[p->depth++] = value;
    return value != NULL;
}

static int on_object(void *context)
{
    return open_container(context, JSON_OBJECT);
}

static int on_array(void *context)
{
    return open_container(context, JSON_ARRAY);
}

struct seen_key {
    const char *text;
    unsigned line;
};

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const struct seen_key *)a)->text, ((const struct seen_key *)b)->text);
}

/* Sorts, since comparing every pair would let a large object stall the parser. */
static int on_object_end(void *context)
{
    struct parser *p = context;
    const struct json *object = p->open[--p->depth];
    FREED struct seen_key *keys = must_calloc(object->count, sizeof(*keys));
    size_t count = 0;
    JSON_FOREACH(member, object)
        keys[count++] = (struct seen_key){ member->key, member->line };
    qsort(keys, count, sizeof(*keys), compare_keys);

    for (size_t i = 1; i < count; i++)
        if (compare_keys(&keys[i - 1], &keys[i]) == 0) {
            p->line = LARGER(keys[i - 1].line, keys[i].line);
            error_set(p->err, "duplicate key \"%.200s\"", keys[i].text);
            return 0;
        }
    return 1;
}

static int on_array_end(void *context)
{
    ((struct parser *)context)->depth--;
    return 1;
}

static const yajl_callbacks callbacks = {
    .yajl_null = on_null,
    .yajl_boolean = on_boolean,
    .yajl_number = on_number,
    .yajl_string = on_string,
    .yajl_start_map = on_object,
    .yajl_map_key = on_key,
    .yajl_end_map = on_object_end,
    .yajl_start_array = on_array,
    .yajl_end_array = on_array_end,
};

/* yajl does not check its allocations, and keeps pieces of the text in them. */
static void *checked_realloc(UNUSED void *context, void *pointer, size_t size)
{
    return wipe_realloc(pointer, size);
}

static void *checked_malloc(UNUSED void *context, size_t size)
{
    return must_realloc(NULL, size);
}

static void checked_free(UNUSED void *context, void *pointer)
{
    wipe_free(pointer);
}

static bool take_escaped_unit(struct span *span, unsigned long *ret)
{
    struct span digits;
    char hex[5] = { 0 };
    if (!span_accept(span, "\\u") || !span_take(span, 4, &digits))
        return false;
    memcpy(hex, digits.data, digits.size);
    *ret = strtoul(hex, NULL, 16);
    return true;
}

/* yajl turns half a surrogate pair into "?" or joins it to whatever escape follows, and lets a
 * string that never ends pass after the last value. No string spans lines, so both show here. */
static const char *find_string_fault(struct span line)
{
    bool inside = false;
    while (line.size > 0) {
        unsigned long unit;
        if (take_escaped_unit(&line, &unit)) {
            if ((unit & 0xfc00) == 0xd800 &&
                (!take_escaped_unit(&line, &unit) || (unit & 0xfc00) != 0xdc00))
                return "a string holds half of a surrogate pair";
        } else if (span_accept(&line, "\"")) {
            inside = !inside;
        } else {
            (void)span_accept(&line, "\\");
            if (!span_skip(&line, 1))
                break;
        }
    }
    return inside ? "a string has no closing quote" : NULL;
}

/* A line at a time, so that the callbacks know where they are. */
static yajl_status feed(struct parser *p, yajl_handle handle, struct span text)
{
    const uint8_t *start = text.data;
    struct span line;
    while (span_take_field(&text, '\n', &line)) {
        yajl_status status = yajl_parse(handle, line.data, line.size);
        if (status == yajl_status_error && line.size > 0)
            p->stop = (size_t)(line.data - start) + yajl_get_bytes_consumed(handle);
        if (status != yajl_status_ok)
            return status;
        const char *fault = find_string_fault(line);
        if (fault) {
            error_set(p->err, "%s", fault);
            return yajl_status_client_canceled;
        }
        status = yajl_parse(handle, (const unsigned char *)"\n", 1);
        if (status != yajl_status_ok)
            return status;
        p->line += text.size > 0;
    }
    return yajl_complete_parse(handle);
}

/* yajl's words for the commonest slips of the hand do not say what to mend. */
static void explain(const char *message, struct span text, size_t stop, struct error *err)
{
    struct span before;
    uint32_t last = 0;
    bool located = stop > 0 && span_take(&text, stop - 1, &before) && utf8_take(&text, &last);
    if (located && strstr(message, "invalid char in json text")) {
        if (last > ' ' && last <= '~')
            error_set(err, "not valid JSON (unexpected \"%c\")", (int)last);
        else
            error_set(err, "not valid JSON (unexpected character U+%04X)", last);
        return;
    }
    before = located ? span_trim(before) : span_of_text("");
    if ((last == '}' || last == ']') && text_after(message, "parse error") && before.size > 0 &&
        before.data[before.size - 1] == ',')
        error_set(err, "not valid JSON (a comma comes before \"%c\")", (int)last);
    else
        error_set(err, "not valid JSON (%.*s)", (int)strcspn(message, "\n"), message);
}

int json_parse(struct arena *arena, struct span text, struct json **ret, struct error *err)
{
    return json_parse_large(arena, text, JSON_VALUES_MAX, ret, err);
}

int json_parse_large(struct arena *arena, struct span text, size_t values_max, struct json **ret,
                     struct error *err)
{
    struct parser p = { .arena = arena, .err = err, .values_max = values_max, .line = 1 };
    yajl_alloc_funcs allocator = { checked_malloc, checked_realloc, checked_free, NULL };
    yajl_handle handle = yajl_alloc(&callbacks, &allocator, &p);

    yajl_status status = feed(&p, handle, text);
    if (status == yajl_status_error) {
        unsigned char *message = yajl_get_error(handle, 0, NULL, 0);
        explain((const char *)message, text, p.stop, err);
        yajl_free_error(handle, message);
    }
    yajl_free(handle);
    buffer_free(&p.key);
    if (status != yajl_status_ok)
        return fail_within(err, -EINVAL, "line %u", p.line);
    *ret = p.root;
    return 0;
}

int json_load(struct arena *arena, int directory, const char *path, size_t limit, struct json **ret,
              struct error *err)
{
    BUFFER(text);
    int r = file_read(directory, path, limit, &text);
    if (r == -EFBIG)
        return fail(err, r, "%s: larger than the limit of %s", path, format_size(limit).text);
    if (r == -EBADFD)
        return fail(err, r, "%s: not a regular file", path);
    if (r < 0)
        return fail_code(err, r, "%s", path);
    r = json_parse(arena, span_of(text.data, text.size), ret, err);
    return r < 0 ? fail_within(err, r, "%s", path) : 0;
}
