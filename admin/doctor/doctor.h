/* What doctor's checks share. */
#pragma once

#include "admin/engines/engine.h"
#include "cli/invocation.h"

enum finding {
    PASSED,
    WARNING,
    FAILED
};

struct doctor {
    const struct invocation *call;
    struct arena *arena;
    struct json *findings;
    bool quiet;          /* only collect them */
    const char *subject; /* what the next findings are about */
    unsigned counts[FAILED + 1];
};

/* `fix` says what to do about it, and is left out if the check passed. */
void doctor_report(struct doctor *doctor, enum finding finding, const char *check, const char *fix,
                   const char *format, ...) PRINTF(5, 6);
#define doctor_pass(doctor, check, ...) doctor_report(doctor, PASSED, check, NULL, __VA_ARGS__)

void check_host(struct doctor *doctor);
void check_profiles(struct doctor *doctor);
/* Warns if it has a rule that admits more or less anyone's server. */
void warn_if_open(struct doctor *doctor, const struct profile *profile);

/* Checks and probes the engine's runmoat entries, or that of one `profile`. Returns how many it
 * has, or -1 if its configuration cannot be read. */
int check_engine(struct doctor *doctor, const struct engine_type *engine, const char *path,
                 const char *profile, bool probe);
