/* What passes between the host and the agent in a sandbox, over one pipe each way. Pure.
 *
 * A frame is a type, a stream, a command's number and a sized payload, all big-endian: 1, 1, 4 and
 * 4 bytes.
 *
 *     host                                       agent
 *                                          <-    HELLO    the version
 *     RUN      see struct run              ->
 *                                          <-    STARTED  its pid; or FAILED, with an errno
 *     SIGNAL   its number                  ->
 *                                          <-    EXIT     its status, after all that it wrote
 *
 * A command has three streams, and a cell a fourth (channel/cell.h). Each has a sender, and either
 * side may be that:
 *
 *     DATA     bytes, within the credit    ->
 *                                          <-    CREDIT   how many more it may send
 *     END      there are no more           ->
 *                                          <-    STOP     nobody reads them any more */
#pragma once

#include "base/buffer.h"
#include "base/span.h"

enum {
    CHANNEL_VERSION = 1,
    FRAME_PAYLOAD_MAX = 2 * 1024 * 1024,
    STREAM_RECORDS = 3, /* after stdin, stdout and stderr */
    STREAM_COUNT
};

enum frame_type {
    FRAME_HELLO = 1,
    FRAME_RUN,
    FRAME_STARTED,
    FRAME_FAILED,
    FRAME_SIGNAL,
    FRAME_EXIT,
    FRAME_DATA,
    FRAME_CREDIT,
    FRAME_END,
    FRAME_STOP,
};

struct frame {
    enum frame_type type;
    uint32_t stream, command;
    struct span payload;
    uint32_t number; /* the payload, of the types that carry one number */
};

/* 1 if it took one from `bytes`, 0 if more must come first, and -EPROTO if none can follow. */
MUST_CHECK int frame_take(struct span *bytes, struct frame *ret);
void frame_append(struct buffer *out, const struct frame *frame);

struct run {
    bool is_job;        /* the sandbox ends with it */
    uint32_t processes; /* its RLIMIT_NPROC, which is lower than the agent's own */
    const char *const *args, *const *env;
};

void run_write(struct buffer *out, const struct run *run);
/* The lists point into `payload`, and are one block that starts at `args`, for free(3). */
MUST_CHECK bool run_read(struct span payload, struct run *ret);
