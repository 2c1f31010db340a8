/* Search domains: the names that one typed name may stand for. Pure. */
#pragma once

#include "hooks/network/resolver_files.h"
#include "profiles/egress.h"

/* In the order in which a resolver would try them. */
struct candidates {
    struct name names[SEARCH_DOMAINS_MAX + 1];
    bool derived[SEARCH_DOMAINS_MAX + 1]; /* allowed only as a completion of an allowed name */
    size_t count;
    size_t named; /* the one whose rule applies */
};

/* Judges `typed`, and lists the names that may be resolved for it. A `port` of 0 is any port. */
struct decision search_check(const struct network_policy *policy, const struct resolv_conf *conf,
                             const char *typed, uint16_t port, struct candidates *ret);
/* For a name that is allowed in some other way than by a rule. */
void search_list(const struct network_policy *policy, const struct resolv_conf *conf,
                 const char *typed, struct candidates *ret);
