/* A container monitor's control socket. Only root can reach it. */
#pragma once

#include "shim/monitor/monitor.h"

struct server;

struct peer {
    struct server *server;
    struct peer *next;
    sd_event_source *source;
    int socket;

    /* Set for another monitor of this sandbox, which stays connected while it lives. */
    bool attached;
    const char *member, *exec;
    struct arena arena; /* holds those two */
    /* For an exec in a spare place: since when, and the timer that ends it. */
    uint64_t spare_since;
    sd_event_source *spare_timer;
    bool watching; /* see shim/monitor/parked.h */
};

struct request {
    struct monitor *monitor;
    struct peer *peer;
    const struct json *message;
    const struct fd_list *fds;
};

struct request_handler {
    const char *name; /* NULL ends the table */
    int (*handle)(const struct request *request, struct error *err);
};

struct server {
    struct monitor *monitor;
    const struct request_handler *handlers;
    /* An attached peer has gone without a "detach". */
    void (*on_lost)(struct monitor *monitor, const struct peer *peer);
    struct peer *peers;
};

/* Serves `handlers`, and the requests that every container takes: "signal" and "resumed". */
MUST_CHECK int server_listen(struct server *server, struct error *err);

/* Handlers for "attach" and "detach". An engine's probe is an exec like any other, and must not
 * fail because limits.execs is full. So an exec that says "spare" may then take one of a few spare
 * places, for a short while or until an ordinary place comes free. */
int server_attach(const struct request *request, struct error *err);
int server_detach(const struct request *request, struct error *err);

/* Has one attached monitor print a notice, or all of them. */
void server_tell(const struct peer *peer, const char *notice);
void server_broadcast(const struct server *server, const char *notice);
