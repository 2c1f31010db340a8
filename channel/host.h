/* The host's end of the channel. All that it hears from the agent is the workload's word. */
#pragma once

#include "base/message.h"
#include "channel/channel.h"

extern const struct channel_end host_end;

/* Has the agent run a command, as channel/control.h describes. Takes the descriptors that it needs.
 */
void host_run(struct channel *channel, const struct json *request, struct fd_list *fds);
/* Gives the statuses that are due, and forgets the commands that nobody waits for. */
void host_settle(struct channel *channel);
/* The channel is ending: tells each command's monitor what it can. */
void host_close(struct channel *channel);
