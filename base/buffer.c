#include "base/buffer.h"

#include <string.h>

#include "base/arena.h"
#include "base/wipe.h"

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    size_t needed = buffer->size + size + 1;
    if (!buffer->data || needed > buffer->capacity) {
        buffer->capacity = LARGER(needed, buffer->capacity * 2);
        buffer->data = wipe_realloc(buffer->data, buffer->capacity);
    }
    if (size > 0)
        memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    ARENA(arena);
    va_list args;
    va_start(args, format);
    buffer_append_text(buffer, arena_vprintf(&arena, format, args));
    va_end(args);
}

void buffer_append_last(struct buffer *buffer, const void *data, size_t size, size_t keep)
{
    size_t taken = SMALLER(size, keep);
    if (taken < size || buffer->size + taken > 2 * keep)
        buffer_consume(buffer, buffer->size - SMALLER(buffer->size, keep - taken));
    if (taken > 0)
        buffer_append(buffer, (const char *)data + size - taken, taken);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    size = SMALLER(size, buffer->size);
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size + 1);
}

const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

void buffer_free(struct buffer *buffer)
{
    wipe_free(buffer->data);
    *buffer = (struct buffer){ 0 };
}
