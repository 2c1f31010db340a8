/* Where pools and sessions listen. Both are within POOL_DIRECTORY, which holds nothing else, so
 * that a container can be given that one directory. SESSION_DIRECTORY is a link into it. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"

#define POOL_DIRECTORY "/run/runmoat/pools"
#define SESSION_DIRECTORY "/run/runmoat/sessions"

/* For root. Moves the directory that an older release made, with its sockets. */
MUST_CHECK int session_directory_make(void);
/* This process's uid as keepers see it, outside any user namespace that it is in. */
uid_t session_own_uid(void);

/* How the names of a user's sessions start. */
const char *session_prefix(struct arena *arena, uid_t owner);
const char *session_socket_path(struct arena *arena, uid_t owner, const char *id);
/* The ids of a user's sessions, sorted and ended by NULL. One may have just ended. */
const char **session_ids(struct arena *arena, uid_t owner);
/* The rest of each name in `directory` that starts with `prefix`. */
const char **socket_names(struct arena *arena, const char *directory, const char *prefix);
