/* What the agent's parts share: agent.c and spare.c run processes, and cells.c runs cells. */
#pragma once

#include "channel/channel.h"

/* agent.c: starts a process in a session of its own, with `fds` as its descriptors from 0 up, and
 * with `blocked` as its only blocked signal unless that is 0. Returns its pid. */
pid_t agent_spawn(const struct run *run, const int *fds, int fd_count, int blocked);
/* The two steps that such a process takes. */
void agent_enter(const int *fds, int fd_count);
_Noreturn void agent_execute(const struct run *run, int blocked);
/* Pipes for a command's first `count` streams. The caller closes them, also after a failure. */
MUST_CHECK int agent_make_streams(int *ours, int *theirs, size_t count);
/* Sends the command's last output and its status. It may be freed after this step of the loop. */
void agent_finish(struct channel *channel, struct command *command, int status);

/* spare.c: a process that is made before its command is known. */
void spare_make(void);
/* Has it execute a command, and returns its pid, or 0 if there is none. */
pid_t spare_run(const struct run *run, int *ret_streams);
void spare_dismiss(void);
/* A child has ended or stopped. A stopped spare would hold up the agent, and is given up. */
void spare_note_change(pid_t pid, int status);

/* cells.c: takes on a CELL_COMMAND, and the far ends of its streams. `order` is its RUN frame's. */
MUST_CHECK bool cells_add(struct command *command, struct span order,
                          const int streams[STREAM_COUNT]);
void cells_signal(struct channel *channel, const struct command *command, int number);
/* The command's `watched` is readable. */
void cells_hear(struct channel *channel, struct command *command);
void cells_note_exit(struct channel *channel, pid_t pid, int status);
/* On SIGALRM. */
void cells_tick(void);
/* After each step of the loop: carries out the commands whose turn has come. */
void cells_advance(struct channel *channel);
