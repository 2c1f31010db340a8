/* A budget of audit events. All of it may be spent at once, and it refills evenly in an hour. */
#pragma once

#include <stdbool.h>

#include "base/macro.h"
#include "base/units.h"

struct budget {
    uint64_t full_at; /* microseconds */
};

static inline bool budget_spend(struct budget *budget, uint64_t size, uint64_t now)
{
    if (size == 0)
        return false;
    uint64_t cost = 3600 * USEC_PER_SEC / size, full_at = LARGER(budget->full_at, now) + cost;
    if (full_at > now + size * cost)
        return false;
    budget->full_at = full_at;
    return true;
}
