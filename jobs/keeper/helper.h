#pragma once

#include "base/json.h"

/* Runs one of jobs/helpers/, which confines itself to `directory` and gets `input` as its
 * stdin. Its answer is in the arena of `arguments`. */
MUST_CHECK int helper_run(const char *name, const struct json *arguments, int input, int directory,
                          int timeout_ms, struct json **ret, struct error *err);
