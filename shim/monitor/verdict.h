/* Why a workload ended: for its exit status, its user and the audit log. */
#pragma once

#include "cli/exit_status.h"
#include "shim/monitor/monitor.h"

/* Settles the reason, tells the user of a limit, and returns the status to exit with. */
int verdict_reach(struct monitor *monitor, int status);

void verdict_output_cut(struct monitor *monitor);

/* Who set the limit of that key under `limits`, and so who can raise it. */
const char *verdict_remedy(struct arena *arena, const struct monitor *monitor, const char *key);
/* Takes what the sandbox's monitor says of a limit that did not end the sandbox, and ignores any
 * other message. The first two keys hold a notice.
 *
 *     {"forks"}                                 a fork has failed
 *     {"killed", "session", "oldest_session"}   the largest process is being killed. A workload
 * that it was part of, and that then ends with 137, ran out of memory */
void verdict_hear_of_limit(struct monitor *monitor, const struct json *message);
