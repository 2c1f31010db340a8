/* Brokers' secrets and the proxy's credentials. The gateway can open no file, so it asks the
 * monitor each time that it needs one. */
#pragma once

#include "profiles/profile.h"

struct secrets {
    const struct profile *profile;
    struct buffer given[BROKERS_MAX]; /* by a job, for the broker of that index */
    bool withheld[BROKERS_MAX];       /* its session had one, and has slept since */
};

MUST_CHECK int secrets_give(struct secrets *secrets, const char *broker, struct span value,
                            struct error *err);
/* A NULL `broker` is the proxy. An error names neither the secret nor its file, since the sandbox
 * may see it. */
MUST_CHECK int secrets_get(const struct secrets *secrets, const char *broker, struct buffer *out,
                           struct error *err);
void secrets_free(struct secrets *secrets);
