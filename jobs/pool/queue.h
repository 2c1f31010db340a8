/* A pool's connections, from their arrival until a keeper has them. Every order is read at once,
 * even when the pool is full, since it may be meant for another pool. */
#pragma once

#include <limits.h>
#include <systemd/sd-event.h>

#include "base/json.h"

struct arrival {
    struct queue *queue;
    struct arrival *next;
    int socket;
    uid_t uid;
    sd_event_source *source;
    sd_event_source *timeout; /* until the order has come */
    bool may_park;
};

#define MUST_WAIT UINT_MAX

struct queue {
    sd_event *event;
    void *context;
    /* Returns 1 to have it wait its turn, 0 once it is answered, or an error to answer with. */
    int (*screen)(void *context, struct arrival *arrival, const struct json *message,
                  struct error *err);
    /* The lowest is served first, and among equals the oldest. May be MUST_WAIT. */
    unsigned (*rank)(void *context, uid_t uid);
    /* Takes the arrival's socket, or returns an error to answer with. */
    int (*serve)(void *context, struct arrival *arrival, struct error *err);

    sd_event_source *listener;
    struct arrival *arrivals; /* oldest first */
    unsigned count;
};

MUST_CHECK int queue_open(struct queue *queue, int listener);
/* Serves those who wait, until all the rest must go on waiting. */
void queue_advance(struct queue *queue);
