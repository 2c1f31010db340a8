/* A function that can fail returns a negative errno and says why in the caller's `struct error`.
 * The text gains context on the way up and is shown once, at the top. */
#pragma once

#include <errno.h>

#include "base/macro.h"

struct error {
    char text[4096];
};

void error_set(struct error *err, const char *format, ...) PRINTF(2, 3);
/* Appends ": " and the meaning of the errno `code`, of either sign. Keeps errno. */
void error_set_cause(struct error *err, int code, const char *format, ...) PRINTF(3, 4);
void error_prefix(struct error *err, const char *format, ...) PRINTF(2, 3);

/* Like strerror, without the phrases that Docker reads as "the command is missing" (127) or
 * "the command is not executable" (126). */
const char *error_describe(int code);

static inline int negative_errno(void)
{
    int code = -errno;
    return code < 0 ? code : -EIO;
}

/* Macros, so that the static analyser sees the result. `code` is a negative errno, and is
 * evaluated twice. */
#define fail(err, code, ...) (error_set(err, __VA_ARGS__), (code))
#define fail_code(err, code, ...) (error_set_cause(err, code, __VA_ARGS__), (code))
#define fail_errno(err, ...) (error_set_cause(err, errno, __VA_ARGS__), negative_errno())
#define fail_within(err, code, ...) (error_prefix(err, __VA_ARGS__), (code))
