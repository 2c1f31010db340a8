/* resolv.conf and hosts, as an engine wrote them or a caller replaced them. Whatever is not a valid
 * address or name is passed over. Pure. */
#pragma once

#include "profiles/network.h"

enum {
    SEARCH_DOMAINS_MAX = 8
};

struct resolv_conf {
    struct address servers[RESOLVERS_MAX];
    size_t server_count;
    struct name search[SEARCH_DOMAINS_MAX];
    size_t search_count;
    unsigned ndots;
};

void resolv_conf_parse(struct span text, struct resolv_conf *ret);

/* Start with only `rest` set. */
struct hosts_cursor {
    struct span rest, line;
    struct address address;
    struct name name;
};

/* Moves to the next pair of address and name. */
MUST_CHECK bool hosts_next(struct hosts_cursor *cursor);
