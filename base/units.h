/* Numbers, sizes and durations as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/macro.h"

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define USEC_PER_MS UINT64_C(1000)
#define USEC_PER_SEC UINT64_C(1000000)

/* Digits and nothing else. */
MUST_CHECK bool parse_uint(const char *text, uint64_t *ret);
/* "1.5" in millionths. */
MUST_CHECK bool parse_millionths(const char *text, uint64_t *ret);
/* "512M", "512Mi" and "512 MiB" are 2^20 each, as Docker's -m has it; "512MB" is 10^6 each. */
MUST_CHECK bool parse_size(const char *text, uint64_t *ret_bytes);
/* "90s", "1.5h", "1h 30m", "10 min". A bare number is seconds. */
MUST_CHECK bool parse_duration(const char *text, uint64_t *ret_usec);

/* Returned by value, for use as `format_size(n).text` within one expression. The text is exact:
 * it parses back to the same number. */
struct formatted {
    char text[32];
};
struct formatted format_count(uint64_t value);
struct formatted format_size(uint64_t bytes);
struct formatted format_duration(uint64_t usec);
struct formatted format_millionths(uint64_t millionths);
