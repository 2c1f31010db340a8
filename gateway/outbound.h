/* A connection from the sandbox, once its destination is allowed. */
#pragma once

#include "gateway/dial.h"

struct outbound {
    struct gateway *gateway;
    struct socket_stream *inside, outside;
    struct target target;
    const struct egress_rule *rule;
    const struct egress_rule *unpicked_rule; /* the profile's, if a person was asked instead */
    struct traffic traffic;
    struct error err;
};

/* These three fail with the outbound's `err` set. `what` says where the sandbox claimed a server's
 * name: "the Host header". */
MUST_CHECK int outbound_check_server(struct outbound *outbound, const char *what,
                                     const char *claimed);
MUST_CHECK int outbound_dial(struct outbound *outbound);
/* In http_relay.c. */
MUST_CHECK int outbound_relay_http(struct outbound *outbound);
