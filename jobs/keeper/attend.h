/* Stands between a client and a running command. The client gets pipes of our making, so root never
 * reads or writes a descriptor of the caller's. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

struct attendance {
    const struct job_sandbox *sandbox;
    int client;
    int link; /* to the command's monitor: see shim/monitor/handshake.h */
    pid_t monitor;
    int questions; /* of a session, or negative: see shim/monitor/questions.c */
    int *pipes;    /* our ends of its three streams, which this closes */
    uint64_t text_limit;
    uint64_t cpu_before;
    bool wants_pid; /* an older client would take that message for the last */
};

/* Returns once the client has been told how the command ended, or fails if the client goes. */
MUST_CHECK int attend(const struct attendance *attendance, struct error *err);
