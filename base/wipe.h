/* Leaving no secret behind in memory.
 *
 * Arenas, buffers, messages and the JSON parser wipe what they give back, so a copy of a secret
 * lasts as long as its owner. Code that holds one in an arena that lives on wipes it by hand. */
#pragma once

#include <stddef.h>

#include "base/macro.h"

/* A secret travels in one message. A block above this size holds bulk data, and is not wiped. */
enum {
    WIPE_SIZE_MAX = 256 * 1024
};

/* As free and must_realloc. */
void wipe_free(void *block);
void *wipe_realloc(void *block, size_t size) __attribute__((returns_nonnull));

/* Empties each text of a list that ends with NULL, and wipes the stack that earlier calls used.
 * Does nothing for an empty list. */
void wipe_texts(const char *const *list);
/* Moves each text to memory that a forked child finds empty. That is never freed, so this is for a
 * process that does it once. */
MUST_CHECK int wipe_texts_on_fork(const char **list);
