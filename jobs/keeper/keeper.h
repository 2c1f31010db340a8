/* A keeper: the root process that owns one sandbox, for one job or one session, and ends with it.
 * jobs/protocol/wire.h has its side of the conversation. */
#pragma once

#include "jobs/protocol/offer.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/wire.h"

/* Serves the one order that comes by KEEPER_LINK, and clears up. */
void keeper_run(const struct offer *offer, enum keeper_mode mode);

/* A client, and what it asked for. */
struct caller {
    int socket;
    uid_t uid;
    gid_t gid;
    struct order order;
    int workdir; /* or -1 */
};

/* Takes who it is from the kernel, and bounds how long it can keep us waiting. */
MUST_CHECK int caller_open(struct arena *arena, int socket, const struct json *message,
                           struct caller *ret, struct error *err);
