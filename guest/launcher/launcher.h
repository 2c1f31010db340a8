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

/* gVisor takes far longer to exit than a quick job takes to run. So a job's launcher leaves the
 * status as the target of a link of this name in /dev/shm, where the monitor can see it at once. */
#define STATUS_LINK ".runmoat-status"

/* Runs the command that comes on stdin, and leaves both kinds of link. */
int run_job(char *launcher);

/* Reads a command from stdin, and takes its variables as our own. */
char **await_command(void);

/* Runs `command` as a child, passes signals on to it, reaps orphans, and returns its status.
 * Given NULL, the child is made first and awaits its command. */
int supervise(char **command);

/* Kills the process `leader`, its session and its descendants. */
int end_session(int leader);

/* Replaces this process, or exits 126 or 127 as a shell would. */
_Noreturn void execute(char **command);
