/* Whether a name or an address is a peer's. Containers come and go, so the monitor is asked again.
 */
#pragma once

#include "gateway/gateway.h"

/* `ret` may be the sandbox's own address. */
MUST_CHECK bool peer_resolve(struct gateway *gateway, const char *name, struct address *ret);
bool peer_has_address(struct gateway *gateway, struct address address);
