/* A monitor's side of a command that the sandbox's agent runs: a job's, or a session's call. The
 * monitor never reads the agent's frames. runmoat-channel does, and gives it pipes and a status. */
#pragma once

#include "shim/monitor/monitor.h"

typedef void agent_ended(struct monitor *monitor, int status);

/* Sets `monitor->command`, and gives the descriptors that channel/control.h wants, but the last.
 * `process` is a file with the process's JSON. `ended` is not called if the sandbox ends first. */
MUST_CHECK int agent_prepare(struct monitor *monitor, int process, agent_ended *ended,
                             struct fd_list *ret, struct error *err);
/* For a command that ended with its sandbox: counts the output that the channel still held. */
void agent_hear(struct monitor *monitor);
void agent_signal(const struct monitor *monitor, int number);
/* Its status is wanted even if its output is not all delivered. */
void agent_hurry(const struct monitor *monitor);
/* For a kind's `kill`. If the command is a cell, sends it SIGINT and returns true, so that it can
 * say where it was and its interpreter can live. If it is still there after `grace` microseconds,
 * `kill` is called again, and then this returns false. */
bool agent_interrupt_first(struct monitor *monitor, uint64_t grace);
