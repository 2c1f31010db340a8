/* With -t there are two terminals: the engine's and the workload's. The monitor sits between them,
 * which is what lets it count the output. */
#pragma once

#include "base/error.h"

MUST_CHECK int terminal_open(int *ret_master, int *ret_slave, struct error *err);

/* Sends a new terminal's master to the engine, and makes the rest our descriptors 0 to 2. It is
 * raw, and our controlling terminal, so a resize arrives as SIGWINCH. */
MUST_CHECK int terminal_give_engine(const char *console_socket, struct error *err);

/* The master that `runsc create` sent to `listener`. */
MUST_CHECK int terminal_take_from_runsc(int listener, struct error *err);
