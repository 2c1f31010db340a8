/* Where a cgroup's files are. */
#pragma once

#include "hooks/cgroup/cgroup.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

bool cgroup_is_v2(void);
/* The mount point of each hierarchy, ended by NULL. On v2 there is one. */
const char **cgroup_hierarchies(struct arena *arena);
/* `name` starts with its controller, as in "memory.max". */
const char *cgroup_file(struct arena *arena, const struct cgroup *cgroup, const char *name);
