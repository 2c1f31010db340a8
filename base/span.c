#include "base/span.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

struct span span_of(const void *data, size_t size)
{
    return (struct span){ size > 0 ? data : "", size };
}

struct span span_of_text(const char *text)
{
    return span_of(text, strlen(text));
}

static struct span take_front(struct span *span, size_t size)
{
    struct span front = span_of(span->data, size);
    if (size > 0)
        *span = (struct span){ span->data + size, span->size - size };
    return front;
}

bool span_take(struct span *span, size_t size, struct span *ret)
{
    if (size > span->size)
        return false;
    *ret = take_front(span, size);
    return true;
}

bool span_skip(struct span *span, size_t size)
{
    struct span skipped;
    return span_take(span, size, &skipped);
}

bool span_take_uint(struct span *span, size_t width, uint32_t *ret)
{
    struct span bytes;
    if (width > sizeof(*ret) || !span_take(span, width, &bytes))
        return false;
    *ret = 0;
    for (size_t i = 0; i < bytes.size; i++)
        *ret = *ret << 8 | bytes.data[i];
    return true;
}

bool span_take_sized(struct span *span, size_t width, struct span *ret)
{
    struct span rest = *span;
    uint32_t size;
    if (!span_take_uint(&rest, width, &size) || !span_take(&rest, size, ret))
        return false;
    *span = rest;
    return true;
}

bool span_take_until(struct span *span, char delimiter, struct span *ret)
{
    const uint8_t *end = span->size > 0 ? memchr(span->data, delimiter, span->size) : NULL;
    return end && span_take(span, (size_t)(end - span->data), ret) && span_skip(span, 1);
}

bool span_take_field(struct span *span, char delimiter, struct span *ret)
{
    return span_take_until(span, delimiter, ret) ||
           (span->size > 0 && span_take(span, span->size, ret));
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

bool span_take_word(struct span *span, struct span *ret)
{
    size_t start = 0;
    while (start < span->size && is_space(span->data[start]))
        start++;
    size_t end = start;
    while (end < span->size && !is_space(span->data[end]))
        end++;
    return end > start && span_skip(span, start) && span_take(span, end - start, ret);
}

bool span_take_decimal(struct span *span, uint64_t *ret)
{
    uint64_t value = 0;
    size_t n = 0;
    for (; n < span->size && span->data[n] >= '0' && span->data[n] <= '9'; n++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, span->data[n] - '0', &value))
            return false;
    if (n == 0 || !span_skip(span, n))
        return false;
    *ret = value;
    return true;
}

static bool is_among(uint8_t byte, const char *set)
{
    return byte != '\0' && strchr(set, byte);
}

struct span span_take_alnum(struct span *span, const char *others)
{
    size_t size = 0;
    while (size < span->size && (isalnum(span->data[size]) || is_among(span->data[size], others)))
        size++;
    return take_front(span, size);
}

struct span span_take_before(struct span *span, const char *stops)
{
    size_t size = 0;
    while (size < span->size && span->data[size] != '\0' && !is_among(span->data[size], stops))
        size++;
    return take_front(span, size);
}

bool span_is_alnum(struct span span, const char *others)
{
    return span_take_alnum(&span, others).size > 0 && span.size == 0;
}

bool span_accept(struct span *span, const char *prefix)
{
    size_t size = strlen(prefix);
    return size <= span->size && span_is(span_of(span->data, size), prefix) &&
           span_skip(span, size);
}

struct span span_trim(struct span span)
{
    while (span.size > 0 && is_space(span.data[0]))
        span = span_of(span.data + 1, span.size - 1);
    while (span.size > 0 && is_space(span.data[span.size - 1]))
        span.size--;
    return span;
}

bool span_is(struct span span, const char *text)
{
    return span.size == strlen(text) && (span.size == 0 || memcmp(span.data, text, span.size) == 0);
}

bool span_is_nocase(struct span span, const char *text)
{
    return span.size == strlen(text) &&
           (span.size == 0 || strncasecmp((const char *)span.data, text, span.size) == 0);
}
