#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *error_describe(int code)
{
    switch (abs(code)) {
    case ENOENT:
        return "Not found";
    case EACCES:
        return "Access refused";
    case EBADFD: /* from file_reopen_regular */
        return "Not a regular file";
    default:
        return strerror(abs(code));
    }
}

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->text);
    if (snprintf(err->text + used, sizeof(err->text) - used, ": %s", cause) < 0)
        err->text[used] = '\0';
}

void error_set(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
}

void error_set_cause(struct error *err, int code, const char *format, ...)
{
    int saved = errno;
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    append_cause(err, error_describe(code));
    errno = saved;
}

void error_prefix(struct error *err, const char *format, ...)
{
    struct error inner = *err;
    va_list args;
    va_start(args, format);
    vsnprintf(err->text, sizeof(err->text), format, args);
    va_end(args);
    append_cause(err, inner.text);
}
