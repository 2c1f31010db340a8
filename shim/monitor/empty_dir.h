/* Has kubelet see how full a pod's emptyDirs are.
 *
 * Only kubelet knows the sizeLimit of an emptyDir on disk. It measures its own directory, and
 * evicts the pod that is over. The workload's files are on scratch instead, so a member's monitor
 * keeps one file of their size in that directory, which holds nothing of the workload's. */
#pragma once

#include "shim/monitor/monitor.h"

/* Measures them from time to time, until empty_dirs_close. Needs the plan's handles. */
MUST_CHECK int empty_dirs_watch(struct monitor *monitor, const struct plan *plan,
                                struct error *err);
/* Removes the files. Another container that mounts the same emptyDir soon makes its file again. */
void empty_dirs_close(struct monitor *monitor);
