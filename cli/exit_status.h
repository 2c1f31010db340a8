/* Exit statuses that say how a workload ended, if not by itself. */
#pragma once

enum {
    EXIT_TIMEOUT = 124,
    EXIT_RUNMOAT_FAILED = 125,
    EXIT_KILLED = 137,
    EXIT_CUT = 141
};
