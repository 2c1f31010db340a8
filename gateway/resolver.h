/* Resolves allowed names with the engine's hosts file and resolvers. It checks no address. */
#pragma once

#include "base/message.h"
#include "gateway/gateway.h"
#include "gateway/search.h"

enum {
    ANSWER_ADDRESSES_MAX = 16
};

struct answer {
    struct address addresses[ANSWER_ADDRESSES_MAX]; /* IPv4 first */
    size_t count;
    bool from_caller; /* by way of the caller's hosts file or search domains */
};

/* Before the gateway is confined, since c-ares opens files. */
MUST_CHECK int resolver_new(struct gateway *gateway, struct arena *arena, struct error *err);
/* `files` is as enum start_fd says. Also fills the gateway's `resolv_conf`. */
MUST_CHECK int resolver_configure(struct gateway *gateway, const struct fd_list *files);

/* The addresses of the first candidate that has any. */
MUST_CHECK int resolver_resolve(struct gateway *gateway, const struct candidates *candidates,
                                struct answer *ret, struct error *err);
