/* gVisor's own account of each fork, which it sends to a socket. Nothing in the guest can write to
 * that or switch it off. */
#pragma once

#include "base/error.h"
#include "base/span.h"
#include "shim/bundle.h"

#define TRACE_CONFIG STAGE_DIRECTORY "/trace.json"

/* Writes TRACE_CONFIG, and returns the socket that `runsc create` will connect to. */
MUST_CHECK int trace_listen(struct error *err);
/* Returns the connection, on which each message is one fork. */
MUST_CHECK int trace_accept(int listener);
/* Whether the process limit refused it. Pure. */
bool trace_is_refused_fork(struct span message);
