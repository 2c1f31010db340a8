/* The package gate: an index for pip, or a registry for npm, that offers only pinned files, and
 * only once their hash is right.
 *
 * Nothing of the sandbox's request goes to the mirror. The gate asks for a pinned project's page,
 * or for a file that this page or the lock file named. */
#pragma once

#include "gateway/brokers/call.h"
#include "profiles/broker_files.h"

struct gate {
    struct project *projects;              /* for pip */
    const struct locked_package *packages; /* for npm */
    struct broker_call *holder;            /* one page or file at a time is held in memory */
    uint64_t held_since;
    struct waiters waiters;
};

MUST_CHECK int gate_load(struct arena *arena, const struct broker *config, struct gate **ret,
                         struct error *err);
MUST_CHECK int gate_serve(struct broker_call *call);

/* For the two kinds of gate, before they hold a page or a file. The turn ends with gate_serve. */
MUST_CHECK int gate_take_turn(struct broker_call *call);

/* In gate_python.c. The projects take the pins over. */
struct project *python_gate_projects(struct arena *arena, struct pin *pins);
MUST_CHECK int python_gate_serve(struct broker_call *call);

/* In gate_npm.c. */
MUST_CHECK int npm_gate_serve(struct broker_call *call);
