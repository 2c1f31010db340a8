/* The "job" section: what jobs and sessions may take in and give back. */
#pragma once

#include "profiles/reader.h"

enum {
    JOB_DEPTH_MAX = 32
};

struct job_policy {
    /* What may leave /workspace/out. */
    uint64_t file_size, total_size, files, depth;
    const char *const *types;

    uint64_t text;   /* of each stream, in a JSON result */
    uint64_t inputs; /* files and directories, for each call */
    uint64_t image_size;
    bool audit_content;

    uint64_t idle;     /* microseconds */
    uint64_t sessions; /* for each user, awake */
    uint64_t sleep;    /* 0 is never */
    uint64_t expiry;   /* 0 is limits.time */
    uint64_t sleep_quota;

    const char *const *workdirs; /* --workdir must be within one of these */
    bool ask;
};

extern const struct field job_fields[];
