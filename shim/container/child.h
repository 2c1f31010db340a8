/* The creator's side of shim/monitor/handshake.h. */
#pragma once

#include "shim/container/container.h"
#include "shim/monitor/handshake.h"

/* Like fork: returns 0 in the monitor, with `handshake` completed from `streams`. */
MUST_CHECK pid_t child_fork(struct handshake *handshake, const struct streams *streams,
                            bool as_init, struct child *ret, struct error *err);
MUST_CHECK int child_write_pid(const char *pid_file, pid_t pid, struct error *err);
/* Lets the monitor take its next step. */
void child_proceed(const struct child *child);
/* Kills and reaps a monitor whose handshake went wrong. */
void child_abort(struct child *child);
