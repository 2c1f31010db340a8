/* Requests to a container's monitor: {"request": NAME, ...}, answered by {} or {"error", "code"}. A
 * monitor may be of an earlier release than its caller, so requests only ever gain fields. */
#pragma once

#include "base/message.h"
#include "shim/state.h"

/* containerd recognises these words. */
#define NOT_RUNNING "container not running"

struct json *control_request(struct arena *arena, const char *name);

/* Sends a request and waits for its answer. Returns the connection, which most callers close. */
MUST_CHECK int control_open(const struct state *state, const struct json *request,
                            const struct fd_list *fds, struct error *err);
MUST_CHECK int control_call(const struct state *state, const struct json *request,
                            const struct fd_list *fds, struct error *err);

/* Reads an answer. -EPIPE if the peer has gone. */
MUST_CHECK int control_await(int socket, struct fd_list *ret_fds, struct error *err);
