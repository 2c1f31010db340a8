/* What root offers to callers, and how a keeper is started with it.
 *
 * runmoat-keeper gets its link as KEEPER_LINK, and the offer as a file of JSON at KEEPER_OFFER.
 * After an upgrade, a pool that is still running executes the new release's keeper. So an offer
 * only ever gains members, and any other change to it or to the link takes a new version. A keeper
 * that cannot use an offer says so on its link, as message_answer does, and ends. */
#pragma once

#include "base/units.h"
#include "cli/invocation.h"

/* How long a sandbox may wait in a pool, and how long its files may take to go in or out. */
#define PARKED_USEC (600 * USEC_PER_SEC)
#define TRANSFER_USEC (300 * USEC_PER_SEC)

#define SESSION_STORE "/var/lib/runmoat/sessions"
#define WARM_DIRECTORY "/var/lib/runmoat/warm"

enum {
    OFFER_VERSION = 1,
    KEEPER_LINK = 3,
    KEEPER_OFFER = 4
};

/* Nothing in an order changes it. */
struct offer {
    const struct invocation *call;
    const struct profile *profile;
    const char *rootfs, *image; /* with neither, the host's /usr */
    const char *pool;           /* its name, or NULL */
    const char *preload;        /* a pool's modules, with commas between them; or NULL */
    uint64_t edition;           /* a new one calls for a new snapshot of those */
};

enum keeper_mode {
    KEEPER_PRIVATE, /* the link is the client's own connection */
    /* A pool sends a client's connection, with the order still unread. The keeper hangs up
     * once it has done with that connection, which the pool then shuts. */
    KEEPER_COLD,
    /* The same, but it first boots and answers with the result, and perhaps a "notice". */
    KEEPER_PARKED,
    KEEPER_PARKED_SESSION,
    KEEPER_EXPIRE, /* it only deletes the sleeping sessions that have expired, and answers */
};

/* Whether it names a file, rather than an image of the local Docker. */
bool image_is_archive(const char *name);
/* A root as a pool and its callers compare it. Both may be NULL. */
MUST_CHECK int offer_name_root(struct arena *arena, const char **rootfs, const char **image,
                               struct error *err);
/* What order_check_offered compares an order with. */
struct json *offer_describe(struct arena *arena, const struct offer *offer);

/* Executes a keeper, and returns the link to it. */
MUST_CHECK int keeper_start(const struct offer *offer, enum keeper_mode mode, struct error *err);
/* The keeper's side of that. Pure. */
MUST_CHECK int offer_read(struct arena *arena, struct span text, struct offer *ret,
                          enum keeper_mode *ret_mode, struct error *err);
