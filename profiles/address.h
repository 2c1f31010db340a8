/* IP addresses and ranges, and how far each can be trusted to be "the internet". Pure. */
#pragma once

#include <netinet/in.h>

#include "base/span.h"

/* An IPv4 address is held in its IPv4-mapped form, so the two spellings cannot be told apart. */
struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address base;
    unsigned bits; /* of all 128 */
};

enum address_class {
    ADDRESS_PUBLIC,
    ADDRESS_PRIVATE,
    ADDRESS_LOOPBACK,
    ADDRESS_RESERVED, /* never a TCP peer, or part of the sandbox's own link */
    ADDRESS_METADATA,
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

struct address_text {
    char text[64];
};

/* Only the canonical forms: no octal, no zone, no brackets. */
MUST_CHECK bool address_parse(struct span text, struct address *ret);
struct address address_of_ipv4(uint32_t host_order);
/* `bytes` holds 4 or 16. */
struct address address_of_bytes(struct span bytes);
struct address address_of_socket(const union socket_address *socket);
/* Returns the size of what it filled. */
socklen_t address_to_socket(struct address address, uint16_t port, union socket_address *ret);

bool address_is_ipv4(struct address address);
/* Its last four bytes, in host order. */
uint32_t address_ipv4(struct address address);
enum address_class address_classify(struct address address);

struct address_text address_format(struct address address);
/* "192.0.2.1:80" or "[2001:db8::1]:80". */
struct address_text address_format_port(struct address address, uint16_t port);

/* ADDRESS or ADDRESS/BITS, with no bit set past the prefix. */
MUST_CHECK bool range_parse(struct span text, struct address_range *ret);
/* An IPv6 range holds no IPv4 address, however wide it is. */
bool range_contains(struct address_range range, struct address address);
/* The class of a block that holds all of the range, else ADDRESS_PUBLIC. */
enum address_class range_classify(struct address_range range);
/* The table behind the classes, a row at a time. False past its end. */
MUST_CHECK bool address_block(size_t index, struct address_range *ret);
struct address_text range_format(struct address_range range);
