/* A container monitor's control socket, which only root can reach. requests.c has the table of all
 * that a monitor can be asked, and shim/control.h is the asking side. */
#pragma once

#include "shim/monitor/monitor.h"

/* A connection. */
struct peer {
    struct monitor *monitor;
    sd_event_source *source;
    int socket;
    struct attached *attached; /* if it is another monitor of this sandbox */
    bool listens;              /* for questions */
    struct peer *next_listener;
};

struct request {
    struct monitor *monitor;
    struct peer *peer; /* NULL for a request that takes turns */
    const struct json *message;
    struct fd_list *fds;
};

/* Returned by a handler that will answer once its events have arrived. */
enum {
    ANSWER_LATER = 1
};

MUST_CHECK int requests_listen(struct monitor *monitor, struct error *err);
/* Makes those that take turns wait, as they do behind one of their own. */
void requests_hold(struct monitor *monitor);
/* Answers the one whose turn it is, if there is one, and goes on to the next. */
void requests_complete(struct monitor *monitor, int result, const struct error *err);
