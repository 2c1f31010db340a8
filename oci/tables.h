/* Pure readers of the text tables that facts about an image and the host come from. */
#pragma once

#include <sys/types.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/span.h"

struct account {
    struct span name, home;
    size_t home_at; /* its offset in the file */
};

/* The first entry of an /etc/passwd with that uid. */
MUST_CHECK bool passwd_find(struct span passwd, uid_t uid, struct account *ret);
/* Appends an /etc/passwd in which `uid` has that home, and a new entry if it had none. False if it
 * has that home already, or if an entry cannot hold it. */
MUST_CHECK bool passwd_set_home(struct span passwd, uid_t uid, gid_t gid, const char *home,
                                struct buffer *out);
/* Whether an /etc/group has `user` among the members of `gid`. */
bool group_lists(struct span group, gid_t gid, struct span user);
/* For `path`, which is on that mount of a /proc/PID/mountinfo: "/DEVICE/PATH" within its
 * filesystem, or NULL. */
const char *mountinfo_locate(struct arena *arena, struct span mountinfo, uint64_t mount_id,
                             const char *path);
