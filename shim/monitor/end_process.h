/* Ending part of a sandbox from its first monitor. Each takes several runsc calls, so a child does
 * it. They fail only if that child cannot start. */
#pragma once

#include "shim/monitor/monitor.h"

/* An exec's pid in the guest, from the file that runsc wrote; 0 if it has not yet. */
pid_t exec_guest_pid(const char *pid_file);

/* Ends an exec of `member`, or with NULL, of the first container. */
MUST_CHECK int end_process_of_exec(const struct monitor *monitor, const char *member,
                                   const char *name);

/* Ends a member, and frees what it held in the sandbox. */
MUST_CHECK int end_process_of_member(const struct monitor *monitor, const char *member);

/* Kills the runsc commands that other monitors have running in the sandbox. */
void end_process_of_others(void);
