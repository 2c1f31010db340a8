/* What a caller gives a sandbox, and its record in the audit log. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Stores files in WORKSPACE_IN until the client says "go". */
MUST_CHECK int inputs_receive(const struct job_sandbox *sandbox, int socket, struct error *err);

/* A command's stdin, as it passes. */
struct stdin_record {
    const struct job_sandbox *sandbox;
    SHA2_CTX hash;
    uint64_t size;
    struct buffer content;
};
void stdin_record_open(struct stdin_record *record, const struct job_sandbox *sandbox);
void stdin_record_add(struct stdin_record *record, struct span bytes);
/* Writes the event, unless nothing has passed since the last. */
void stdin_record_flush(struct stdin_record *record);
