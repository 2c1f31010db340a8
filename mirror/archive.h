/* The files of a snapshot: trees of scratch, exactly as an overlay left them, in one file.
 *
 * Tar will not do. It names each entry by its whole path, which the workload can make too long to
 * open, and its writers must be fed every byte of a hole. Here each entry is named within its
 * directory, as a series of records:
 *
 *     tree       = DIRECTORY  ATTRIBUTE...  entry...  END
 *     entry      = tree  |  FILE  ATTRIBUTE...  DATA...  END  |  SYMLINK  |  NODE  |  LINK
 *
 * A record is a header of big-endian numbers, a name and a value. DATA's bytes follow it. */
#pragma once

#include "base/json.h"

enum {
    ARCHIVE_HEADER_SIZE = 52,
    ARCHIVE_NAME_MAX = 255,
    ARCHIVE_VALUE_MAX = 65536,
    ARCHIVE_DEPTH_MAX = 512
};

/* The value of the LINK that gives an entry its last name. */
#define ARCHIVE_LAST_NAME "last"

enum record_type {
    RECORD_DIRECTORY = 1,
    RECORD_FILE,
    RECORD_SYMLINK, /* its value is the target */
    RECORD_NODE,    /* a FIFO or a whiteout */
    RECORD_LINK,    /* another name of the entry with this `number` */
    RECORD_ATTRIBUTE,
    RECORD_DATA, /* `size` bytes at the offset `number` */
    RECORD_END,
};

struct record {
    uint32_t type, mode, uid, gid, nanoseconds;
    uint64_t seconds;
    uint64_t number; /* of an entry: 0, or if it has several names, its inode */
    uint64_t size;
    struct span name, value;
};

/* These two are pure. The bytes may go on past the record. */
void record_append(struct buffer *out, const struct record *record);
MUST_CHECK bool record_take(struct span *bytes, struct record *ret);

/* The archive is stdin, and `arguments` has "trees", which are paths from the working directory.
 * Packing also takes "most", a number of bytes. */
MUST_CHECK int archive_pack(const struct json *arguments, struct error *err);
MUST_CHECK int archive_unpack(const struct json *arguments, struct error *err);
