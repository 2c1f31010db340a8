/* What a network policy says of one destination. Pure: the gateway and check-egress share it. */
#pragma once

#include "profiles/network.h"

/* From the least telling to the most. */
enum verdict {
    VERDICT_UNLISTED, /* no rule names it; a person could still allow it */
    VERDICT_UNPICKED, /* the profile has it and the pick has not; the same goes */
    VERDICT_DENIED,
    VERDICT_METADATA,
    VERDICT_ALLOWED,
};

struct decision {
    enum verdict verdict;
    const char *reason;             /* unless allowed: why, and what an operator can do */
    const struct egress_rule *rule; /* if one allowed it, or would if it were picked */
};

/* Of a name that the sandbox asks for. A `port` of 0 is any port. */
struct decision egress_check_name(const struct network_policy *policy, const char *name,
                                  uint16_t port);
/* Of a name that was completed with a search domain. A wildcard then stands for one label only, or
 * *.corp.example with the search domain corp.example would match every name there is. */
struct decision egress_check_completed(const struct network_policy *policy, const char *name,
                                       uint16_t port);

/* Of an address that the sandbox dials. `own`: it is one of the host's. */
struct decision egress_check_address(const struct network_policy *policy, struct address address,
                                     uint16_t port, bool own);
/* Of an address that an allowed name resolved to. */
struct decision egress_check_resolved(const struct network_policy *policy, struct address address,
                                      uint16_t port, bool own);

/* Of what the profile has and the pick has not. */
struct decision egress_unpicked(const struct network_policy *policy);
/* Whether a person may be asked instead. */
bool egress_may_ask(const struct network_policy *policy, struct decision decision);
/* Whether any name is allowed on `port`, or with 0 on any. */
bool egress_allows_a_name(const struct network_policy *policy, uint16_t port);

/* `rule` may be NULL. Never PROTOCOL_BY_PORT. */
enum protocol egress_protocol(const struct egress_rule *rule, uint16_t port);
bool egress_names_ipv6(const struct network_policy *policy);
/* Whether there is a proxy, and `direct` does not list this name or address. */
bool egress_is_proxied(const struct network_policy *policy, const struct endpoint *endpoint);
