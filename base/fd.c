#include "base/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/wipe.h"

/* The launcher may be built with musl, which lacks it. */
#ifndef TEMP_FAILURE_RETRY
#define TEMP_FAILURE_RETRY(call)                          \
    ({                                                    \
        ssize_t result;                                   \
        while ((result = (call)) < 0 && errno == EINTR) { \
        }                                                 \
        result;                                           \
    })
#endif

void fd_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

struct fd_path fd_path(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}

bool fd_fill_stdio(void)
{
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int fd_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (n < 0)
            return negative_errno();
        done += (size_t)n;
    }
    return 0;
}

int fd_read_all(int fd, size_t limit, struct buffer *out)
{
    char chunk[8192];
    for (size_t total = 0;;) {
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, chunk, sizeof(chunk)));
        if (n <= 0)
            return n == 0 ? 0 : negative_errno();
        buffer_append(out, chunk, SMALLER((size_t)n, limit - total));
        if (total < WIPE_SIZE_MAX)
            explicit_bzero(chunk, (size_t)n);
        if ((size_t)n > limit - total)
            return -EFBIG;
        total += (size_t)n;
    }
}

void fd_read_back(int fd, size_t limit, struct buffer *out)
{
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, limit, out) < 0)
        return; /* what there is will do */
}

int fd_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);
    return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? negative_errno() : 0;
}

int fd_wait(int fd, short events, int timeout_ms)
{
    struct pollfd waiter = { .fd = fd, .events = events };
    int r = TEMP_FAILURE_RETRY(poll(&waiter, 1, timeout_ms));
    return r < 0 ? negative_errno() : r;
}

int fd_from_bytes(const char *name, const void *data, size_t size)
{
    CLOSED int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    int r = fd_write_all(fd, data, size);
    if (r < 0)
        return r;
    return lseek(fd, 0, SEEK_SET) < 0 ? negative_errno() : fd_take(&fd);
}
