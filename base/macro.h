#pragma once

#include <stdlib.h>

#define MUST_CHECK __attribute__((warn_unused_result))
#define PRINTF(format_index, first) __attribute__((format(printf, format_index, first)))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define UNUSED __attribute__((unused))

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

static inline void free_pointer(void *pointer)
{
    free(*(void **)pointer);
}

#define FREED CLEANUP(free_pointer)
