/* A pool's keepers: those that boot, those that wait, and those that have a job. */
#pragma once

#include <systemd/sd-event.h>

#include "jobs/protocol/offer.h"

enum slot_state {
    SLOT_BOOTING,
    SLOT_READY,
    SLOT_BUSY,
    SLOT_STATES
};

struct keepers {
    struct offer offer;      /* with no profile, nothing boots */
    unsigned size, sessions; /* how many to keep ready for jobs, and for sessions */
    sd_event *event;
    void *context;
    /* A keeper has become ready or has gone. `failure` is why one could not boot, or NULL. */
    void (*changed)(void *context, const char *failure);
    void (*notice)(void *context, const char *text);
    /* A keeper has done with that user's connection. */
    void (*released)(void *context, uid_t user);

    struct slot *slots;
    unsigned counts[SLOT_STATES];
    sd_event_source *refill;
    uint64_t backoff;
};

MUST_CHECK int keepers_open(struct keepers *keepers, struct error *err);
/* Gives a user's connection to a ready keeper of that mode if there is one, and else to a new one.
 * On success, takes `*connection` and holds it until that keeper hangs up. */
MUST_CHECK int keepers_dispatch(struct keepers *keepers, int *connection, uid_t user,
                                enum keeper_mode mode, struct error *err);
unsigned keepers_count(const struct keepers *keepers, enum keeper_mode mode, enum slot_state state);
unsigned keepers_count_jobs(const struct keepers *keepers, uid_t user);
/* Ends every sandbox that has no job, and soon boots others. */
void keepers_retire(struct keepers *keepers);
