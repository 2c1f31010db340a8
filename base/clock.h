#pragma once

#include <stdint.h>

/* Microseconds since boot, suspension included: the clock of every deadline. */
uint64_t clock_boot_usec(void);
uint64_t clock_wall_usec(void);

struct timestamp {
    char text[40];
};
/* RFC 3339 in UTC, with microseconds. */
struct timestamp format_timestamp(uint64_t wall_usec);
