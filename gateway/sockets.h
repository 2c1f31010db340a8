/* The gateway can make no socket, so it orders each from the dialler (fence/dialler.c). */
#pragma once

#include "base/error.h"
#include "gateway/stream.h"
#include "profiles/name.h"

/* Ends the event loop if the dialler ends. */
void sockets_watch_dialler(void);

/* Returns a socket that is connecting. `type` is SOCK_STREAM or SOCK_DGRAM. */
MUST_CHECK int sockets_open(int type, const struct endpoint *to);
MUST_CHECK int sockets_connect(const struct endpoint *to, uint64_t patience,
                               struct socket_stream *ret);

struct tunnel_order {
    const struct endpoint *peer;
    const char *credentials; /* or NULL */
};
MUST_CHECK int sockets_tunnel(const struct endpoint *proxy, const struct tunnel_order *tunnel,
                              uint64_t patience, struct socket_stream *ret, struct error *err);
