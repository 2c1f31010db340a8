/* A sandbox's pick, as the verbs and keepers see it. Each of these takes any container of a pod,
 * and acts on the whole sandbox. shim/monitor/picking.c is the other side. */
#pragma once

#include "shim/state.h"

struct network_status {
    const char *allow; /* a list; never NULL */
    bool sealed;
    bool lost; /* the gateway has ended, so nothing passes */
};

/* Works for as long as the state exists, also once the monitor has gone. */
MUST_CHECK int container_get_network(const struct state *state, struct network_status *ret,
                                     struct error *err);

/* Gives a sandbox that has not started its first pick, which is no change on record. */
MUST_CHECK int container_preset_network(const struct state *state, const char *allow, bool sealed,
                                        struct error *err);

/* These two return once every connection that is no longer allowed has been reset. */

/* Replaces the pick, unless `list` is NULL. `caller` is a session's owner, or NULL for the
 * operator. The result is what `network --json` prints. */
MUST_CHECK int container_change_network(const struct state *state, const char *list,
                                        const uid_t *caller, struct json **ret, struct error *err);
/* `by` is "exec" or "container". */
MUST_CHECK int container_seal(const struct state *state, const char *by, struct error *err);
/* Seals the pod if this is a member whose command is the seal. */
MUST_CHECK int container_seal_if_asked(const struct state *state, struct error *err);
