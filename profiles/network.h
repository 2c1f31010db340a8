/* The "network" part of a profile. egress.h applies it. */
#pragma once

#include "profiles/name.h"
#include "profiles/reader.h"

enum {
    RESOLVERS_MAX = 3
};

enum protocol {
    PROTOCOL_BY_PORT,
    PROTOCOL_TLS,
    PROTOCOL_HTTP,
    PROTOCOL_TCP
};
extern const char *const protocol_names[];

struct host_pattern {
    enum {
        HOST_NAME,
        HOST_SUBDOMAINS, /* "*.name" */
        HOST_ANY_NAME,   /* "*" */
        HOST_RANGE,
    } kind;
    const char *name;
    struct address_range range;
};

struct port_range {
    uint16_t first, last;
};

struct range_list {
    const struct address_range *items;
    size_t count;
};

struct egress_rule {
    const char *text; /* as the profile has it */
    struct host_pattern host;
    struct port_range ports;
    enum protocol protocol;
};

struct inbound_rule {
    struct port_range ports;
    struct range_list sources; /* none means any */
};

struct proxy_policy {
    const struct endpoint *address; /* NULL if there is no proxy */
    const char *credentials_file;
    bool resolves_names;
    const struct host_pattern *direct;
    size_t direct_count;
};

struct network_limits {
    uint64_t connections; /* open at once */
    uint64_t lookups;
    uint64_t names;
    uint64_t sent;   /* bytes */
    uint64_t refill; /* how often `lookups` and `sent` start afresh, in microseconds; 0 for never */
    uint64_t audit_events;
};

struct network_policy {
    const struct egress_rule *allow;
    size_t allow_count;
    bool opt_in;             /* nothing applies until a caller picks it */
    const struct pick *pick; /* no key: the gateway and the dialler set it. See pick.h */
    struct range_list private;
    const struct inbound_rule *inbound;
    size_t inbound_count;
    bool peers; /* the other containers on a user-defined network are reachable */
    const struct address *resolvers; /* none means the engine's */
    size_t resolver_count;
    struct proxy_policy proxy;
    struct network_limits limits;
    bool end_on_metadata; /* "on_metadata": "end" rather than "deny" */
};

field_reader read_network;
extern const struct field network_fields[]; /* struct network_policy */

/* The two halves of a rule. Neither judges what it names. */
MUST_CHECK bool host_pattern_parse(struct arena *arena, struct span text, struct host_pattern *ret);
MUST_CHECK bool ports_parse(struct span text, struct port_range *ret);

/* For other sections' destinations. */
MUST_CHECK int reader_check_endpoint(const struct reader *reader, const struct json *value,
                                     const struct endpoint *endpoint);
