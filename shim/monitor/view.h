/* What engines and tools find behind a monitor's pid.
 *
 * They take that pid for the workload's: `podman cp` joins its mount namespace, and others read
 * /proc/PID/root. The kernel answers all of them from the process's first thread. So that thread
 * moves into the view, where only the container's files exist, and sleeps there. The monitor
 * carries on in a second thread, which keeps the namespaces that it had, and so never looks up a
 * library or a setting among the workload's files. */
#pragma once

#include "shim/bundle.h"

struct view {
    /* A container's monitor makes its view, from the stage. An exec's has no `plan`. */
    const char *id;
    const struct plan *plan;
    /* A pidfd of the monitor whose namespaces it shares: a member's pod, or an exec's container.
     * -1 for a sandbox's own monitor. */
    int shared_with;
    int stage; /* for a member: as in hooks/namespace.h */
};

/* Never returns in the calling thread, which must be the only one that acts for the monitor.
 * `proceed` runs in the new thread, with the result of entering the view, and returns the process's
 * exit status. */
_Noreturn void view_enter(const struct view *view,
                          int (*proceed)(void *context, int result, struct error *err),
                          void *context);
