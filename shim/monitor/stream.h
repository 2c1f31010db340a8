/* One direction of a relay: moves bytes from one descriptor to another without waiting for either,
 * and holds at most one read's worth of them, and the tail if it keeps one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <systemd/sd-event.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

/* Stands between the head and the tail of output that was cut. */
#define STREAM_GAP "\n[... output cut ...]\n"

struct stream_end {
    int fd;
    bool is_socket, is_pipe;
    sd_event_source *source; /* NULL for a regular file, which is always ready */
};

struct stream {
    struct stream_end from, to;
    struct buffer pending;
    size_t pending_notice; /* how much of `pending` is our own text */
    size_t counted;        /* admitted, but still in the pipe `from` */
    bool opaque;           /* it gets neither `observe` nor a line of ours */
    bool mid_line;
    bool discarding;
    bool closing;        /* reads only what is already there */
    size_t left_to_read; /* while closing */
    uint64_t lost;
    /* The end of what was not admitted, to deliver last. */
    struct buffer tail;
    size_t tail_limit;
    uint64_t refused;

    void *context;
    /* How many of `size` bytes may pass. NULL lets all through. */
    size_t (*admit)(void *context, size_t size);
    /* Optional: sees every byte that is read. */
    void (*observe)(void *context, struct span bytes);
    /* Called after each step, also those that end the stream. */
    void (*moved)(void *context);
};
#define NO_STREAM ((struct stream){ .from.fd = -1, .to.fd = -1 })

/* Takes copies of both descriptors. One that is not open for its direction counts as closed. */
MUST_CHECK int stream_start(struct stream *stream, sd_event *event, int from, int to,
                            struct error *err);
/* Queues a line of our own between the workload's bytes, also before the start. */
void stream_insert_line(struct stream *stream, const char *line, const char *newline);
/* Nothing more will be admitted, so a full reader need not stall the writer. */
void stream_discard(struct stream *stream);
/* Stops waiting for end-of-file, which a background process could hold off. */
void stream_close_soon(struct stream *stream);
/* Whether it holds bytes that the reader has not taken. */
bool stream_is_behind(const struct stream *stream);
bool stream_is_done(const struct stream *stream);
/* Gives up on the reader: what is left is admitted, and counted as lost. */
void stream_abandon(struct stream *stream);
