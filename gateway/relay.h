/* Moves bytes both ways between two streams, with splice, and passes each half-close on. */
#pragma once

#include "gateway/stream.h"

/* Moves all that `from` sends. Returns 0 at its end. */
typedef int relay_pump(struct socket_stream *from, struct socket_stream *to, void *context);
relay_pump relay_splice;

/* Runs `upward` from the sandbox to the outside, splices the other way, and closes both streams.
 * Returns the first error. */
int relay_run(struct socket_stream *inside, struct socket_stream *outside, relay_pump *upward,
              void *context);
