/* A cgroup that systemd owns: a transient, delegated scope. */
#pragma once

#include "hooks/cgroup/cgroup.h"

MUST_CHECK int scope_start(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                           pid_t pid, struct error *err);
MUST_CHECK int scope_set_deadline(const struct cgroup *cgroup, uint64_t usec_from_now,
                                  struct error *err);
/* Tells systemd of new limits, or it would put the old ones back at its next reload. */
MUST_CHECK int scope_update(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                            struct error *err);
MUST_CHECK int scope_stop(const struct cgroup *cgroup, struct error *err);
