/* Owning descriptors, and whole reads and writes. Errors are negative errnos. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/buffer.h"
#include "base/macro.h"

/* Closes *fd unless it is negative, and sets it to -1. Keeps errno. */
void fd_close(int *fd);
#define CLOSED CLEANUP(fd_close)

/* Moves ownership out of a variable. */
static inline int fd_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

/* Its name under /proc, for calls that take only a path. */
struct fd_path {
    char text[32];
};
struct fd_path fd_path(int fd);

/* Opens /dev/null as each of 0, 1 and 2 that is closed, so that no other file lands there. */
MUST_CHECK bool fd_fill_stdio(void);

int fd_write_all(int fd, const void *data, size_t size);
/* Appends everything up to end-of-file, or gives -EFBIG after `limit` bytes. */
MUST_CHECK int fd_read_all(int fd, size_t limit, struct buffer *out);
/* Appends what can be read of the first `limit` bytes that a program wrote to a file. */
void fd_read_back(int fd, size_t limit, struct buffer *out);
MUST_CHECK int fd_set_nonblocking(int fd);
/* Waits for poll `events`: 1 if one came, 0 after `timeout_ms` (-1 waits for ever). */
int fd_wait(int fd, short events, int timeout_ms);
/* A file in memory that holds `data`, positioned at its start. */
MUST_CHECK int fd_from_bytes(const char *name, const void *data, size_t size);
