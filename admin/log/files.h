/* The audit log and the files that rotation has made of it: PATH.1, PATH.2.gz, PATH-20260131.gz. */
#pragma once

#include <stdint.h>
#include <zlib.h>

#include "base/arena.h"
#include "base/error.h"

enum {
    LOG_FILES_MAX = 800
};

struct log_file {
    const char *path;
    gzFile stream;
    /* A hash of its first event, which renaming, copying and compressing all keep. */
    uint64_t identity;
    uint64_t modified; /* wall clock */
};

struct log_files {
    struct arena arena;
    struct log_file *items; /* oldest first, and none twice */
    size_t count;
    size_t found;        /* empty and unreadable ones too */
    const char *skipped; /* one that is compressed with something other than gzip, or NULL */
};
#define LOG_FILES(name) CLEANUP(log_files_close) struct log_files name = { 0 }

/* Opens them all at once, so that a rotation from then on changes nothing. */
MUST_CHECK int log_files_open(const char *path, struct log_files *files, struct error *err);
void log_files_close(struct log_files *files);
