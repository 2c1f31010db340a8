#include "admin/engines/toml.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

enum {
    PATH_SIZE_MAX = 1024
};

struct scanner {
    struct arena *arena;
    struct error *err;
    struct span all, rest;
    struct toml_item *first, **end;
    size_t count;
    unsigned depth;
    const char *table; /* the last header */
};

static int peek(const struct scanner *s)
{
    return s->rest.size > 0 ? s->rest.data[0] : -1;
}

static size_t position(const struct scanner *s)
{
    return s->all.size - s->rest.size;
}

static struct span take_while(struct scanner *s, const char *others, bool alphanumeric)
{
    struct span run = { s->rest.data };
    while (peek(s) > 0 && ((alphanumeric && isalnum(peek(s))) || strchr(others, peek(s))) &&
           span_skip(&s->rest, 1))
        run.size++;
    return run;
}

static bool accept_newline(struct scanner *s)
{
    return span_accept(&s->rest, "\n") || span_accept(&s->rest, "\r\n");
}

static void skip_blanks_and_comment(struct scanner *s)
{
    take_while(s, " \t", false);
    if (peek(s) == '#')
        while (peek(s) != '\n' && peek(s) != '\r' && span_skip(&s->rest, 1))
            continue;
}

static void skip_lines(struct scanner *s)
{
    do
        skip_blanks_and_comment(s);
    while (accept_newline(s));
}

/* Only names and paths are ever compared, so any other escape may stay as it was written. */
static void take_escape(struct scanner *s, struct buffer *out)
{
    struct span rest = s->rest, hex, byte;
    char digits[3] = { 0 };
    if (span_accept(&rest, "u00") && span_take(&rest, 2, &hex))
        memcpy(digits, hex.data, 2);
    unsigned long code = isxdigit((unsigned char)digits[1]) ? strtoul(digits, NULL, 16) : 0;
    if (code > 0 && code < 0x80) {
        buffer_append(out, &(char){ (char)code }, 1);
        s->rest = rest;
    } else if ((peek(s) == '"' || peek(s) == '\\') && span_take(&s->rest, 1, &byte)) {
        buffer_append(out, byte.data, 1);
    } else {
        buffer_append_text(out, "\\");
    }
}

static int take_string(struct scanner *s, bool may_span_lines, struct buffer *out)
{
    bool literal = peek(s) == '\'';
    const char *quote = literal ? "'" : "\"", *triple = literal ? "'''" : "\"\"\"";
    bool multiline = may_span_lines && span_accept(&s->rest, triple);
    if (multiline)
        accept_newline(s);
    else
        span_accept(&s->rest, quote);

    while (!span_accept(&s->rest, multiline ? triple : quote)) {
        struct span byte;
        if (!literal && span_accept(&s->rest, "\\"))
            take_escape(s, out);
        else if ((multiline || peek(s) != '\n') && span_take(&s->rest, 1, &byte))
            buffer_append(out, byte.data, 1);
        else
            return fail(s->err, -EINVAL, "a string has no closing quote");
    }
    for (int extra = 0; multiline && extra < 2 && span_accept(&s->rest, quote); extra++)
        buffer_append_text(out, quote);
    return 0;
}

static int take_key_part(struct scanner *s, struct buffer *path)
{
    size_t start = path->size;
    if (peek(s) == '"' || peek(s) == '\'') {
        int r = take_string(s, false, path);
        for (size_t i = start; i < path->size; i++)
            if (path->data[i] == TOML_DOT[0])
                path->data[i] = '?';
        return r;
    }
    struct span bare = take_while(s, "_-", true);
    buffer_append(path, bare.data, bare.size);
    return bare.size > 0 ? 0 : fail(s->err, -EINVAL, "a key is missing");
}

static int take_key(struct scanner *s, const char *table, const char **ret)
{
    BUFFER(path);
    buffer_append_text(&path, table);
    do {
        buffer_append_text(&path, path.size > 0 ? TOML_DOT : "");
        take_while(s, " \t", false);
        int r = take_key_part(s, &path);
        if (r < 0)
            return r;
        take_while(s, " \t", false);
    } while (span_accept(&s->rest, "."));
    if (path.size > PATH_SIZE_MAX)
        return fail(s->err, -EINVAL, "a key is longer than %d bytes", PATH_SIZE_MAX);
    *ret = arena_strdup(s->arena, buffer_text(&path));
    return 0;
}

/* A NULL `path` adds nothing: tables within arrays are passed over. */
static int add_item(struct scanner *s, enum toml_kind kind, const char *path, const char *text)
{
    if (!path)
        return 0;
    if (++s->count > TOML_ITEMS_MAX)
        return fail(s->err, -EINVAL, "more than %d keys", TOML_ITEMS_MAX);
    struct toml_item *item = arena_new(s->arena, struct toml_item);
    *item = (struct toml_item){ kind, path, text, .nested = s->depth > 0 };
    *s->end = item;
    s->end = &item->next;
    return 0;
}

