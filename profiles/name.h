/* Host names, and the HOST:PORT that rules, URLs and requests are made of. Pure. */
#pragma once

#include "profiles/address.h"

enum {
    NAME_LENGTH_MAX = 253
};

/* In its one spelling: lower case, with no dot at the end. */
struct name {
    char text[NAME_LENGTH_MAX + 1];
};

/* Labels of letters, digits, "-" and "_". Refuses what a resolver might read as an address, such
 * as 2130706433 or 0x7f.1. */
MUST_CHECK bool name_parse(struct span text, struct name *ret);
/* How many labels `name` has in front of `domain`; 0 if it is not beneath it. */
unsigned name_labels_above(const char *name, const char *domain);
bool name_is_metadata(const char *name);

/* One name or one address, and a port. */
struct endpoint {
    struct name name; /* empty for an address */
    struct address address;
    uint16_t port;
};

struct endpoint_text {
    char text[NAME_LENGTH_MAX + 8];
};

/* 1 to 65535. */
MUST_CHECK bool port_parse(struct span text, uint16_t *ret);
/* Splits HOST[:PORT] or [IPV6][:PORT]. The brackets are removed; `ret_port` may come out empty. */
MUST_CHECK bool host_port_split(struct span text, struct span *ret_host, struct span *ret_port);
/* With a `default_port` of 0, the port must be given. */
MUST_CHECK bool endpoint_parse(struct span text, uint16_t default_port, struct endpoint *ret);
/* Leaves the port out if it is `default_port`. */
struct endpoint_text endpoint_format(const struct endpoint *endpoint, uint16_t default_port);
bool endpoint_is(const struct endpoint *one, const struct endpoint *other);
bool endpoint_is_metadata(const struct endpoint *endpoint);

static inline bool endpoint_has_name(const struct endpoint *endpoint)
{
    return endpoint->name.text[0] != '\0';
}

struct url {
    bool tls;
    struct endpoint origin;
    struct span rest; /* the path and all after it, unchecked: empty, or from "/" */
};

/* http or https, with no user or password. */
MUST_CHECK bool url_parse(struct span text, struct url *ret);
