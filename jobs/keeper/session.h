#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Starts a session for the caller, and serves it until it is stopped, idle or expired. Fails only
 * before the caller has its id. `pool` is a link to hang up then, or -1. */
MUST_CHECK int session_run(struct job_sandbox *sandbox, const struct caller *caller, int pool,
                           struct error *err);
