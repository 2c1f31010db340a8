/* Connects to an allowed destination. The address that is checked is the one that is dialled. */
#pragma once

#include "gateway/gateway.h"
#include "gateway/search.h"
#include "gateway/sockets.h"

struct target {
    struct endpoint endpoint;          /* if it is an address, that has been allowed already */
    struct candidates candidates;      /* if it is a name */
    const struct tunnel_order *tunnel; /* if it is the proxy */
    struct address_text resolved;      /* set to the last address that was considered for a name */
    bool from_caller;                  /* that address is: see struct answer */
    bool is_peer;
    struct address_text proxy_resolved; /* the same two for the proxy that it was reached through */
    bool proxy_from_caller;
};

/* For an endpoint that the profile gives as an upstream. */
void target_of_upstream(const struct gateway *gateway, const struct endpoint *endpoint,
                        struct target *ret);

/* Of any target: whether what its name and its proxy's resolved to passes under the pick that is in
 * force now. */
bool target_addresses_pass(const struct network_policy *policy, const struct target *target);
/* Of a target that rules have allowed: whether they do under the pick that is in force now. */
bool target_is_still_allowed(const struct network_policy *policy, const struct target *target);

/* An error holds no resolved address, since the sandbox may see it. */
MUST_CHECK int dial(struct gateway *gateway, struct target *target, struct socket_stream *ret,
                    struct error *err);
