/* A caller's pick from the profile's network, and the command that seals it. */
#pragma once

#include "oci/rewrite.h"

#define ALLOW_ANNOTATION "runmoat.allow"
#define GUEST_SEAL GUEST_DIRECTORY "/seal"

struct pick_plan {
    const char *allow;    /* a list with nothing outside the profile */
    struct json *dropped; /* the items that were */
    struct change *changes;
};

/* `list` came with --allow. Refuses as rewrite_spec does. */
MUST_CHECK int rewrite_pick(struct arena *arena, const struct profile *profile, const char *list,
                            struct pick_plan *ret, struct error *err);

/* `command` is without the launcher. */
bool command_is_seal(const char *const *command);
