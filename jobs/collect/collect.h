/* Walks a workload's results, which it may still be changing, and sends those that may leave. */
#pragma once

#include "base/json.h"

enum {
    COLLECT_ENTRIES_MAX = 20000, /* looked at; the rest are only counted */
    COLLECT_SKIPPED_MAX = 1000   /* listed; the same */
};

/* `policy` has the profile's caps and types, and the paths that are "wanted". The messages are
 * those of jobs/protocol/wire.h. Adds "files", "bytes" and "skipped" to `totals`. If an entry
 * cannot be read, it sends the others and then fails. */
MUST_CHECK int collect(int directory, int socket, const struct json *policy, struct json *totals,
                       struct error *err);
