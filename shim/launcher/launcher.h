#pragma once

#include <stdint.h>

/* On stdin it is followed by `size` bytes of strings, each ended by NUL: the command's `words`, and
 * then its variables. */
struct command_header {
    uint32_t size, words;
};

/* gVisor keeps FIFOs and sockets to itself, so the host cannot see one among a job's results. A
 * link with this target takes its place, to be reported. */
#define SPECIAL_FILE_MARK "/.runmoat/special"
void mark_special_results(void);

/* Like execute, for a command that is yet to come on stdin. */
_Noreturn void execute_awaited(void);

/* Runs `command` as a child, passes signals on to it, reaps orphans, and returns its status. A
 * NULL one is awaited. */
int supervise(char **command);

/* Kills the process `leader`, its session and its descendants. */
int end_session(int leader);

/* Replaces this process, or exits 126 or 127 as a shell would. */
_Noreturn void execute(char **command);
