/* The gateway's messages, as the monitor takes them. The gateway parses the workload's bytes, so it
 * is not trusted: only known events and fields pass, within a size and a count. */
#pragma once

#include "hooks/network/budget.h"
#include "hooks/network/network.h"
#include "hooks/network/secrets.h"

struct reports {
    const struct profile *profile;
    const struct secrets *secrets;
    struct network_reporter reporter;
    bool asking, question_open, ended_sandbox;
    struct endpoint_text question;
    struct budget events;
    uint64_t notices, questions;
    uint64_t exec_notices;   /* since the last exec began */
    struct json *totals;     /* set when they are due; NULL again once they came */
    const struct pick *pick; /* once the gateway has been started */
};

/* Returns a reply, in the message's arena, or NULL. */
struct json *reports_handle(struct reports *reports, const struct json *message);
