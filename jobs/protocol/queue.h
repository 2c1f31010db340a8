/* How a pool and its queue talk.
 *
 * The pool executes runmoat-queue with a link, its listening socket, and one argument: what
 * offer_describe gives, with "version", "jobs" and "jobs_each".
 *
 *     pool (root)                 queue (confined)
 *                           <-    as message_answer, once it is confined
 *                           <-    a queue_request, with a caller's connection
 *     a uid_t               ->    once for each request to serve, when that user's place is free
 *
 * The queue has read members' bytes, so the pool takes its word for nothing that matters. */
#pragma once

#include <stdint.h>

enum {
    QUEUE_VERSION = 1,
    QUEUE_LINK = 3,
    QUEUE_LISTENER = 4,
    POOL_JOBS_MAX = 256
};

enum queue_action {
    QUEUE_CLOSE, /* which can block: see jobs/protocol/connection.h */
    QUEUE_SEND_STATUS,
    QUEUE_SERVE,         /* with a sandbox that is ready, if there is one */
    QUEUE_SERVE_SESSION, /* the same for a session */
    QUEUE_SERVE_COLD,    /* with one that is booted for the order */
};

struct queue_request {
    uint32_t action;
    uint32_t waiting; /* other callers, for the status */
};
