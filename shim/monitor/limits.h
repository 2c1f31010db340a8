/* The limits that end a whole sandbox. Only its first container's monitor sets these. */
#pragma once

#include "shim/monitor/monitor.h"

/* Counts from the ledger's `started`. */
MUST_CHECK int limits_start_clock(struct monitor *monitor, struct error *err);
MUST_CHECK int limits_watch_memory(struct monitor *monitor, struct error *err);

/* The loop was stuck when the clock ran out, so the gateway died with the rest. That is no news. */
bool limits_killed_everything(void);
