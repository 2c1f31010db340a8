#include "profiles/url_path.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

static bool is_one_of(int letter, const char *set)
{
    return letter != '\0' && strchr(set, letter);
}

static bool take_byte(struct span *text, uint8_t *ret, bool *ret_escaped)
{
    struct span taken;
    *ret_escaped = span_accept(text, "%");
    if (!span_take(text, *ret_escaped ? 2 : 1, &taken))
        return false;
    *ret = taken.data[0];
    if (!*ret_escaped)
        return true;
    *ret = (uint8_t)strtoul((char[]){ (char)taken.data[0], (char)taken.data[1], 0 }, NULL, 16);
    return isxdigit(taken.data[0]) && isxdigit(taken.data[1]);
}

bool url_decode(struct span text, struct buffer *out)
{
    while (text.size > 0) {
        uint8_t byte;
        bool escaped;
        if (!take_byte(&text, &byte, &escaped))
            return false;
        buffer_append(out, &byte, 1);
    }
    return true;
}

/* Some servers drop ";parameters" or trailing spaces before they look for "." and "..". */
static bool is_plain_segment(struct span segment)
{
    BUFFER(decoded);
    if (!url_decode(segment, &decoded) || !utf8_is_valid(span_of(decoded.data, decoded.size)))
        return false;
    const char *text = buffer_text(&decoded);
    for (size_t i = 0; i < decoded.size; i++)
        if (iscntrl((unsigned char)text[i]) || is_one_of(text[i], "/\\%?#"))
            return false;
    char after_dots = text[strspn(text, ". ")];
    return after_dots != '\0' && after_dots != ';';
}

static void append_segment(struct span segment, struct buffer *out)
{
    uint8_t byte;
    bool escaped;
    while (take_byte(&segment, &byte, &escaped)) {
        /* A delimiter may mean something else when it is escaped, so it stays as it came. */
        if (isalnum(byte) || is_one_of(byte, "-._~") ||
            (!escaped && is_one_of(byte, "!$&'()*+,;=:@")))
            buffer_append(out, &byte, 1);
        else
            buffer_printf(out, "%%%02X", byte);
    }
}

/* Takes a segment, and returns the slash after it in its one spelling: "/", "%2F" or "". */
static const char *take_segment(struct span *path, struct span *ret)
{
    struct span start = *path;
    for (;;) {
        *ret = span_of(start.data, start.size - path->size);
        if (span_accept(path, "/"))
            return "/";
        if (span_accept(path, ESCAPED_SLASH) || span_accept(path, "%2f"))
            return ESCAPED_SLASH;
        if (!span_skip(path, 1))
            return "";
    }
}

bool url_path_canonical(struct span path, struct buffer *out)
{
    const char *slash = "/";
    if (!span_accept(&path, slash))
        return false;
    buffer_append_text(out, slash);
    while (path.size > 0) {
        struct span segment;
        slash = take_segment(&path, &segment);
        if (!is_plain_segment(segment))
            return false;
        append_segment(segment, out);
        buffer_append_text(out, slash);
    }
    return !text_is(slash, ESCAPED_SLASH);
}

bool url_path_is_pattern(const char *pattern)
{
    for (struct span rest = span_of_text(pattern), segment, before; rest.size > 0;) {
        bool last = !take_segment(&rest, &segment)[0];
        if (!span_take_until(&segment, '*', &before))
            continue;
        /* "/v1*" could be meant for one segment or for all the rest. */
        if (memchr(segment.data, '*', segment.size) ||
            (last && before.size > 0 && segment.size == 0))
            return false;
    }
    return true;
}

static bool accept_span(struct span *text, struct span start)
{
    return start.size <= text->size && memcmp(text->data, start.data, start.size) == 0 &&
           span_skip(text, start.size);
}

static bool is_only_dots(struct span name)
{
    while (span_accept(&name, "."))
        continue;
    return name.size == 0;
}

static bool segment_matches(struct span pattern, struct span segment)
{
    struct span before, middle;
    if (span_is(pattern, "*"))
        return segment.size > 0;
    /* Only a name, and not dots alone, since a server may stop reading at a ":" or a ";" and never
     * see the rest. */
    if (span_take_until(&pattern, '*', &before) &&
        (!accept_span(&segment, before) || segment.size < pattern.size ||
         !span_take(&segment, segment.size - pattern.size, &middle) ||
         !span_is_alnum(middle, "-._~@+") || is_only_dots(middle)))
        return false;
    return accept_span(&segment, pattern) && segment.size == 0;
}

bool url_path_matches(const char *pattern, const char *path)
{
    struct span wanted = span_of_text(pattern), given = span_of_text(path);
    for (;;) {
        struct span part, segment;
        const char *slash = take_segment(&wanted, &part);
        if (!text_is(slash, take_segment(&given, &segment)) || !segment_matches(part, segment))
            return false;
        if (!slash[0])
            return true;
        if (text_is(slash, "/") && span_is(wanted, "*"))
            return !memmem(given.data, given.size, ESCAPED_SLASH, strlen(ESCAPED_SLASH));
    }
}
