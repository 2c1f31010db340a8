/* What a caller takes out of a sandbox's files. Root opens a directory, and runmoat-collect does
 * the rest. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Sends the files or the listing that the order asks for, if it asks for any. */
MUST_CHECK int results_send(const struct job_sandbox *sandbox, const struct caller *caller,
                            struct error *err);
