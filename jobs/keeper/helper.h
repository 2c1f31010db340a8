/* The programs that work in a tree of files that is not the operator's. Each confines itself to one
 * directory: see helper_main in base/confine.h. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

enum {
    HELPER_SECOND_FD = 3
};

/* Runs one to its end. The first of `fds` is its stdin. Its answer is in the arena of `arguments`.
 */
MUST_CHECK int helper_run(const char *name, const struct json *arguments, const struct fd_list *fds,
                          int directory, int timeout_ms, struct json **ret, struct error *err);

/* Opens the sandbox's files as its workload has them (shim/monitor/view.h), and adds to `arguments`
 * that the helper is to have that user's rights there. */
MUST_CHECK int helper_open_view(const struct job_sandbox *sandbox, struct json *arguments,
                                struct error *err);
/* Starts one there, with a connection as its stdin. It counts against the sandbox's limits, and
 * ends with the sandbox. */
MUST_CHECK pid_t helper_start_in_view(const char *name, const struct job_sandbox *sandbox,
                                      struct json *arguments, int *ret_socket, struct error *err);
