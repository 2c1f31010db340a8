/* What a caller gives a sandbox, and its record in the audit log. */
#pragma once

#include "jobs/keeper/job_sandbox.h"

/* Stores files in the directory `to`, or with NULL in WORKSPACE_IN, until the client says "go". */
MUST_CHECK int inputs_receive(const struct job_sandbox *sandbox, int socket, const char *to,
                              struct error *err);

/* A file or a command's stdin, as it passes. */
struct input_record {
    const struct job_sandbox *sandbox;
    SHA2_CTX hash;
    uint64_t size;
    struct buffer content;
};
void input_record_open(struct input_record *record, const struct job_sandbox *sandbox);
void input_record_add(struct input_record *record, struct span bytes);
/* Writes stdin's event, unless nothing has passed since the last. */
void input_record_flush(struct input_record *record);
