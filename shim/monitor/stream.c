#include "shim/monitor/stream.h"

#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"

#define CHUNK_SIZE (256 * KIB)
/* Less is copied: each splice takes a slot of the reader's pipe, where small writes share one. */
#define SPLICE_MIN (32 * KIB)
#define NOTICES_MAX (64 * KIB)
/* No pipe holds more, so a writer that keeps going cannot keep a closing stream open. */
#define CLOSING_READ_MAX MIB

/* Shared, since one stream moves at a time. Its pages cost nothing until they are used. */
static char chunk[CHUNK_SIZE];

static void end_close(struct stream_end *end)
{
    end->source = sd_event_source_disable_unref(end->source);
    fd_close(&end->fd);
}

/* Returns how much is dealt with: written, or lost because the reader has gone. */
static size_t deliver(struct stream *stream, const char *data, size_t size, size_t own)
{
    ssize_t n = -1;
    if (stream->to.fd >= 0) {
        n = stream->to.is_socket ? send(stream->to.fd, data, size, MSG_DONTWAIT | MSG_NOSIGNAL)
                                 : write(stream->to.fd, data, size);
        if (n >= 0 || errno == EAGAIN || errno == EINTR)
            return n < 0 ? 0 : (size_t)n;
        end_close(&stream->to);
    }
    stream->lost += size - SMALLER(own, size);
    return size;
}

/* Of the `size` bytes in `chunk`, the first `admitted` go to the reader. */
static void pass_on(struct stream *stream, size_t size, size_t admitted)
{
    if (stream->observe)
        stream->observe(stream->context, span_of(chunk, size));
    stream->refused += size - admitted;
    buffer_append_last(&stream->tail, chunk + admitted, size - admitted, stream->tail_limit);
    if (admitted == 0)
        return;
    size_t done = deliver(stream, chunk, admitted, 0);
    if (done < admitted)
        buffer_append(&stream->pending, chunk + done, admitted - done);
    stream->mid_line = chunk[admitted - 1] != '\n';
}

/* For bytes that were counted while they were still in the pipe. */
static void copy_counted(struct stream *stream, size_t size, size_t admitted)
{
    ssize_t n = TEMP_FAILURE_RETRY(read(stream->from.fd, chunk, size));
    if (n > 0)
        pass_on(stream, (size_t)n, SMALLER(admitted, (size_t)n));
}

static void splice_counted(struct stream *stream)
{
    if (!stream->closing && !stream->discarding && stream->to.fd >= 0) {
        ssize_t n =
            splice(stream->from.fd, NULL, stream->to.fd, NULL, stream->counted, SPLICE_F_NONBLOCK);
        if (n > 0 || (n < 0 && errno == EAGAIN)) {
            stream->counted -= (size_t)LARGER(n, 0);
            return;
        }
    }
    copy_counted(stream, stream->counted, stream->counted);
    stream->counted = 0;
}

static void flush(struct stream *stream)
{
    if (stream->counted > 0)
        splice_counted(stream);
    if (stream->pending.size == 0)
        return;
    buffer_consume(&stream->pending, deliver(stream, stream->pending.data, stream->pending.size,
                                             stream->pending_notice));
    stream->pending_notice = SMALLER(stream->pending_notice, stream->pending.size);
}

bool stream_is_behind(const struct stream *stream)
{
    return stream->pending.size > 0 || stream->counted > 0;
}

static bool may_read(const struct stream *stream)
{
    return stream->from.fd >= 0 && (!stream_is_behind(stream) || stream->discarding);
}

/* Between two pipes the kernel can move whole pages. Returns whether that applies. */
static bool count_in_place(struct stream *stream)
{
    int waiting;
    if (!stream->opaque || !stream->admit || !stream->from.is_pipe || !stream->to.is_pipe ||
        stream->closing || stream->discarding || ioctl(stream->from.fd, FIONREAD, &waiting) < 0 ||
        (size_t)waiting < SPLICE_MIN)
        return false;
    size_t size = SMALLER((size_t)waiting, CHUNK_SIZE);
    size_t admitted = stream->admit(stream->context, size);
    if (admitted == size) {
        stream->counted = size;
        stream->mid_line = true; /* for all we know */
        splice_counted(stream);
    } else {
        copy_counted(stream, size, admitted);
    }
    return true;
}

static void queue_tail(struct stream *stream)
{
    struct buffer *tail = &stream->tail;
    if (tail->size == 0)
        return;
    size_t before = stream->pending.size;
    buffer_consume(tail, tail->size - SMALLER(tail->size, stream->tail_limit));
    buffer_append_text(&stream->pending, stream->refused > tail->size ? STREAM_GAP : "");
    buffer_append(&stream->pending, tail->data, tail->size);
    stream->pending_notice += stream->pending.size - before; /* it is counted as dropped already */
    stream->mid_line = tail->data[tail->size - 1] != '\n';
    buffer_free(tail);
}

