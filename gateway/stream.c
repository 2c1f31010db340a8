#include "gateway/stream.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/units.h"

enum {
    RECEIVE_SIZE = 64 * 1024,
    FIN_SIZE = 1 /* what the end of a stream counts for in its queue */
};
#define LINGER (2 * USEC_PER_SEC)
#define DRAIN_PAUSE (5 * USEC_PER_MS)

static int on_ready(UNUSED sd_event_source *source, UNUSED int fd, uint32_t events, void *context)
{
    struct socket_stream *stream = context;
    if (events & EPOLLERR && stream->on_reset)
        stream->on_reset(stream->owner);
    if (events & ~EPOLLOUT)
        task_wake(&stream->readers);
    if (events & ~EPOLLIN)
        task_wake(&stream->writers);
    return 0;
}

int stream_open(struct socket_stream *stream, int fd)
{
    *stream = (struct socket_stream){ .fd = fd };
    int r = sd_event_add_io(tasks_event(), &stream->source, fd, EPOLLIN | EPOLLOUT | EPOLLET,
                            on_ready, stream);
    if (r < 0)
        fd_close(&stream->fd);
    return r;
}

static bool has_peer(int fd)
{
    union socket_address peer;
    return getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) == 0;
}

int stream_await_connection(struct socket_stream *stream, int fd, uint64_t patience)
{
    int r = stream_open(stream, fd), error = 0;
    stream->patience = patience;
    while (r >= 0 && !has_peer(fd)) {
        if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) }) < 0)
            error = errno;
        r = error ? -error : stream_wait(stream, true);
    }
    if (r < 0)
        stream_close(stream);
    return r;
}

void stream_close(struct socket_stream *stream)
{
    if (!stream->source)
        return;
    if (stream->layer)
        stream->layer->free(stream);
    sd_event_source_disable_unref(stream->source);
    fd_close(&stream->fd);
    buffer_free(&stream->input);
    *stream = (struct socket_stream){ 0 };
}

int stream_undelivered(const struct socket_stream *stream)
{
    int queued;
    if (!stream->source || ioctl(stream->fd, TIOCOUTQ, &queued) < 0)
        return 0;
    return queued > 0 && has_peer(stream->fd) ? queued : 0;
}

int stream_drain(struct socket_stream *stream)
{
    /* The peer's acknowledgement of the end is an event, which that of mere data is not. */
    shutdown(stream->fd, SHUT_WR);
    int r = 0;
    for (int left, before = 0; (left = stream_undelivered(stream)) > FIN_SIZE; before = left) {
        if (r == -ECANCELED && !task_cancel_reason())
            break;
        if (r < 0 && (r != -ETIMEDOUT || left == before))
            return r;
        r = stream_wait(stream, true);
    }
    return 0;
}

void stream_doom(struct socket_stream *stream)
{
    if (stream->source)
        setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 },
                   sizeof(struct linger));
}

void stream_reset(struct socket_stream *stream)
{
    if (!stream->source)
        return;
    uint64_t deadline = clock_boot_usec() + LINGER;
    if (stream->said_why && shutdown(stream->fd, SHUT_WR) == 0) {
        stream->patience = LINGER;
        while (clock_boot_usec() < deadline && stream_receive(stream) > 0)
            buffer_free(&stream->input);
    } else {
        while (stream_undelivered(stream) > 0 && clock_boot_usec() < deadline &&
               task_wait(NULL, clock_boot_usec() + DRAIN_PAUSE) == -ETIMEDOUT)
            continue;
        stream_doom(stream);
    }
    stream_close(stream);
}

int stream_wait(struct socket_stream *stream, bool for_writing)
{
    int r = stream->broken
                ? 0
                : task_wait(for_writing ? &stream->writers : &stream->readers,
                            stream->patience ? clock_boot_usec() + stream->patience : NO_DEADLINE);
    return stream->broken ? -ECONNABORTED : r;
}

void stream_set_patience(struct socket_stream *stream, uint64_t usec)
{
    stream->patience = usec;
    task_wake(&stream->readers);
    task_wake(&stream->writers);
}

void stream_break(struct socket_stream *stream)
{
    stream->broken = true;
    stream_set_patience(stream, 0);
}

static ssize_t receive_plain(struct socket_stream *stream, void *data, size_t size)
{
    for (;;) {
        ssize_t n = recv(stream->fd, data, size, 0);
        int r = n >= 0 ? 0 : errno == EAGAIN ? stream_wait(stream, false) : negative_errno();
        if (n >= 0 || r < 0)
            return r < 0 ? r : n;
    }
}

static ssize_t send_plain(struct socket_stream *stream, const void *data, size_t size)
{
    for (;;) {
        ssize_t n = send(stream->fd, data, size, MSG_NOSIGNAL);
        int r = n >= 0 ? 0 : errno == EAGAIN ? stream_wait(stream, true) : negative_errno();
        if (n >= 0 || r < 0)
            return r < 0 ? r : n;
    }
}

ssize_t stream_receive(struct socket_stream *stream)
{
    /* Shared, since no other task runs between a read that succeeds and the copy. */
    static char chunk[RECEIVE_SIZE];
    ssize_t n = task_share();
    if (stream->input.size == 0)
        buffer_free(&stream->input);
    if (n >= 0)
        n = (stream->layer ? stream->layer->receive : receive_plain)(stream, chunk, sizeof(chunk));
    if (n <= 0)
        return n;
    buffer_append(&stream->input, chunk, (size_t)n);
    stream->last_moved = clock_boot_usec();
    if (stream->traffic)
        stream->traffic->received += (uint64_t)n;
    return n;
}

int stream_charge(struct socket_stream *stream, size_t size)
{
    struct traffic *traffic = stream->traffic;
    if (size > 0)
        stream->last_sent = stream->last_moved = clock_boot_usec();
    if (!traffic)
        return 0;
    if (size > *traffic->budget) {
        *traffic->budget = 0;
        return -EDQUOT;
    }
    *traffic->budget -= size;
    traffic->sent += size;
    return 0;
}

int stream_send(struct socket_stream *stream, struct span data)
{
    ssize_t n = stream_charge(stream, data.size);
    while (n >= 0 && span_skip(&data, (size_t)n) && data.size > 0)
        n = (stream->layer ? stream->layer->send : send_plain)(stream, data.data, data.size);
    return n < 0 ? (int)n : 0;
}
