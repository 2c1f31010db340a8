/* Finds the server name in the first bytes of a TLS connection. Pure. */
#pragma once

#include "profiles/name.h"

enum {
    TLS_HELLO_MAX = 32 * 1024 /* with the headers of its records */
};

/* 0 once `bytes` start with a whole ClientHello, however it is cut into records; -EAGAIN if they
 * might yet; else -EBADMSG. The name comes out empty if the hello has none, or has an address. */
MUST_CHECK int tls_hello_parse(struct span bytes, struct name *ret_server);
