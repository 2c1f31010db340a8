/* Processes in a sandbox's namespaces. `monitor` is the directory in /proc of namespace_thread, or
 * -1 in the monitor itself, which is already there. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/process.h"

/* Like fork, but the child is pid 1 of a new pid namespace: when it ends, however it ends, the
 * kernel kills everything in there. */
MUST_CHECK pid_t namespace_fork_init(void);

/* Gives the caller mounts of its own, which follow the host's but never reach it, and a /proc that
 * matches its pid namespace. */
MUST_CHECK int namespace_own_mounts(struct error *err);

/* The thread of a sandbox's monitor that is in the sandbox's mount namespace. Its first thread is
 * not (see shim/monitor/view.h), unless it has no other. */
pid_t namespace_thread(pid_t monitor);

/* Runs a program in the monitor's pid, mount and network namespaces. The caller stays outside, so
 * it outlives the sandbox and can still report on it. */
MUST_CHECK pid_t namespace_spawn(int monitor, const struct spawn *spawn, struct error *err);

/* The same for a function, to its end. Only its result and `err` come back. */
MUST_CHECK int namespace_call(int monitor, int (*function)(void *context, struct error *err),
                              void *context, struct error *err);
