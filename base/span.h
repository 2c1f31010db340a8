/* The one cursor that parsers read through. A nested length becomes a smaller span, and a read that
 * does not fit returns false and leaves the span as it was. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macro.h"

struct span {
    const uint8_t *data;
    size_t size;
};

struct span span_of(const void *data, size_t size);
struct span span_of_text(const char *text);

MUST_CHECK bool span_take(struct span *span, size_t size, struct span *ret);
MUST_CHECK bool span_skip(struct span *span, size_t size);
/* A big-endian integer of `width` bytes, at most 4. */
MUST_CHECK bool span_take_uint(struct span *span, size_t width, uint32_t *ret);
/* A big-endian length of `width` bytes, and then that many bytes. */
MUST_CHECK bool span_take_sized(struct span *span, size_t width, struct span *ret);
/* What comes before the first `delimiter`, which is consumed too. */
MUST_CHECK bool span_take_until(struct span *span, char delimiter, struct span *ret);
/* The same, but the end of a non-empty span also ends a field. */
MUST_CHECK bool span_take_field(struct span *span, char delimiter, struct span *ret);
/* The next run of bytes that are not ASCII white space. */
MUST_CHECK bool span_take_word(struct span *span, struct span *ret);
/* One or more digits that fit 64 bits. */
MUST_CHECK bool span_take_decimal(struct span *span, uint64_t *ret);
/* The longest start, perhaps empty, of ASCII letters, digits and `others`. */
struct span span_take_alnum(struct span *span, const char *others);
/* The longest start, perhaps empty, with no NUL and none of `stops`. */
struct span span_take_before(struct span *span, const char *stops);
/* Consumes `prefix` if the span starts with it. */
bool span_accept(struct span *span, const char *prefix);

/* Without ASCII white space at either end. */
struct span span_trim(struct span span);
bool span_is(struct span span, const char *text);
bool span_is_nocase(struct span span, const char *text);
/* Whether it is not empty, and holds only ASCII letters, digits and `others`. */
bool span_is_alnum(struct span span, const char *others);
