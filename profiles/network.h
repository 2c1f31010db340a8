/* The "network" part of a profile. */
#pragma once

#include <stddef.h>

struct network_policy {
    size_t allow_count;
};
