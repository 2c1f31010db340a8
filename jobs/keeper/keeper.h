/* A keeper: the root process that owns one sandbox, for one job or one session, and ends with it.
 * jobs/protocol/wire.h has its side of the conversation. */
#pragma once

#include "base/units.h"
#include "cli/invocation.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/wire.h"

/* How long a sandbox may wait in a pool, and how long its files may take to go in or out. */
#define PARKED_USEC (600 * USEC_PER_SEC)
#define TRANSFER_USEC (300 * USEC_PER_SEC)

/* What root has chosen. Nothing in an order changes it. */
struct offer {
    const struct invocation *call;
    const struct profile *profile;
    const char *rootfs, *image; /* with neither, the host's /usr */
};

enum keeper_mode {
    KEEPER_PRIVATE, /* the link is the client's own connection */
    /* A pool sends a client's connection, with the order still unread. The keeper hangs up
     * once it has done with that connection, which the pool then shuts. */
    KEEPER_COLD,
    KEEPER_PARKED, /* the same, but it first boots and answers with the result */
};

/* Forks one, and returns the link to it. */
MUST_CHECK int keeper_start(const struct offer *offer, enum keeper_mode mode, struct error *err);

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