/* Returns whether there may be more. */
static bool read_once(struct stream *stream)
{
    if (count_in_place(stream))
        return true;
    ssize_t n = stream->from.is_socket ? recv(stream->from.fd, chunk, sizeof(chunk), MSG_DONTWAIT)
                                       : read(stream->from.fd, chunk, sizeof(chunk));
    if (n < 0 && (errno == EINTR || (errno == EAGAIN && !stream->closing)))
        return errno == EINTR;
    if (n > 0) {
        pass_on(stream, (size_t)n,
                stream->admit ? stream->admit(stream->context, (size_t)n) : (size_t)n);
        stream->left_to_read -= SMALLER(stream->left_to_read, (size_t)n);
    }
    if (n <= 0 || (stream->closing && stream->left_to_read == 0)) {
        end_close(&stream->from);
        queue_tail(stream);
    }
    return n > 0;
}

static void enable(const struct stream_end *end, bool on)
{
    if (end->source)
        sd_event_source_set_enabled(end->source, on ? SD_EVENT_ON : SD_EVENT_OFF);
}

static void step(struct stream *stream)
{
    flush(stream);
    /* Output takes turns with the other events. Input is read dry, since a FIFO whose writer left
     * before we opened it never signals its end. */
    bool until_dry = stream->closing || (!stream->admit && stream->from.source);
    while (may_read(stream) && read_once(stream) && until_dry &&
           (stream->admit || stream->to.fd >= 0))
        continue;

    if (!stream->admit && stream->to.fd < 0) /* input that nobody reads any more */
        end_close(&stream->from);
    if (!stream->admit && stream_is_done(stream)) /* pass the end of input on */
        end_close(&stream->to);
    enable(&stream->from, may_read(stream));
    enable(&stream->to, stream_is_behind(stream) || (may_read(stream) && !stream->from.source));
    if (stream->moved)
        stream->moved(stream->context);
}

static int on_ready(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *context)
{
    step(context);
    return 0;
}

/* O_NONBLOCK on a description that the caller shares would reach the caller too, so a pipe or a
 * terminal is opened afresh. A terminal's master cannot be, and is ours alone. */
static int copy_nonblocking(int fd, int access, const struct stat *status)
{
    if (S_ISFIFO(status->st_mode) || (isatty(fd) && !ptsname(fd)))
        return open(fd_path(fd).text, access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (isatty(fd) && fd_set_nonblocking(fd) < 0)
        return -1;
    return fcntl(fd, F_DUPFD_CLOEXEC, 3);
}

static int end_open(struct stream *stream, struct stream_end *end, sd_event *event, int fd,
                    int access)
{
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != access))
        return 0;
    if (fstat(fd, &status) < 0)
        return negative_errno();
    end->is_socket = S_ISSOCK(status.st_mode);
    end->is_pipe = S_ISFIFO(status.st_mode);
    end->fd = copy_nonblocking(fd, access, &status);
    if (end->fd < 0)
        return errno == ENXIO || errno == EIO ? 0 : negative_errno(); /* its other end is closed */
    int r = sd_event_add_io(event, &end->source, end->fd, access == O_RDONLY ? EPOLLIN : EPOLLOUT,
                            on_ready, stream);
    return r == -EPERM ? 0 : r;
}

int stream_start(struct stream *stream, sd_event *event, int from, int to, struct error *err)
{
    int r = end_open(stream, &stream->from, event, from, O_RDONLY);
    if (r >= 0)
        r = end_open(stream, &stream->to, event, to, O_WRONLY);
    if (r < 0)
        return fail_code(err, r, "cannot relay the standard streams");
    step(stream);
    return 0;
}

void stream_insert_line(struct stream *stream, const char *line, const char *newline)
{
    if (stream->pending_notice > NOTICES_MAX + stream->tail_limit)
        return;
    size_t before = stream->pending.size;
    buffer_printf(&stream->pending, "%s%s%s", stream->mid_line ? newline : "", line, newline);
    stream->pending_notice += stream->pending.size - before;
    stream->mid_line = false;
    if (stream->to.fd >= 0)
        flush(stream);
    enable(&stream->from, may_read(stream));
    enable(&stream->to, stream->pending.size > 0);
}

void stream_discard(struct stream *stream)
{
    stream->discarding = true;
    enable(&stream->from, true);
}

void stream_close_soon(struct stream *stream)
{
    if (!stream->closing)
        stream->left_to_read = CLOSING_READ_MAX;
    stream->closing = true;
    step(stream);
}

bool stream_is_done(const struct stream *stream)
{
    return stream->from.fd < 0 && (stream->pending.size == 0 || stream->to.fd < 0);
}

void stream_abandon(struct stream *stream)
{
    end_close(&stream->to);
    stream_close_soon(stream);
}
