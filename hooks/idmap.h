/* Files that must have other owners than root, who handles them. */
#pragma once

#include <sys/types.h>

#include "base/macro.h"

/* In the detached mount `copy`, its top's owner and group trade places with `uid` and `gid`. Every
 * other id stays. Needs Linux 5.12, and a filesystem that supports id-mapped mounts. */
MUST_CHECK int idmap_swap_owner(int copy, uid_t uid, gid_t gid);

/* What this thread creates from now on has this owner and group. It keeps all of root's rights. */
MUST_CHECK int idmap_create_as(uid_t uid, gid_t gid);
