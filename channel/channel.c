#include "channel/channel.h"

#include <poll.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/fd.h"

enum {
    CHUNK_SIZE = 128 * 1024,
    CREDIT_LEAST = WINDOW / 4,
    /* Past this, nothing more is queued for the other end unless it must be. */
    OUTGOING_FULL = 256 * 1024,
    OWN_WAITS = 3,
    WAITS_EACH = STREAM_COUNT + 1
};

static uint8_t chunk[CHUNK_SIZE];

struct command *channel_add(struct channel *channel, uint32_t number, const int fds[STREAM_COUNT])
{
    struct command *command = must_calloc(1, sizeof(*command));
    *command = (struct command){ channel->commands, number, .watched = -1 };
    for (size_t i = 0; i < STREAM_COUNT; i++)
        command->flows[i] =
            (struct flow){ fds[i], .sends = (i > 0) == channel->end->is_agent, .most = UINT64_MAX };
    return channel->commands = command;
}

void channel_send(struct channel *channel, const struct frame *frame)
{
    frame_append(&channel->outgoing, frame);
}

void channel_close_flow(struct channel *channel, struct command *command, uint32_t stream)
{
    struct flow *flow = &command->flows[stream];
    if (flow->fd >= 0 && !flow->ended)
        channel_send(channel, &(struct frame){ flow->sends ? FRAME_END : FRAME_STOP, stream,
                                               command->number });
    fd_close(&flow->fd);
    buffer_free(&flow->pending);
}

void channel_remove(struct channel *channel, struct command *command)
{
    struct command **link = &channel->commands;
    while (*link != command)
        link = &(*link)->next;
    *link = command->next;
    for (uint32_t stream = 0; stream < STREAM_COUNT; stream++)
        channel_close_flow(channel, command, stream);
    fd_close(&command->watched);
    free(command->owner);
    free(command);
}

/* Returns whether there may be more. */
static bool send_some(struct channel *channel, struct command *command, uint32_t stream,
                      size_t limit)
{
    struct flow *flow = &command->flows[stream];
    if (flow->fd < 0 || flow->owed >= limit)
        return false;
    ssize_t n = read(flow->fd, chunk, SMALLER(sizeof(chunk), limit - flow->owed));
    if (n > 0) {
        flow->owed += (size_t)n;
        channel_send(channel, &(struct frame){ FRAME_DATA, stream, command->number,
                                               span_of(chunk, (size_t)n) });
    } else if (n == 0 || (errno != EAGAIN && errno != EINTR)) {
        channel_close_flow(channel, command, stream);
    }
    return n > 0;
}

void channel_overdraw(struct channel *channel, struct command *command)
{
    for (uint32_t stream = 0; stream < STREAM_COUNT; stream++)
        while (command->flows[stream].sends &&
               send_some(channel, command, stream, WINDOW + OVERDRAFT))
            continue;
}

/* Returns how many of the bytes are dealt with. */
static size_t deliver(struct channel *channel, struct command *command, uint32_t stream,
                      struct span bytes)
{
    struct flow *flow = &command->flows[stream];
    size_t size = SMALLER(bytes.size, flow->most - flow->delivered);
    ssize_t n = size > 0 ? write(flow->fd, bytes.data, size) : 0;
    if (n < 0 && errno != EAGAIN && errno != EINTR)
        channel_close_flow(channel, command, stream);
    flow->delivered += (uint64_t)LARGER(n, 0);
    return (size_t)LARGER(n, 0);
}

static void deliver_pending(struct channel *channel, struct command *command, uint32_t stream)
{
    struct flow *flow = &command->flows[stream];
    size_t done =
        deliver(channel, command, stream, span_of(flow->pending.data, flow->pending.size));
    if (done > 0)
        buffer_consume(&flow->pending, done);
    if (flow->ended && flow->pending.size == 0)
        channel_close_flow(channel, command, stream);
}

static int take_data(struct channel *channel, struct command *command, const struct frame *frame)
{
    struct flow *flow = &command->flows[frame->stream];
    struct span bytes = frame->payload;
    flow->owed += bytes.size;
    if (flow->owed > WINDOW + OVERDRAFT || flow->ended)
        return -EPROTO;
    size_t done = flow->pending.size > 0 ? 0 : deliver(channel, command, frame->stream, bytes);
    if (flow->fd >= 0 && span_skip(&bytes, done) && bytes.size > 0)
        buffer_append(&flow->pending, bytes.data, bytes.size);
    return 0;
}

static int take_frame(struct channel *channel, const struct frame *frame)
{
    struct command *command = channel->commands;
    while (command && command->number != frame->command)
        command = command->next;
    if (frame->type < FRAME_DATA)
        return channel->end->on_frame(channel, command, frame);

    /* Frames that were on their way when a stream closed are no fault. */
    struct flow *flow = command ? &command->flows[frame->stream] : NULL;
    if (!flow || flow->fd < 0)
        return 0;
    if (flow->sends != (frame->type == FRAME_CREDIT || frame->type == FRAME_STOP))
        return -EPROTO;
    if (frame->type == FRAME_DATA)
        return take_data(channel, command, frame);
    if (frame->type == FRAME_CREDIT) {
        flow->owed -= SMALLER(flow->owed, frame->number);
        return 0;
    }
    flow->ended = true;
    deliver_pending(channel, command, frame->stream);
    return 0;
}

