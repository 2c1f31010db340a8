/* What passes between monitors and runmoat-channel, which stands for a sandbox's agent on the host
 * and is the only process there that reads its frames.
 *
 * On CHANNEL_FD_MONITOR, each message is {"job", "processes", "records"} with the descriptors of
 * enum run_fd, and runs a command. "records" is how many bytes of those a cell may send. On that
 * command's own socket:
 *
 *     to the channel    {"signal"}
 *                       {"hurry"}         give the status without waiting for the output's reader
 *     to the monitor    {"records"}       first, for a cell: their limit, and the pipe for them
 *                       {"status"}        once
 *                       {"errno"}         in its place, if the agent could not start the command
 *                       {"unfinished"}    in its place, if the channel ends first
 *
 * Each of the last three also has "lost", which counts output that it could not deliver, and
 * "displayed", which counts the records that it did. */
#pragma once

#define CHANNEL_PROGRAM "runmoat-channel"

enum channel_fd {
    CHANNEL_FD_FROM_AGENT = 3,
    CHANNEL_FD_TO_AGENT,
    CHANNEL_FD_MONITOR,
    CHANNEL_FD_COUNT
};

/* After the three streams. The process and the pid are as for `runsc exec`. */
enum run_fd {
    RUN_FD_PROCESS = 3, /* a file with the process's JSON */
    RUN_FD_SOCKET,
    RUN_FD_PID, /* optional: a pipe that gets the pid in the guest, in decimal */
    RUN_FD_COUNT
};

/* runmoat-channel's exit statuses. */
enum {
    CHANNEL_HUNG_UP,
    CHANNEL_FAILED,
    CHANNEL_BAD_FRAME
};
