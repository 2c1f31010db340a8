/* The pick that is in force, and the open connections that rest on it.
 *
 * The monitor owns the pick. When it sends a new one, each connection that it does not allow is
 * reset, and the monitor is told once the last of them has closed its sockets. */
#pragma once

#include <sys/queue.h>

#include "gateway/services.h"

struct permit {
    struct accepted *accepted;
    bool (*holds)(struct gateway *gateway, const void *context); /* must not wait */
    const void *context;
    bool revoked;
    LIST_ENTRY(permit) link;
};

/* Before anything is dialled. False, with nothing to end, if it does not hold now. */
MUST_CHECK bool permit_begin(struct permit *permit);
/* Once nothing is open to the outside. */
void permit_end(struct permit *permit);

/* `message` is the monitor's "start", whose pick needs no answer, or its "pick". */
void permits_follow(struct gateway *gateway, const struct json *message, bool answer);
/* Asks the monitor to seal the sandbox, and returns once it has. */
MUST_CHECK int permits_await_seal(void);
