/* What runmoat-collect and runmoat-unpack do before they read a byte that others wrote. */
#pragma once

#include <sys/capability.h>

#include "base/json.h"

struct helper {
    /* For files of any owner, within the directory. */
    const cap_value_t *capabilities;
    int capability_count;
    const char *const *syscalls; /* beyond reading, writing and memory; ends with NULL */
    int (*work)(const struct json *arguments, struct json *answer, struct error *err);
};

/* Makes the working directory the root, becomes nobody, loads a seccomp list, and only then works.
 * See jobs/keeper/helper.h. */
int helper_main(const struct helper *helper, int argc, char **argv);
