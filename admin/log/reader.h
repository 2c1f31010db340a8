/* Reads the events that it has not read yet, from the audit log and its rotated files.
 *
 * It remembers how far it got in each file by that file's content, not its name. So no event comes
 * twice or is missed, however the log is rotated, even one that was written just after a rename. */
#pragma once

#include "admin/log/event.h"
#include "admin/log/files.h"

enum {
    /* A command may fill a bundle's 4 MiB, and each byte may take six when escaped. */
    LOG_LINE_MAX = 32 * 1024 * 1024,
    LOG_CURSORS_MAX = 2 * LOG_FILES_MAX
};

struct log_cursor {
    uint64_t identity;
    uint64_t offset;
    bool finished; /* it is compressed, and was read to its end */
};

struct log_reader {
    const char *path;
    void (*handle)(void *context, const struct event *event);
    void *context;
    /* Each of these narrows the events that are handled. */
    const char *id; /* the start of a container's id, or of its pod's */
    uint64_t since; /* wall clock */

    struct log_cursor cursors[LOG_CURSORS_MAX]; /* those of files that have gone come last */
    size_t cursor_count;
    bool found;           /* there is a log */
    uint64_t damaged;     /* lines that were no event */
    struct error warning; /* about a file that could not be read in full, or empty */
};

/* May be called again, for what has been written since. */
MUST_CHECK int log_read(struct log_reader *reader, struct error *err);
