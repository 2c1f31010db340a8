#pragma once

#include "profiles/address.h"

/* Whether the host, or the sandbox's outer namespace, would take the address for its own. Asks the
 * kernel each time, since addresses come and go. True when in doubt. */
bool address_is_own(struct address address);
