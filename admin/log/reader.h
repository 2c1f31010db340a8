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
    LOG_CURSORS_MAX = 2 * LOG_FILES_MAX,
    LOG_RELATED_MAX = 256, /* pods that run at once; kubelet allows 110 by default */
    LOG_ID_SIZE = 129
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
    const char *id;  /* the start of a container's id, or of its pod's */
    const char *pod; /* a shell pattern for NAMESPACE/NAME */
    uint64_t since;  /* wall clock */

    /* Containers whose events do not say that they are wanted, until each has ended. */
    struct log_related {
        char ids[LOG_RELATED_MAX][LOG_ID_SIZE];
        size_t count;
    } of_id,    /* the pods of the members that `id` names, for their denials */
        of_pod; /* those that `pod` names, if their release put the name only in `start` */

    struct log_cursor cursors[LOG_CURSORS_MAX]; /* those of files that have gone come last */
    size_t cursor_count;
    bool found;           /* there is a log */
    uint64_t damaged;     /* lines that were no event */
    struct error warning; /* about a file that could not be read in full, or empty */
};

/* Says that `id` is a member of that pod, in case the log no longer does. */
void log_relate(struct log_reader *reader, const char *pod_id);

/* May be called again, for what has been written since. */
MUST_CHECK int log_read(struct log_reader *reader, struct error *err);
