/* What engines and tools find behind a monitor's pid.
 *
 * They take that pid for the workload's: `podman cp` joins its mount namespace, and others read
 * /proc/PID/root. The kernel answers all of them from the process's first thread. So that thread
 * moves into the view, where only the container's files exist, and sleeps there. The monitor
 * carries on in a second thread, which keeps the namespaces that it had, and so never looks up a
 * library or a setting among the workload's files. */
#pragma once

#include "shim/monitor/monitor.h"

/* A container's monitor makes its view from `plan`, and an exec's, with none, joins its
 * container's. Never returns. `proceed` runs in the new thread, with the result of entering the
 * view, and returns the process's exit status. */
_Noreturn void view_enter(const struct monitor *monitor, const struct plan *plan,
                          int (*proceed)(void *context, int result, struct error *err),
                          void *context);
