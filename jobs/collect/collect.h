/* Reads a workload's files, which it may still be changing, and sends what may leave. The messages
 * are those of jobs/protocol/wire.h, and jobs/keeper/results.c makes the `policy`. */
#pragma once

#include "base/json.h"

enum {
    COLLECT_ENTRIES_MAX = 20000, /* looked at; the rest are only counted */
    COLLECT_SKIPPED_MAX = 1000,  /* listed; the same */
    LISTING_ENTRIES_MAX = 10000
};

/* What these need beyond any helper's. None may receive a descriptor, as recvmsg does. */
extern const char *const collect_syscalls[];

/* Sends the files that are "wanted", within the profile's caps and types. Adds "files", "bytes" and
 * "skipped" to `totals`. If an entry cannot be read, it sends the others and then fails. */
MUST_CHECK int collect(int directory, int socket, const struct json *policy, struct json *totals,
                       struct error *err);
/* Sends the one file that is wanted, whatever its name, or fails. */
MUST_CHECK int collect_one(int directory, int socket, const struct json *policy,
                           struct json *totals, struct error *err);
/* listing.c: describes the path "list", and "levels" of what is beneath it. */
MUST_CHECK int collect_listing(int directory, int socket, const struct json *policy,
                               struct error *err);
