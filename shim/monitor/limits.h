/* The limits that end a whole sandbox. Only its first container's monitor sets these. */
#pragma once

#include "shim/monitor/monitor.h"

/* Counts from the ledger's `started`. */
MUST_CHECK int guard_time(struct monitor *monitor, struct error *err);
MUST_CHECK int guard_memory(struct monitor *monitor, struct error *err);

/* The loop was stuck when the clock ran out, so the gateway died with the rest. That is no news. */
bool guard_killed_everything(void);
