/* What a session has handed out, so that a call can leave out what has not changed since, and the
 * client can tell its own earlier copy from another file of that name.
 *
 * It is a file of fixed records among the session's own, where the workload cannot see it. So it
 * sleeps and forks with them. Only the collector reads it. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "base/span.h"

enum {
    COPIED_FILES_MAX = 32768, /* past that, a new one takes the place of another */
    COPIED_RECEIPTS = 4,
    COPIED_HASH_SIZE = 16
};

/* Changing this takes a new COPIED_PATH. */
struct copy {
    uint8_t key[COPIED_HASH_SIZE];
    uint8_t content[COPIED_HASH_SIZE]; /* zero if it was refused */
    uint64_t size, modified, changed;
    uint64_t receipts[COPIED_RECEIPTS]; /* the client's marks of its last copies, newest first */
};

struct copied {
    int file; /* or negative, and then nothing is known or kept */
    struct copy *known;
    const struct copy **sorted;
    size_t count;
    struct buffer updates;
};

MUST_CHECK int copied_load(struct copied *copied, int file);
/* The record of the file at `source` in the sandbox, copied to `path`. It is blank if there is
 * none. */
struct copy copied_find(const struct copied *copied, const char *source, const char *path);
void copied_update(struct copied *copied, const struct copy *copy);
/* Keeps what other calls have saved meanwhile. */
MUST_CHECK int copied_save(struct copied *copied);
void copied_free(struct copied *copied);

bool copy_has_stamp(const struct copy *copy, const struct stat *status);
void copy_set_stamp(struct copy *copy, const struct stat *status);
/* Returns whether that is a change. */
bool copy_set_content(struct copy *copy, struct span content);
void copy_add_receipt(struct copy *copy, uint64_t receipt);
