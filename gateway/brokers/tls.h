/* The client's side of TLS, always verified. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "gateway/stream.h"
#include "profiles/name.h"

struct tls_trust;

/* The authorities in `ca_file`, or with NULL the system's. Before the gateway is confined. */
MUST_CHECK int tls_trust_load(struct arena *arena, const char *ca_file, struct tls_trust **ret,
                              struct error *err);
/* Shakes hands, after which the stream is read and written as before. */
MUST_CHECK int tls_start(struct tls_trust *trust, struct socket_stream *stream,
                         const struct endpoint *server, struct error *err);
