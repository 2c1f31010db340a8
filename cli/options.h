/* Command-line flags, as tables. */
#pragma once

#include <stdbool.h>

#include "base/json.h"

/* Sets at most one of `flag`, `value` and `list`. With none, a flag is accepted and ignored. */
struct option_spec {
    const char *name; /* without the dashes; NULL ends the table */
    char letter;
    bool *flag;
    const char **value;
    struct json *list; /* an array that gains a string for each use */
};

/* Takes --name VALUE, --name=VALUE, -n VALUE and --flag[=true|false] from `*args`, and leaves it at
 * the first operand, or after "--". Any other flag is an error. */
MUST_CHECK int options_parse(const struct option_spec *table, char ***args, struct error *err);

/* For a verb with no command line of its own to pass on: flags may follow operands too. Requires
 * `least` to `most` operands, and leaves only them in `args`. */
MUST_CHECK int options_parse_all(const struct option_spec *table, char **args, size_t least,
                                 size_t most, struct error *err);

/* Returned for a command line that is wrong, so that main adds the verb's usage. */
#define USAGE_ERROR (-EBADRQC)
