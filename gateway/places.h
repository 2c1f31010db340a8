/* The places that network.limits.connections counts, and who gives one up when none is free.
 *
 * A client that has closed and one that has only finished sending both show as a FIN, and nothing
 * tells them apart until there is something to send them. So both keep their place for as long as
 * no other client needs it. Then a place is taken from the destination that has the most of them,
 * which is the one that hangs, and from the one that has been quiet for longest. */
#pragma once

#include <sys/queue.h>

#include "gateway/gateway.h"

/* Starts zeroed. Its holder's tasks are in `scope`, which is cancelled if it loses the place. */
struct place {
    struct socket_stream *client;
    struct task_scope scope;
    uint8_t destination; /* a hash */
    bool held;
    sd_event_source *last_words;
    LIST_ENTRY(place) link;
};

/* False if every place is held by a client that is still there. */
MUST_CHECK bool place_take(struct gateway *gateway, struct place *place,
                           struct socket_stream *client, const struct endpoint *destination);
/* Once the client's stream is closed, whether it has a place or not. */
void place_leave(struct gateway *gateway, struct place *place);

/* For something else that clients queue for: ends the connection if its client may have gone. */
void place_give_way(struct socket_stream *client);
