#pragma once

#include "base/error.h"
#include "hooks/network/control.h"

/* Opens, in the caller's network namespace, the gateway's sockets from GATEWAY_FD_DNS_UDP to
 * GATEWAY_FD_INBOUND. The caller closes what is in `fds`, also after a failure. */
MUST_CHECK int listeners_open(int fds[GATEWAY_FD_COUNT], struct error *err);

/* For TCP: no delay, keepalive, and little unsent data in the kernel. */
void socket_tune(int fd);
