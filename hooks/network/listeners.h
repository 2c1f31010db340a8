#pragma once

#include "base/error.h"
#include "hooks/network/control.h"

/* Opens, in the caller's network namespace, the gateway's sockets from GATEWAY_FD_OUTER_ROUTES on.
 * The caller closes what is in `fds`, also after a failure. */
MUST_CHECK int listeners_open(int fds[GATEWAY_FD_COUNT], struct error *err);
