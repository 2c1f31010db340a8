/* What the dialler does for the gateway: the most that an honest one could need. Pure.
 *
 * The dialler cannot know what a name resolves to. So where a name is allowed on a port, any
 * address that the name may resolve to is. */
#pragma once

#include "hooks/network/control.h"
#include "hooks/network/resolver_files.h"
#include "profiles/profile.h"

struct dial_order {
    enum {
        ORDER_TCP,
        ORDER_UDP,
        ORDER_TUNNEL
    } kind;
    struct endpoint to; /* an address */

    /* Of a tunnel. */
    struct endpoint peer;
    const char *credentials; /* or NULL */
    uint64_t patience;       /* microseconds, to connect */
};

/* `ret` points into the message. */
MUST_CHECK bool order_parse(const struct json *message, struct dial_order *ret);

struct reach {
    const struct profile *profile; /* with its pick */
    bool (*is_own)(struct address address);
    bool from_host; /* then there is no route to the sandbox */

    struct address resolvers[RESOLVERS_MAX];
    size_t resolver_count;
    struct endpoint answers[QUESTIONS_MAX]; /* what a person has allowed */
    size_t answer_count;
    const struct json *peers; /* as the monitor last listed them, or NULL */
};

void reach_set_resolvers(struct reach *reach, struct span resolv_conf);
void reach_add_answer(struct reach *reach, const char *destination);
bool reach_permits(const struct reach *reach, const struct dial_order *order);
