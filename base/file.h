/* Files by path, relative to a directory descriptor or AT_FDCWD. Errors are negative errnos. */
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/arena.h"
#include "base/buffer.h"

#define NO_ESCAPE (RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS)

/* openat2, always with O_CLOEXEC. */
MUST_CHECK int file_open(int directory, const char *path, int flags, mode_t mode, uint64_t resolve);
/* Opens as if `root` were "/", so no link leads out of it. */
MUST_CHECK int file_open_in_root(int root, const char *path, int flags);
/* Opens for reading what an O_PATH descriptor names, if it is a regular file (else -EBADFD).
 * Opening a device or a FIFO could act or block. */
MUST_CHECK int file_reopen_regular(int path_fd);
/* `path`, taken from the working directory if it is relative. Follows no link. */
char *file_absolute_path(struct arena *arena, const char *path);
/* Where the kernel says that an open file is, or NULL. */
char *file_real_path(struct arena *arena, int fd);

/* Appends a regular file of at most `limit` bytes (else -EFBIG). */
MUST_CHECK int file_read(int directory, const char *path, size_t limit, struct buffer *out);
/* One write to an existing file, as /proc and /sys want it. */
int file_set(int directory, const char *path, const char *format, ...) PRINTF(3, 4);
/* Creates or replaces by rename, so a reader sees all of it or none. `mode` ignores the umask. */
MUST_CHECK int file_replace(int directory, const char *path, mode_t mode, const void *data,
                            size_t size);
/* Like mkdir -p, for paths that only the operator controls. */
MUST_CHECK int file_make_directories(const char *path, mode_t mode);
/* Calls `action` for each entry but "." and "..", until one fails. Takes `directory`, and closes
 * it. If that is an error, it is the result. */
MUST_CHECK int file_for_each_entry(int directory,
                                   int (*action)(void *context, int directory, const char *name),
                                   void *context);
/* Removes a tree, without following a link or entering another mount. Absent is fine. */
int file_remove_tree(int directory, const char *path);
/* Whether an extended attribute is the user's, and not one that overlays or engines act on. */
bool file_xattr_is_plain(const char *name);
