/* Memory that is freed all at once.
 *
 * Every input is bounded before it is stored, so a failed allocation means that the host is out of
 * memory. The process then aborts, which ends its sandbox or its network: it fails closed. */
#pragma once

#include <stdarg.h>
#include <stddef.h>

#include "base/macro.h"

struct arena {
    struct arena_block *blocks;
};

void *must_realloc(void *pointer, size_t size) __attribute__((returns_nonnull));
void *must_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

/* Zeroed, and aligned for any type. */
void *arena_array(struct arena *arena, size_t count, size_t size) __attribute__((returns_nonnull));
#define arena_new(arena, type) ((type *)arena_array(arena, 1, sizeof(type)))

/* Copies `size` bytes and adds a NUL. */
char *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_strdup(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF(2, 3);
char *arena_vprintf(struct arena *arena, const char *format, va_list args) PRINTF(2, 0);

void arena_free(struct arena *arena);
#define ARENA(name) CLEANUP(arena_free) struct arena name = { 0 }
