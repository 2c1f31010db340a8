/* When a monitor's own lines reach the workload's reader.
 *
 * A container's and a session's call's go out at once. Clients merge an exec's two streams and give
 * its first line a meaning, so an exec's are held: until it ends, or has had output for a while. */
#pragma once

#include <systemd/sd-event.h>

#include "base/json.h"
#include "oci/rewrite.h"

struct monitor;

struct notices {
    struct json *told;      /* an exec's, in order */
    struct json *held;      /* the first of them that has not gone out */
    sd_event_source *timer; /* while one is held and there is output */
    unsigned ticks;         /* since the exec's output began */
    bool output_taken;      /* as of the last tick */
    bool begun;             /* one has gone out */

    /* Of a workload that asked for root and did not get it. */
    bool was_refused;
    struct buffer last_errors;
};

void notices_add(struct monitor *monitor, const char *text);
/* If `changes` took root away, watches the workload's errors for a sign that it was needed. */
void notices_watch_for_refusals(struct monitor *monitor, const struct change *changes);
/* Call it whenever output has moved. Returns whether the workload has ended, and all of its output
 * and notices are delivered. */
bool notices_advance(struct monitor *monitor);
