/* Where pools and sessions listen. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

#define POOL_DIRECTORY "/run/runmoat/pools"
#define SESSION_DIRECTORY "/run/runmoat/sessions"

/* How the names of a user's sessions start. */
const char *session_prefix(struct arena *arena, uid_t owner);
const char *session_socket_path(struct arena *arena, uid_t owner, const char *id);
/* The ids of a user's sessions, sorted and ended by NULL. One may have just ended. */
const char **session_ids(struct arena *arena, uid_t owner);
/* The rest of each name in `directory` that starts with `prefix`. */
const char **socket_names(struct arena *arena, const char *directory, const char *prefix);
