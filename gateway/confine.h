#pragma once

#include <sys/types.h>

#include "base/error.h"

/* Leaves the process with an empty root, no privilege, and only the system calls of a relay. */
MUST_CHECK int confine(uid_t user, struct error *err);
