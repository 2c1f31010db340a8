#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/span.h"

#define MILLION UINT64_C(1000000)

struct unit {
    uint64_t factor;
    const char *names[6]; /* the first is the one printed */
};

/* Largest first, and ended by a zero factor. */
static const struct unit size_units[] = {
    { 1024 * GIB, { "TiB", "Ti", "T" } },
    { GIB, { "GiB", "Gi", "G" } },
    { MIB, { "MiB", "Mi", "M" } },
    { KIB, { "KiB", "Ki", "K" } },
    { MILLION * MILLION, { "TB" } },
    { 1000 * MILLION, { "GB" } },
    { MILLION, { "MB" } },
    { 1000, { "kB" } },
    { 1, { "B", "", "byte", "bytes" } },
    { 0 },
};

static const struct unit time_units[] = {
    { 86400 * USEC_PER_SEC, { "d", "day", "days" } },
    { 3600 * USEC_PER_SEC, { "h", "hr", "hour", "hours" } },
    { 60 * USEC_PER_SEC, { "m", "min", "mins", "minute", "minutes" } },
    { USEC_PER_SEC, { "s", "", "sec", "secs", "second", "seconds" } },
    { USEC_PER_MS, { "ms" } },
    { 1, { "us" } },
    { 0 },
};

struct decimal {
    uint64_t whole, millionths;
};

static bool take_decimal(struct span *span, struct decimal *ret)
{
    *ret = (struct decimal){ 0 };
    if (!span_take_decimal(span, &ret->whole))
        return false;
    if (!span_accept(span, "."))
        return true;
    size_t before = span->size;
    if (!span_take_decimal(span, &ret->millionths) || before - span->size > 6)
        return false;
    for (size_t digits = before - span->size; digits < 6; digits++)
        ret->millionths *= 10;
    return true;
}

static bool scale(struct decimal number, uint64_t factor, uint64_t *ret)
{
    return !__builtin_mul_overflow(number.whole, factor, ret) &&
           !__builtin_add_overflow(*ret, number.millionths * factor / MILLION, ret);
}

static bool take_quantity(struct span *span, const struct unit *units, uint64_t *ret,
                          bool *ret_bare)
{
    struct decimal number;
    if (!take_decimal(span, &number))
        return false;
    (void)span_accept(span, "\xc2\xa0"); /* word processors put a no-break space before a unit */
    *span = span_trim(*span);

    size_t letters = 0;
    while (letters < span->size && (span->data[letters] | 0x20) >= 'a' &&
           (span->data[letters] | 0x20) <= 'z')
        letters++;
    struct span name;
    if (!span_take(span, letters, &name))
        return false;
    *span = span_trim(*span);
    *ret_bare = letters == 0;

    for (; units->factor > 0; units++)
        for (size_t i = 0; i < LENGTH(units->names) && units->names[i]; i++)
            if (span_is_nocase(name, units->names[i]))
                return scale(number, units->factor, ret);
    return false;
}

bool parse_uint(const char *text, uint64_t *ret)
{
    struct span span = span_of_text(text);
    uint64_t value;
    if (!span_take_decimal(&span, &value) || span.size > 0)
        return false;
    *ret = value;
    return true;
}

bool parse_millionths(const char *text, uint64_t *ret)
{
    struct span span = span_trim(span_of_text(text));
    struct decimal number;
    uint64_t value;
    if (!take_decimal(&span, &number) || span.size > 0 || !scale(number, MILLION, &value))
        return false;
    *ret = value;
    return true;
}

bool parse_size(const char *text, uint64_t *ret_bytes)
{
    struct span span = span_trim(span_of_text(text));
    uint64_t value;
    bool bare;
    if (!take_quantity(&span, size_units, &value, &bare) || span.size > 0)
        return false;
    *ret_bytes = value;
    return true;
}

bool parse_duration(const char *text, uint64_t *ret_usec)
{
    struct span span = span_trim(span_of_text(text));
    uint64_t total = 0;
    for (bool first = true; first || span.size > 0; first = false) {
        uint64_t part;
        bool bare;
        if (!take_quantity(&span, time_units, &part, &bare) ||
            __builtin_add_overflow(total, part, &total))
            return false;
        if (bare && (!first || span.size > 0)) /* "1h30" could mean two things */
            return false;
    }
    *ret_usec = total;
    return true;
}

static struct formatted format_quantity(uint64_t value, const struct unit *unit)
{
    while (unit->factor > 1 && (value == 0 || value % unit->factor != 0))
        unit++;
    struct formatted result;
    snprintf(result.text, sizeof(result.text), "%" PRIu64 "%s", value / unit->factor,
             unit->names[0]);
    return result;
}

struct formatted format_size(uint64_t bytes)
{
    return format_quantity(bytes, size_units);
}

struct formatted format_duration(uint64_t usec)
{
    return usec > 0 ? format_quantity(usec, time_units) : (struct formatted){ "0s" };
}

struct formatted format_millionths(uint64_t millionths)
{
    struct formatted result;
    int end = snprintf(result.text, sizeof(result.text), "%" PRIu64 ".%06" PRIu64,
                       millionths / MILLION, millionths % MILLION);
    while (result.text[end - 1] == '0')
        end--;
    result.text[result.text[end - 1] == '.' ? end - 1 : end] = '\0';
    return result;
}

struct formatted format_count(uint64_t value)
{
    struct formatted result;
    snprintf(result.text, sizeof(result.text), "%" PRIu64, value);
    return result;
}
