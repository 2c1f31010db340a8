/* Why a workload ended: for its exit status, its user and the audit log. */
#pragma once

#include "cli/exit_status.h"
#include "shim/monitor/monitor.h"

/* Settles the reason, tells the user of a limit, and returns the status to exit with. */
int verdict_reach(struct monitor *monitor, int status);

void verdict_output_cut(struct monitor *monitor);
