#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Starts a session for the visitor, and serves it until it is stopped, idle or expired. Fails only
 * before the visitor has its id. `pool` is a link to hang up then, or -1. */
MUST_CHECK int session_run(struct site *site, const struct visit *visit, int pool,
                           struct error *err);
