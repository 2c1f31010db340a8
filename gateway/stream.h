/* A socket that a task reads and writes as if it blocked. Errors are negative errnos. */
#pragma once

#include "base/buffer.h"
#include "gateway/task.h"
#include "profiles/address.h"

/* What went over a connection to the outside. */
struct traffic {
    uint64_t sent, received;
    uint64_t *budget; /* what the sandbox may still send. Past it, writes fail with -EDQUOT */
};

/* TLS, which does its own waiting through stream_wait. */
struct socket_stream;
struct stream_layer {
    ssize_t (*receive)(struct socket_stream *stream, void *data, size_t size);
    ssize_t (*send)(struct socket_stream *stream, const void *data, size_t size);
    void (*free)(struct socket_stream *stream);
};

/* Starts zeroed, and must not move while it is open. */
struct socket_stream {
    sd_event_source *source; /* NULL while it is closed */
    int fd;
    struct waiters readers, writers;
    struct buffer input; /* received, and not yet consumed */
    uint64_t patience;   /* microseconds that one wait may take; 0 is for ever */
    bool broken;
    bool said_why;           /* its last words were a refusal, which the peer should get to read */
    struct traffic *traffic; /* or NULL */
    const struct stream_layer *layer;
    void *layer_state;

    uint64_t last_sent, last_moved; /* clock_boot_usec; moved is either way */
    void (*on_reset)(void *owner);  /* or NULL */
    void *owner;
};

/* Owns `fd`, which does not block, even if it fails. */
MUST_CHECK int stream_open(struct socket_stream *stream, int fd);
/* The same for a TCP socket that is connecting. */
MUST_CHECK int stream_await_connection(struct socket_stream *stream, int fd, uint64_t patience);
void stream_close(struct socket_stream *stream);
#define STREAM(name) CLEANUP(stream_close) struct socket_stream name = { 0 }
/* Closes so that the peer sees an error rather than an end, once it has what was written. After a
 * refusal it waits for the peer to close instead, since a reset could overtake the reason. */
void stream_reset(struct socket_stream *stream);

/* How many of the bytes that were written the peer has yet to take. */
int stream_undelivered(const struct socket_stream *stream);
/* Ends what it sends, and waits until the peer has it all: a socket that was closed sooner would go
 * on sending, out of reach of a seal. Fails if the task's scope is cancelled, or if the peer takes
 * nothing for a whole wait. When the gateway itself ends, it leaves the rest to the kernel. */
MUST_CHECK int stream_drain(struct socket_stream *stream);

/* Makes whatever closes it a reset, which also drops what is not yet sent. */
void stream_doom(struct socket_stream *stream);

/* Only after a call on `fd` gave EAGAIN, since the events are edges. */
MUST_CHECK int stream_wait(struct socket_stream *stream, bool for_writing);
/* Makes every wait on it fail, in any task. */
void stream_break(struct socket_stream *stream);
/* Also for waits that have begun. */
void stream_set_patience(struct socket_stream *stream, uint64_t usec);

/* Appends to `input`, and returns how much: 0 at the end. */
MUST_CHECK ssize_t stream_receive(struct socket_stream *stream);
int stream_send(struct socket_stream *stream, struct span data);
/* Takes `size` bytes from the budget, for a caller that writes to `fd` itself. */
MUST_CHECK int stream_charge(struct socket_stream *stream, size_t size);

static inline struct span stream_input(const struct socket_stream *stream)
{
    return span_of(buffer_text(&stream->input), stream->input.size);
}
