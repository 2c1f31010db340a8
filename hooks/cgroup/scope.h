/* A cgroup that systemd owns: a transient, delegated scope. */
#pragma once

#include "hooks/cgroup/cgroup.h"

enum {
    CPU_MASK_SIZE = 1024 /* bytes, for the most CPUs that Linux can have */
};

/* Sets the bits of a list such as "0-3,7", which is how systemd takes it. Returns how many bytes
 * that needs, or -EINVAL. Pure. */
MUST_CHECK int scope_cpu_mask(const char *list, uint8_t mask[CPU_MASK_SIZE]);

MUST_CHECK int scope_start(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                           pid_t pid, struct error *err);
MUST_CHECK int scope_set_deadline(const struct cgroup *cgroup, uint64_t usec_from_now,
                                  struct error *err);
/* Tells systemd of new limits, or it would put the old ones back at its next reload. */
MUST_CHECK int scope_update(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                            struct error *err);
MUST_CHECK int scope_stop(const struct cgroup *cgroup, struct error *err);
