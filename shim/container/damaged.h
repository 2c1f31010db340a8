#pragma once

#include "cli/invocation.h"

/* For a container that state_open refused: ends its monitor, removes all that can be found of it,
 * and warns of what could not be. Unless `damaged`, it may be the remains of a killed `create` or
 * `delete`, or not be there at all. */
MUST_CHECK int container_destroy_damaged(const struct invocation *call, const char *id,
                                         bool damaged, struct error *err);
