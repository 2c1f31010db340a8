/* Which attempts get an event of their own, and which are folded into a count. Pure.
 *
 * Attempts are alike if they differ only in their bytes, their time and a source's port. Of a run
 * of those the first SINGLES_MAX are written as they come, and the rest as one event with a "count"
 * at each flush. Each kind has its own budget and its own folds, so none can crowd out another. */
#pragma once

#include "base/json.h"
#include "hooks/network/budget.h"
#include "hooks/network/control.h"

enum {
    SINGLES_MAX = 10
};
/* A pause this long ends a run. It is also the time between flushes. */
#define FOLD_PERIOD (10 * USEC_PER_SEC)

enum event_kind {
    EVENT_ALLOWED, /* whether it was reached or not */
    EVENT_DENIED,
    EVENT_METADATA,
    EVENT_KIND_COUNT
};

/* Starts with only the first two set. */
struct events {
    uint64_t budget_size;
    void (*write)(const char *event, const struct json *fields);

    struct budget budgets[EVENT_KIND_COUNT];
    struct fold *folds[EVENT_KIND_COUNT][FOLDS_MAX];
    size_t unwritten; /* folds that hold a count */
};

/* False if it could be neither written nor folded. `event` must outlive `events`. */
MUST_CHECK bool events_add(struct events *events, enum event_kind kind, const char *event,
                           const struct json *fields, uint64_t now);
/* Writes the counts that the budgets can pay for. */
void events_flush(struct events *events, uint64_t now);
/* Makes the next attempt of every run an event of its own. */
void events_end_runs(struct events *events);
/* Writes every count, whatever the budgets, and frees the folds. */
void events_finish(struct events *events, uint64_t now);
