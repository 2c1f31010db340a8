/* What a caller picks from a profile's network. Pure.
 *
 * A pick is a filter and never a source of rules: a destination must pass the profile as if there
 * were no pick, and then be in the pick too. So no pick, however it is worded, widens a profile. */
#pragma once

#include "profiles/profile.h"

#define PICK_ALL "all"
#define PICK_NONE "none"
#define PICK_PEERS "peers"

enum {
    PICK_ITEMS_MAX = 256,
    PICK_SIZE_MAX = 16 * 1024
};

struct pick {
    const char *text; /* a list that gives this pick again */
    bool all, peers;
    bool sealed; /* it has nothing, and cannot be replaced */
    const struct egress_rule *destinations;
    size_t destination_count;
    const struct broker **brokers;
    size_t broker_count;
};

#define SEALED_PICK ((struct pick){ PICK_NONE, .sealed = true })

/* A NULL `list` gives what applies until a caller picks. Items that the profile lacks are left out,
 * and appended to the array `outside` unless that is NULL. */
MUST_CHECK int pick_parse(struct arena *arena, const struct profile *profile, const char *list,
                          struct pick *ret, struct json *outside, struct error *err);

/* Appends each item to `array`. For "all", those are the profile's. */
void pick_list_items(const struct profile *profile, const char *list, struct json *array);

/* A NULL pick has everything. */
bool pick_has_broker(const struct pick *pick, const struct broker *broker);
bool pick_has_peers(const struct pick *pick);
