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

bool url_path_canonical(struct span path, struct buffer *out)
{
    if (!span_accept(&path, "/"))
        return false;
    buffer_append_text(out, "/");
    while (path.size > 0) {
        struct span segment;
        bool more = span_take_until(&path, '/', &segment);
        if ((!more && !span_take(&path, path.size, &segment)) || !is_plain_segment(segment))
            return false;
        append_segment(segment, out);
        buffer_append_text(out, more ? "/" : "");
    }
    return true;
}

bool url_path_is_pattern(const char *pattern)
{
    for (const char *star = pattern; (star = strchr(star, '*')); star++)
        if (star == pattern || star[-1] != '/' || (star[1] != '/' && star[1] != '\0'))
            return false;
    return true;
}

bool url_path_matches(const char *pattern, const char *path)
{
    for (; *pattern; pattern++) {
        if (text_is(pattern, "*"))
            return true;
        size_t size = *pattern == '*' ? strcspn(path, "/") : *pattern == *path;
        if (size == 0)
            return false;
        path += size;
    }
    return *path == '\0';
}
