/* One end of the channel: moves the streams of any number of commands between their pipes and
 * frames. The agent and runmoat-channel both use it, and add what starts and ends a command.
 *
 * A stream whose reader is behind holds up no other, and an end holds at most WINDOW + OVERDRAFT
 * bytes for each, whatever the other end sends. */
#pragma once

#include <sys/types.h>

#include "channel/frame.h"

enum {
    WINDOW = 256 * 1024,
    /* What a command has left in a pipe when it exits is sent without credit. No pipe holds more.
     */
    OVERDRAFT = 1024 * 1024
};

struct flow {
    int fd; /* -1 once it is closed */
    bool sends;
    size_t owed; /* bytes that have crossed the channel, and that no CREDIT has answered */
    struct buffer pending;
    uint64_t delivered, most; /* no more than `most` is ever delivered */
    bool ended;
};

struct command {
    struct command *next;
    uint32_t number;
    struct flow flows[STREAM_COUNT];
    int watched; /* a descriptor of the owner's, or -1 */
    void *owner;
};

struct channel;

struct channel_end {
    bool is_agent;
    /* The frames that are not a stream's. `command` is NULL if none has that number. */
    int (*on_frame)(struct channel *channel, struct command *command, const struct frame *frame);
    /* The channel's `watched` is readable, or with a `command`, that one's. */
    int (*on_watched)(struct channel *channel, struct command *command);
};

struct channel {
    const struct channel_end *end;
    int in, out, watched; /* none of them blocks */
    struct buffer incoming, outgoing;
    struct command *commands;
};

/* Takes the descriptors, which must not block. A stream that it lacks is -1. */
struct command *channel_add(struct channel *channel, uint32_t number, const int fds[STREAM_COUNT]);
/* Closes its streams, tells the other end so, and frees it. Not from within a callback. */
void channel_remove(struct channel *channel, struct command *command);
/* Closes one stream, and tells the other end so. */
void channel_close_flow(struct channel *channel, struct command *command, uint32_t stream);

void channel_send(struct channel *channel, const struct frame *frame);
/* Writes now what the next step would. */
void channel_flush(struct channel *channel);
/* Sends what the command's pipes hold now, without waiting for credit. */
void channel_overdraw(struct channel *channel, struct command *command);
/* Handles bytes from the other end. -EPROTO if they break the protocol. */
MUST_CHECK int channel_receive(struct channel *channel, struct span bytes);
/* Waits until something can be done, and does it. -EPIPE once the other end has hung up. */
MUST_CHECK int channel_step(struct channel *channel);
