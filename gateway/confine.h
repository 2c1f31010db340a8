#pragma once

#include <sys/types.h>

#include "base/error.h"

enum confinement {
    CONFINE_GATEWAY,
    CONFINE_DIALLER, /* may also make sockets */
};

/* Leaves the process with an empty root, no privilege, and only the system calls of a relay. */
MUST_CHECK int confine(uid_t user, enum confinement role, struct error *err);
