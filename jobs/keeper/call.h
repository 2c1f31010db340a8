/* The keeper's steps for one client: files in, a command, files out. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

struct call {
    struct job_sandbox *sandbox;
    const struct caller *caller;
    const struct json *news; /* more members for the first answer, or NULL */
};

/* For the order that makes a job or a session: plans it, boots its sandbox unless that is done,
 * takes it, and stores the inputs. */
MUST_CHECK int call_open(const struct call *call, struct job_plan *ret, struct error *err);
/* Accepts the order, and stores what the client sends. */
MUST_CHECK int call_receive_inputs(const struct call *call, struct error *err);
/* Starts the job. If the caller is to see any of the sandbox's files, this
 * succeeds only once it is dead. */
MUST_CHECK int call_run_job(const struct call *call, const struct job_plan *plan,
                            struct error *err);
/* Runs the command beside whatever else a session has running. On success its monitor has said all,
 * and is left for the caller to reap. */
MUST_CHECK int call_run_exec(const struct call *call, struct error *err);
/* network.c: serves an ORDER_NETWORK. */
MUST_CHECK int call_network(const struct job_sandbox *sandbox, const struct caller *caller,
                            struct error *err);
/* Sends WORKSPACE_OUT if it is wanted, and the last message. */
MUST_CHECK int call_finish(const struct call *call, struct error *err);
