/* Bytes that grow at the end. The caller bounds what it adds. */
#pragma once

#include <stddef.h>

#include "base/macro.h"

struct buffer {
    char *data; /* NULL until the first append, and NUL-terminated after it */
    size_t size;
    size_t capacity;
};

void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);
/* Appends, and forgets from the front: it holds the last `keep` bytes, and at most twice that. */
void buffer_append_last(struct buffer *buffer, const void *data, size_t size, size_t keep);
/* Removes `size` bytes from the front. */
void buffer_consume(struct buffer *buffer, size_t size);
/* Never NULL. */
const char *buffer_text(const struct buffer *buffer);

void buffer_free(struct buffer *buffer);
#define BUFFER(name) CLEANUP(buffer_free) struct buffer name = { 0 }
