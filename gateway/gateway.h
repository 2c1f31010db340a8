/* The gateway: the one way in and out of a sandbox.
 *
 * It answers lookups of allowed names with synthetic addresses, so no query leaves. A connection to
 * such an address tells it the name, which it then resolves, checks and has the dialler dial
 * (fence/main.c). It runs as a user of its own, with no files, and reports to the monitor
 * (hooks/network/control.h). */
#pragma once

#include "gateway/stream.h"
#include "hooks/network/resolver_files.h"
#include "profiles/profile.h"

struct totals {
    uint64_t lookups, connections, denied, sent, received, unlogged;
};

struct gateway {
    struct profile profile; /* only its network and brokers */
    const struct network_policy *policy;
    struct resolv_conf resolv_conf;
    char hostname[256]; /* the sandbox's */
    struct totals totals;

    uint64_t send_budget, lookup_budget; /* what is left until the next refill */
    uint64_t open_connections;
    struct waiters connection_closed;
    bool asking;

    /* Each belongs to the file of that name. */
    struct monitor_link *monitor;
    struct names *names;
    struct report *report;
    struct resolver *resolver;
    struct brokers *brokers;
    const struct broker_service *broker_service;
};

struct target;

/* What only the executable with OpenSSL has. */
struct broker_service {
    /* Reads its files, before the gateway is confined. */
    int (*prepare)(struct gateway *gateway, struct arena *arena, struct error *err);
    /* Points `current` at each call's target for as long as that call lasts. */
    void (*serve)(struct gateway *gateway, const struct broker *broker,
                  struct socket_stream *inside, const struct target **current);
};

/* False if network.limits.lookups has no room for it. */
bool gateway_count_lookup(struct gateway *gateway);

/* Returns the exit status. `service` may be NULL. */
int gateway_run(const struct broker_service *service);
