#include "base/arena.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "base/wipe.h"

/* One allocation for each request, so that the sanitizers see every overrun. */
struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

static _Noreturn void out_of_memory(void)
{
    fputs("runmoat: out of memory\n", stderr);
    abort();
}

void *must_realloc(void *pointer, size_t size)
{
    void *result = realloc(pointer, LARGER(size, 1));
    if (!result)
        out_of_memory();
    return result;
}

void *must_calloc(size_t count, size_t size)
{
    void *result = calloc(LARGER(count, 1), LARGER(size, 1));
    if (!result)
        out_of_memory();
    return result;
}

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SIZE_MAX / 2)
        out_of_memory();
    struct arena_block *block = must_calloc(1, sizeof(*block) + total);
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

char *arena_copy(struct arena *arena, const void *data, size_t size)
{
    char *copy = arena_array(arena, size + 1, 1);
    if (size > 0)
        memcpy(copy, data, size);
    return copy;
}

char *arena_strdup(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text));
}

char *arena_vprintf(struct arena *arena, const char *format, va_list args)
{
    /* Not vasprintf, which frees copies unwiped. Most texts are short, and take one pass. */
    char start[256];
    va_list again;
    va_copy(again, args);
    int size = vsnprintf(start, sizeof(start), format, args);
    if (size < 0)
        out_of_memory();
    char *text = arena_array(arena, (size_t)size + 1, 1);
    if ((size_t)size < sizeof(start))
        memcpy(text, start, (size_t)size);
    else
        vsnprintf(text, (size_t)size + 1, format, again);
    va_end(again);
    explicit_bzero(start, sizeof(start));
    return text;
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = arena_vprintf(arena, format, args);
    va_end(args);
    return text;
}

void arena_free(struct arena *arena)
{
    while (arena->blocks) {
        struct arena_block *block = arena->blocks;
        arena->blocks = block->next;
        wipe_free(block);
    }
}
