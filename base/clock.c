#include "base/clock.h"

#include <stdio.h>
#include <time.h>

#include "base/units.h"

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now = { 0 };
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * USEC_PER_SEC + (uint64_t)now.tv_nsec / 1000;
}

uint64_t clock_boot_usec(void)
{
    return read_clock(CLOCK_BOOTTIME);
}

uint64_t clock_wall_usec(void)
{
    return read_clock(CLOCK_REALTIME);
}

struct timestamp format_timestamp(uint64_t wall_usec)
{
    time_t seconds = (time_t)(wall_usec / USEC_PER_SEC);
    struct tm parts = { 0 };
    gmtime_r(&seconds, &parts);

    struct timestamp result;
    size_t used = strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(result.text + used, sizeof(result.text) - used, ".%06uZ",
             (unsigned)(wall_usec % USEC_PER_SEC));
    return result;
}
