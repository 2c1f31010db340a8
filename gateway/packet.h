/* The two ends of a rejected packet. Pure. */
#pragma once

#include "profiles/address.h"

struct packet {
    struct address destination;
    uint8_t protocol;
    uint16_t port; /* 0 unless it is TCP or UDP */
    struct address source;
    uint16_t source_port;
};

/* `bytes` start with an IPv4 or IPv6 header, and may be cut short after it. */
MUST_CHECK bool packet_parse(struct span bytes, struct packet *ret);
