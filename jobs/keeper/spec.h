/* An order as an OCI spec, so that a job goes through the same rewriter as a container. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

/* An order's command, as a spec has it. */
struct json *job_sandbox_process(const struct job_sandbox *sandbox, const struct order *order);
/* What the rewriter makes of an order. */
MUST_CHECK int job_sandbox_plan(const struct job_sandbox *sandbox, const struct order *order,
                                struct plan *ret, struct error *err);
/* The same, with what it takes to boot a sandbox. */
MUST_CHECK int job_sandbox_bundle(const struct job_sandbox *sandbox, const struct order *order,
                                  struct bundle *ret, struct error *err);
