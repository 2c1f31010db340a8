#include "base/text.h"

#include <string.h>

bool text_is(const char *text, const char *other)
{
    return text && other && strcmp(text, other) == 0;
}

const char *text_after(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    return text && strncmp(text, prefix, size) == 0 ? text + size : NULL;
}

bool text_ends_with(const char *text, const char *suffix)
{
    size_t size = strlen(text), suffix_size = strlen(suffix);
    return size >= suffix_size && strcmp(text + size - suffix_size, suffix) == 0;
}

bool text_in(const char *text, const char *const *list)
{
    for (; list && *list; list++)
        if (text_is(text, *list))
            return true;
    return false;
}

uint64_t text_hash(const char *text)
{
    uint64_t value = UINT64_C(14695981039346656037);
    for (; *text; text++)
        value = (value ^ (uint8_t)*text) * UINT64_C(1099511628211);
    return value;
}

bool utf8_take(struct span *span, uint32_t *ret)
{
    static const uint32_t smallest[] = { 0, 0x80, 0x800, 0x10000 };
    struct span rest = *span;
    uint32_t value;
    if (!span_take_uint(&rest, 1, &value) || (value >= 0x80 && value < 0xc0) || value >= 0xf8)
        return false;

    unsigned following = (value >= 0xc0) + (value >= 0xe0) + (value >= 0xf0);
    if (following > 0)
        value &= 0x3fU >> following;
    for (unsigned i = 0; i < following; i++) {
        uint32_t byte;
        if (!span_take_uint(&rest, 1, &byte) || (byte & 0xc0) != 0x80)
            return false;
        value = value << 6 | (byte & 0x3f);
    }
    if (value < smallest[following] || value > 0x10ffff || (value >= 0xd800 && value <= 0xdfff))
        return false;
    *span = rest;
    *ret = value;
    return true;
}

bool utf8_is_valid(struct span span)
{
    uint32_t codepoint;
    while (span.size > 0)
        if (!utf8_take(&span, &codepoint))
            return false;
    return true;
}

int text_begin_file(struct span *text, struct error *err)
{
    /* With no byte order mark, the first character of such a file is still half NUL. */
    if (span_accept(text, "\xff\xfe") || span_accept(text, "\xfe\xff") ||
        (text->size >= 2 && !text->data[0] != !text->data[1]))
        return fail(err, -EINVAL, "is saved as UTF-16 or UTF-32; save it as UTF-8");
    span_accept(text, "\xef\xbb\xbf");
    return 0;
}

bool codepoint_is_control(uint32_t codepoint)
{
    return codepoint < 0x20 || (codepoint >= 0x7f && codepoint <= 0x9f) ||
           (codepoint >= 0x2028 && codepoint <= 0x202e) ||
           (codepoint >= 0x2066 && codepoint <= 0x2069);
}

void text_append_escaped(struct buffer *out, struct span text)
{
    while (text.size > 0) {
        struct span rest = text;
        uint32_t value;
        if (utf8_take(&rest, &value) && !codepoint_is_control(value)) {
            buffer_append(out, text.data, text.size - rest.size);
            text = rest;
        } else if (span_take_uint(&text, 1, &value)) {
            buffer_printf(out, "\\x%02x", value);
        }
    }
}

char *text_escape(struct arena *arena, const char *text)
{
    BUFFER(escaped);
    text_append_escaped(&escaped, span_of_text(text));
    return arena_strdup(arena, buffer_text(&escaped));
}

void text_append_repaired(struct buffer *out, struct span text)
{
    while (text.size > 0) {
        struct span before = text;
        uint32_t codepoint;
        if (utf8_take(&text, &codepoint))
            buffer_append(out, before.data, before.size - text.size);
        else if (span_skip(&text, 1))
            buffer_append_text(out, "\xef\xbf\xbd");
    }
}
