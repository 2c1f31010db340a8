/* Why a workload ended: for its exit status, its user and the audit log. */
#pragma once

#include "shim/monitor/monitor.h"

enum {
    EXIT_TIMEOUT = 124,
    EXIT_RUNMOAT_FAILED = 125,
    EXIT_KILLED = 137,
    EXIT_CUT = 141
};

/* Settles the reason, tells the user of a limit, and returns the status to exit with. */
int verdict_reach(struct monitor *monitor, int status);

void verdict_output_cut(struct monitor *monitor);
