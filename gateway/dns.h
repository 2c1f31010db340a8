/* The DNS that a stub resolver speaks: one question in, at most one address out. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

enum {
    DNS_MESSAGE_MAX = 4096,
    DNS_TYPE_A = 1,
    DNS_TYPE_AAAA = 28,
};

enum dns_status {
    DNS_OK = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_NO_SUCH_NAME = 3,
    DNS_REFUSED = 5,
};

struct dns_query {
    uint16_t id, type;
    bool wants_recursion;
    struct span question; /* as it came, since some resolvers check its letter case */
    char name[256];       /* dotted; a dot or an unprintable byte within a label becomes "?" */
};

/* -EBADMSG deserves DNS_FORMAT_ERROR, for which `ret` is filled. -ENOMSG deserves no reply. */
MUST_CHECK int dns_parse_query(struct span message, struct dns_query *ret);
/* An `ipv4` of 0 is no answer. */
void dns_write_reply(struct buffer *out, const struct dns_query *query, enum dns_status status,
                     uint32_t ipv4);