int channel_receive(struct channel *channel, struct span bytes)
{
    struct buffer *incoming = &channel->incoming;
    buffer_append(incoming, bytes.data, bytes.size);
    struct span rest = span_of(incoming->data, incoming->size);
    struct frame frame;
    int r;
    while ((r = frame_take(&rest, &frame)) > 0 && (r = take_frame(channel, &frame)) >= 0)
        continue;
    buffer_consume(incoming, incoming->size - rest.size);
    return r;
}

static void grant_credit(struct channel *channel)
{
    for (struct command *command = channel->commands; command; command = command->next) {
        for (uint32_t stream = 0; stream < STREAM_COUNT; stream++) {
            struct flow *flow = &command->flows[stream];
            size_t delivered = flow->owed - flow->pending.size;
            if (flow->fd < 0 || flow->sends || delivered < CREDIT_LEAST ||
                channel->outgoing.size >= OUTGOING_FULL)
                continue;
            channel_send(channel, &(struct frame){ FRAME_CREDIT, stream, command->number,
                                                   .number = (uint32_t)delivered });
            flow->owed -= delivered;
        }
    }
}

/* A write that fails shows again as the end of what is read, after the other end's last frames. */
void channel_flush(struct channel *channel)
{
    struct buffer *outgoing = &channel->outgoing;
    ssize_t n = outgoing->size > 0 ? write(channel->out, outgoing->data, outgoing->size) : 0;
    if (n > 0)
        buffer_consume(outgoing, (size_t)n);
    else if (n < 0 && errno != EAGAIN && errno != EINTR)
        buffer_free(outgoing);
}

static struct pollfd wait_for_flow(const struct channel *channel, const struct flow *flow)
{
    if (!flow->sends) /* with no event, to hear when the reader goes */
        return (struct pollfd){ flow->fd, flow->pending.size > 0 ? POLLOUT : 0 };
    bool may_send = flow->owed < WINDOW && channel->outgoing.size < OUTGOING_FULL;
    return (struct pollfd){ may_send ? flow->fd : -1, POLLIN };
}

static int serve_command(struct channel *channel, struct command *command,
                         const struct pollfd *waits)
{
    for (uint32_t stream = 0; stream < STREAM_COUNT; stream++) {
        if (!waits[stream].revents)
            continue;
        if (command->flows[stream].sends)
            send_some(channel, command, stream, WINDOW);
        else if (waits[stream].revents & POLLOUT && command->flows[stream].pending.size > 0)
            deliver_pending(channel, command, stream);
        else
            channel_close_flow(channel, command, stream);
    }
    return waits[STREAM_COUNT].revents ? channel->end->on_watched(channel, command) : 0;
}

static int read_incoming(struct channel *channel)
{
    ssize_t n = read(channel->in, chunk, sizeof(chunk));
    if (n > 0)
        return channel_receive(channel, span_of(chunk, (size_t)n));
    return n < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : -EPIPE;
}

int channel_step(struct channel *channel)
{
    grant_credit(channel);
    bool was_full = channel->outgoing.size >= OUTGOING_FULL;
    channel_flush(channel);
    if (was_full)
        grant_credit(channel);

    size_t count = OWN_WAITS;
    for (const struct command *command = channel->commands; command; command = command->next)
        count += WAITS_EACH;
    FREED struct pollfd *waits = must_calloc(count, sizeof(*waits));
    struct pollfd *next = waits;
    *next++ = (struct pollfd){ channel->in, POLLIN };
    *next++ = (struct pollfd){ channel->watched, POLLIN };
    *next++ = (struct pollfd){ channel->outgoing.size > 0 ? channel->out : -1, POLLOUT };
    for (const struct command *command = channel->commands; command; command = command->next) {
        for (size_t stream = 0; stream < STREAM_COUNT; stream++)
            *next++ = wait_for_flow(channel, &command->flows[stream]);
        *next++ = (struct pollfd){ command->watched, POLLIN };
    }
    if (poll(waits, count, -1) < 0)
        return errno == EINTR ? 0 : negative_errno();

    /* The commands first, since the rest may add one. */
    int r = 0;
    next = waits + OWN_WAITS;
    for (struct command *command = channel->commands; command && r >= 0;
         command = command->next, next += WAITS_EACH)
        r = serve_command(channel, command, next);
    if (r >= 0 && waits[0].revents)
        r = read_incoming(channel);
    return r >= 0 && waits[1].revents ? channel->end->on_watched(channel, NULL) : r;
}
