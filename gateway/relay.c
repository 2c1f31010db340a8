#include "gateway/relay.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/units.h"

enum {
    PIPE_SIZE = 1024 * 1024
};
/* How long the other direction may be silent after one has ended, or failed. */
#define HALF_CLOSED_PATIENCE (600 * USEC_PER_SEC)
#define FAILED_PATIENCE USEC_PER_SEC

struct pipe {
    int ends[2];
};
#define NO_PIPE ((struct pipe){ { -1, -1 } })

/* A connection holds a pipe only while its reader is behind. Otherwise all share this empty one. */
static struct pipe spare = { { -1, -1 } };

static int borrow_pipe(struct pipe *ret)
{
    *ret = spare;
    spare = NO_PIPE;
    if (ret->ends[0] >= 0)
        return 0;
    if (pipe2(ret->ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return negative_errno();
    fcntl(ret->ends[0], F_SETPIPE_SZ, PIPE_SIZE);
    return 0;
}

static void return_pipe(struct pipe *pipe, bool empty)
{
    if (empty && spare.ends[0] < 0) {
        spare = *pipe;
        return;
    }
    fd_close(&pipe->ends[0]);
    fd_close(&pipe->ends[1]);
}

static int drain(const struct pipe *pipe, size_t size, struct socket_stream *to)
{
    int r = stream_charge(to, size);
    while (r >= 0 && size > 0) {
        ssize_t n = splice(pipe->ends[0], NULL, to->fd, NULL, size, SPLICE_F_NONBLOCK);
        if (n >= 0)
            size -= (size_t)n;
        else
            r = errno == EAGAIN ? stream_wait(to, true) : negative_errno();
    }
    return r;
}

/* Returns how much it moved: 0 at the end, -EAGAIN if nothing has come. */
static ssize_t splice_once(struct socket_stream *from, struct socket_stream *to)
{
    struct pipe pipe;
    int r = borrow_pipe(&pipe);
    if (r < 0)
        return r;
    ssize_t n = splice(from->fd, NULL, pipe.ends[1], NULL, PIPE_SIZE, SPLICE_F_NONBLOCK);
    if (n < 0) {
        n = negative_errno();
    } else if (n > 0) {
        from->last_moved = clock_boot_usec();
        r = drain(&pipe, (size_t)n, to);
    }
    if (n > 0 && from->traffic)
        from->traffic->received += (uint64_t)n;
    return_pipe(&pipe, r >= 0);
    return r < 0 ? r : n;
}

int relay_splice(struct socket_stream *from, struct socket_stream *to, UNUSED void *context)
{
    int r = stream_send(to, stream_input(from));
    buffer_free(&from->input);
    while (r >= 0) {
        ssize_t n = from->broken ? -ECONNABORTED : splice_once(from, to);
        if (n == 0)
            return 0;
        r = n > 0 ? task_share() : n == -EAGAIN ? stream_wait(from, false) : (int)n;
    }
    return r;
}

struct duplex {
    struct socket_stream *inside, *outside;
    int error;
};

static bool has_hung_up(const struct socket_stream *stream)
{
    union socket_address peer;
    return getpeername(stream->fd, &peer.any, &(socklen_t){ sizeof(peer) }) < 0;
}

/* `to` is what the other direction reads. */
static void end_direction(struct duplex *relay, struct socket_stream *from,
                          struct socket_stream *to, int r)
{
    if (r >= 0 && relay->error == 0) {
        shutdown(to->fd, SHUT_WR);
        stream_set_patience(to, HALF_CLOSED_PATIENCE);
        return;
    }
    relay->error = relay->error ? relay->error : r;
    stream_set_patience(from, FAILED_PATIENCE);
    /* A peer that hung up may have said why first, and that is still to be passed on. */
    if (!has_hung_up(to))
        stream_break(to);
}

static void run_downward(void *argument)
{
    struct duplex *relay = argument;
    end_direction(relay, relay->outside, relay->inside,
                  relay_splice(relay->outside, relay->inside, NULL));
}

int relay_run(struct socket_stream *inside, struct socket_stream *outside, relay_pump *upward,
              void *context)
{
    struct duplex relay = { inside, outside };
    struct task_handle downward = { 0 };
    inside->patience = outside->patience = 0;
    task_start(run_downward, &relay, &downward);
    end_direction(&relay, inside, outside, upward(inside, outside, context));
    task_join(&downward);
    if (relay.error == 0)
        relay.error = stream_drain(outside);

    /* A transfer that was cut must not pass for a whole one. */
    void (*close_stream)(struct socket_stream *) = relay.error < 0 ? stream_reset : stream_close;
    close_stream(inside);
    close_stream(outside);
    return relay.error;
}
