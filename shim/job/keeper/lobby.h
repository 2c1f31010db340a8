/* A pool's connections, from their arrival until a keeper has them. Every order is read at once,
 * even when the pool is full, since it may be meant for another pool. */
#pragma once

#include <systemd/sd-event.h>

#include "base/message.h"

struct arrival {
    struct lobby *lobby;
    struct arrival *next;
    uid_t uid;
    sd_event_source *source, *timeout; /* until the order has come */

    struct fd_list fds; /* the connection, and perhaps a working directory */
    struct buffer order;
    bool may_park;
};

struct lobby {
    sd_event *event;
    void *context;
    /* Returns 1 to have it wait its turn, 0 once it is answered, or an error to answer with. */
    int (*screen)(void *context, struct arrival *arrival, const struct json *message,
                  struct error *err);
    /* The same results, for the one that has waited longest. */
    int (*serve)(void *context, const struct arrival *arrival, struct error *err);

    sd_event_source *listener;
    struct arrival *arrivals; /* oldest first */
    unsigned count;
};

MUST_CHECK int lobby_open(struct lobby *lobby, int listener);
/* Serves those who wait, until one must go on waiting. */
void lobby_advance(struct lobby *lobby);
