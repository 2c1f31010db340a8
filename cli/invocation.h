/* What the global flags, which come before the verb, ask for. */
#pragma once

#include <stdbool.h>

#include "base/arena.h"
#include "base/error.h"
#include "profiles/profile.h"

#define DEFAULT_STATE_ROOT "/run/runmoat/containers"
#define DEFAULT_AUDIT_LOG "/var/log/runmoat/audit.jsonl"

struct invocation {
    struct arena *arena;   /* lasts as long as the process */
    const char *root;      /* where containers' state is kept */
    const char *log;       /* the engine's file for our errors, or NULL */
    const char *profile;   /* a name or a path */
    const char *runsc;     /* NULL means the one on PATH */
    const char *audit_log; /* an absolute path, as root is */
    bool root_given;       /* with --root */
    bool systemd_cgroup;
    bool runsc_shim; /* the caller is containerd-shim-runsc-v1, not one of runc's */
    bool workspace;  /* no flag: a job's keeper sets it, for host_facts */
};
