/* The events of a container's life, as the audit log has them. docs/audit.md lists their fields. */
#pragma once

#include "shim/state.h"

const char *reason_name(enum reason reason);

/* An event that nothing waits on. If it cannot be written, that is counted for the `end` event. */
void record_event(const struct state *state, const char *event, const struct json *fields);

struct json *describe_start(struct arena *arena, const struct plan *plan);
/* These fail if they cannot be written, since what is not on record does not run. This one adds to
 * the `fields` of describe_start. */
MUST_CHECK int record_start(const struct state *state, struct json *fields, struct error *err);
MUST_CHECK int record_exec(const struct state *state, const char *name,
                           const struct process_plan *plan, struct error *err);

/* A container's start, an exec or an update was refused. `err` says why. */
void record_refusal(const struct state *state, const struct error *err);
/* The same for what has no state: the bundle at `path`, or a job. */
void record_refused_bundle(const struct invocation *call, const char *id, const char *path,
                           const struct error *err);
void record_refused_caller(const char *audit_log, const char *id, const char *profile, uid_t caller,
                           const struct error *err);

void describe_limits(struct json *fields, const struct limits *limits);

/* Adds the reason, status, wall time and output of an ending to `fields`. */
void describe_ending(struct json *fields, enum reason reason, int status, uint64_t started,
                     const struct output_account *output);

/* The end of an exec whose own monitor was killed. `member` may be NULL. */
void record_lost_exec(const struct state *sandbox, const char *member, const char *name);

/* Writes the `end` event from the ledger, unless it is written or nothing started. `fields` has
 * what only the monitor knows, or is NULL. */
void record_end(const struct state *state, const struct json *fields);
