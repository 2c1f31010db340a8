/* The gateway's end of the control socket. Sending blocks, so no report is lost. */
#pragma once

#include "base/message.h"
#include "gateway/gateway.h"
#include "hooks/network/control.h"

MUST_CHECK int monitor_open(struct gateway *gateway, struct arena *arena, struct error *err);
MUST_CHECK int monitor_await_start(struct gateway *gateway, struct fd_list *ret_files);
/* Takes the monitor's messages until it says stop, or has gone. */
void monitor_serve(struct gateway *gateway);

/* `key` and `text` may be NULL together. */
void monitor_send_text(const char *type, const char *key, const char *text);
/* `event` may be NULL. */
void monitor_send_fields(const char *type, const char *event, const struct json *fields);

/* A NULL `broker` is the proxy. */
MUST_CHECK int monitor_fetch_secret(struct gateway *gateway, const char *broker, struct buffer *out,
                                    struct error *err);
/* The table of hooks/network/peers.h, no older than `age` microseconds, or NULL. It lasts until the
 * task next waits. */
const struct json *monitor_fetch_peers(struct gateway *gateway, uint64_t age);
/* Puts a destination to the person, unless it has been. Returns 0 if it is allowed. */
MUST_CHECK int monitor_ask(struct gateway *gateway, const struct endpoint *destination,
                           struct error *err);
