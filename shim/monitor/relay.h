/* A workload's standard streams. The workload gets pipes or a terminal of our making, never the
 * engine's descriptors. Its output is counted and moved, and only searched for fixed phrases. */
#pragma once

#include "shim/ledger.h"
#include "shim/monitor/stream.h"

struct relay {
    bool terminal;
    int guest[3]; /* the workload's ends, until relay_start */
    int ours[3];  /* with a terminal, only the first: its master */
    struct stream input, output, errors;

    /* Output must fit both: this workload's limit, and one that it shares with others. The two
     * accounts are the same for a container that is alone. */
    uint64_t own_limit, shared_limit;
    uint64_t allowance; /* so much of its own passes even if the shared limit is reached */
    struct output_account *own, *shared;
    const _Atomic uint64_t *forgiven; /* raises the shared limit; may be NULL */
    bool resumes; /* a log goes on after a refill. What an exec prints is of no use with a gap */
    bool cut, cut_reported;
    /* A cell's records do not come this way. They count at the end, so that they cut no output. */
    uint64_t displayed;

    void *context;
    void (*on_cut)(void *context);
    void (*on_progress)(void *context);
    /* Optional: sees stderr, or all that a terminal shows. */
    void (*on_errors)(void *context, struct span bytes);
};

/* What an exec may print when the others have used up limits.output_total: enough for a probe. */
uint64_t relay_find_allowance(const struct ledger *ledger);

/* Makes the pipes. With a terminal, the caller sets ours[0] before relay_start instead. */
MUST_CHECK int relay_open(struct relay *relay, struct error *err);
/* Starts moving bytes to and from descriptors 0, 1 and 2. */
MUST_CHECK int relay_start(struct relay *relay, sd_event *event, struct error *err);
/* From now on, the last `size` bytes that each output drops are delivered at its end. */
void relay_keep_tail(struct relay *relay, size_t size);
/* Prints "runmoat: TEXT", escaped, where the workload's errors go. */
void relay_notice(struct relay *relay, const char *text);
void relay_resize(const struct relay *relay);

void relay_close_soon(struct relay *relay);
bool relay_is_done(const struct relay *relay);
/* For output that was lost before it came here. */
void relay_count_lost(struct relay *relay, size_t size);
/* Counts whatever was not delivered, and `displayed`. */
void relay_finish(struct relay *relay);
