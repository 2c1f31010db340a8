/* Strings, and making other people's strings safe to show. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

/* False if either is NULL. */
bool text_is(const char *text, const char *other);
/* What follows `prefix`, or NULL if `text` does not start with it. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);
/* `list` ends with NULL. */
bool text_in(const char *text, const char *const *list);
/* FNV-1a, for names of our own making. Anyone can find two texts with one hash. */
uint64_t text_hash(const char *text);

/* One code point. Refuses overlong forms, surrogates and anything past U+10FFFF. */
MUST_CHECK bool utf8_take(struct span *span, uint32_t *ret);
bool utf8_is_valid(struct span span);
/* Of a file that a person saved: skips UTF-8's byte order mark, and refuses wider encodings. */
MUST_CHECK int text_begin_file(struct span *text, struct error *err);
/* Controls, line separators and direction overrides: what could forge a line or drive a terminal.
 */
bool codepoint_is_control(uint32_t codepoint);

/* Appends `text` as one printable line: controls and bad UTF-8 become \xNN. */
void text_append_escaped(struct buffer *out, struct span text);
/* The same, as a string. */
char *text_escape(struct arena *arena, const char *text);
/* Appends `text` as valid UTF-8: each bad byte becomes U+FFFD. */
void text_append_repaired(struct buffer *out, struct span text);