static int take_value(struct scanner *s, const char *path, bool element);

static int take_pair(struct scanner *s, const char *table)
{
    const char *path;
    int r = take_key(s, table ?: "", &path);
    if (r < 0)
        return r;
    if (!span_accept(&s->rest, "="))
        return fail(s->err, -EINVAL, "\"=\" must follow a key");
    take_while(s, " \t", false);
    return take_value(s, table ? path : NULL, false);
}

/* The inside of an array or an inline table. */
static int take_members(struct scanner *s, const char *path, const char *closer)
{
    if (++s->depth > TOML_DEPTH_MAX)
        return fail(s->err, -EINVAL, "nested more than %d deep", TOML_DEPTH_MAX);
    skip_lines(s);
    for (bool more = true; !span_accept(&s->rest, closer); skip_lines(s)) {
        if (!more)
            return fail(s->err, -EINVAL, "\",\" or \"%s\" is missing", closer);
        int r = closer[0] == ']' ? take_value(s, path, true) : take_pair(s, path);
        if (r < 0)
            return r;
        skip_lines(s);
        more = span_accept(&s->rest, ",");
    }
    s->depth--;
    return 0;
}

/* A number, a date or a boolean. A date may have a space before its time. */
static int take_scalar(struct scanner *s, struct buffer *out)
{
    struct span word = span_trim(take_while(s, "_+-.: ", true));
    buffer_append(out, word.data, word.size);
    return word.size > 0 ? 0 : fail(s->err, -EINVAL, "a value is missing");
}

static int take_value(struct scanner *s, const char *path, bool element)
{
    bool array = span_accept(&s->rest, "[");
    if (array || span_accept(&s->rest, "{")) {
        path = element ? NULL : path;
        int r = add_item(s, array ? TOML_ARRAY : TOML_INLINE_TABLE, path, NULL);
        return r < 0 ? r : take_members(s, path, array ? "]" : "}");
    }
    BUFFER(text);
    bool string = peek(s) == '"' || peek(s) == '\'';
    int r = string ? take_string(s, true, &text) : take_scalar(s, &text);
    if (r < 0)
        return r;
    enum toml_kind kind = string ? TOML_STRING : TOML_SCALAR;
    return add_item(s, element ? TOML_ELEMENT : kind, path,
                    arena_strdup(s->arena, buffer_text(&text)));
}

static int take_header(struct scanner *s)
{
    bool array = span_accept(&s->rest, "[");
    int r = take_key(s, "", &s->table);
    if (r < 0)
        return r;
    if (!span_accept(&s->rest, array ? "]]" : "]"))
        return fail(s->err, -EINVAL, "a table's name has no closing bracket");
    return add_item(s, array ? TOML_TABLE_ARRAY : TOML_TABLE, s->table, NULL);
}

static int take_line(struct scanner *s)
{
    struct toml_item **added = s->end;
    size_t start = position(s);
    int r = 0;
    skip_blanks_and_comment(s);
    if (span_accept(&s->rest, "["))
        r = take_header(s);
    else if (peek(s) >= 0 && peek(s) != '\n' && peek(s) != '\r')
        r = take_pair(s, s->table);
    if (r < 0)
        return r;
    skip_blanks_and_comment(s);
    if (s->rest.size > 0 && !accept_newline(s))
        return fail(s->err, -EINVAL, "unexpected %s before the end of the line",
                    peek(s) == '\r' ? "carriage return" : "text");
    if (*added) {
        (*added)->start = start;
        (*added)->end = position(s);
    }
    return 0;
}

int toml_parse(struct arena *arena, struct span text, const struct toml_item **ret,
               struct error *err)
{
    if (text.size > 0 && memchr(text.data, '\0', text.size))
        return fail(err, -EINVAL, "line 1: not UTF-8 text");
    struct scanner s = { arena, err, text, text, .end = &s.first, .table = "" };
    while (s.rest.size > 0) {
        int r = take_line(&s);
        if (r >= 0)
            continue;
        unsigned number = 1;
        for (struct span read = span_of(text.data, position(&s)), line;
             span_take_until(&read, '\n', &line);)
            number++;
        return fail_within(err, r, "line %u", number);
    }
    *ret = s.first;
    return 0;
}

const struct toml_item *toml_find(const struct toml_item *items, const char *path)
{
    while (items && !text_is(items->path, path))
        items = items->next;
    return items;
}

const char *toml_text(const struct toml_item *items, const char *path)
{
    const struct toml_item *item = toml_find(items, path);
    return item ? item->text : NULL;
}

const char *toml_within(const char *path, const char *table)
{
    const char *rest = text_after(path, table);
    return rest && rest[0] ? text_after(rest, TOML_DOT) : rest;
}
