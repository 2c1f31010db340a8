/* A session that is awake, as its keeper knows it.
 *
 *     start ──> AWAKE ── job.sleep, `sleep`, or its sandbox dies ──> ASLEEP
 *                │ ^───────────────────── a call ──────────────────────┘ │
 *                └── `stop`, idleness or expiry ──> gone <───────────────┘
 *
 * session.c serves its calls, sleep.c stores it, fork.c copies it, and wake.c serves orders for one
 * that is stored. Each time that it wakes it has a new keeper and a new sandbox, under the same id.
 */
#pragma once

#include "jobs/keeper/job_sandbox.h"
#include "jobs/keeper/store.h"

/* Shared with the keeper's children. */
struct session_counts {
    _Atomic uint64_t calls, last_call;
    _Atomic uint64_t told; /* how many of the notices a caller has had */
    _Atomic bool stopped, saved;
    _Atomic bool restarted;          /* and no command has run since */
    _Atomic bool has_secrets;        /* a caller's own, which sleep would lose */
    _Atomic bool given[BROKERS_MAX]; /* the brokers that have ever had one */
};

struct session {
    struct job_sandbox *sandbox;
    struct stored stored;
    /* What never changes: the start of its record. See sleep_describe_terms. */
    struct json *terms;
    uint64_t awake_before; /* of limits.time, until it last woke */
    struct json *notices;  /* for its next call */
    const char *loss;      /* why it was restarted */
    struct session_counts *tally;

    const char *path;
    int listener, signals;
    int holders[2];  /* a pipe, whose write end is open wherever a call has the sandbox's files */
    int requests[2]; /* brings the keeper those callers who want it to sleep or fork */
    uint64_t handlers;
    pid_t standby; /* stores the files if the keeper is killed; 0 if they need not last */
};

/* session.c: starts a session for the caller, and serves it until it ends or sleeps. Fails only
 * before the caller has its id. `pool` is a link to hang up then, or -1. */
MUST_CHECK int session_run(struct job_sandbox *sandbox, const struct caller *caller, int pool,
                           struct error *err);
/* The parts of that which waking shares. After session_open, calls wait at its socket. */
MUST_CHECK int session_open(struct session *session, struct job_sandbox *sandbox,
                            const struct stored *stored, struct error *err);
void session_serve(struct session *session);
void session_close(struct session *session);
/* An entry of `session list`, from terms or a record. */
struct json *session_describe(struct arena *arena, const char *id, const struct json *terms);

/* session_calls.c: forks a handler for a call that waits. */
void session_accept(struct session *session);
void session_let_go_of_files(struct session *session);
/* Notes which brokers an order has secrets for. */
void session_note_secrets(const struct session *session, const struct order *order);

/* session_socket.c: returns the listener, if the owner and the host have room for one more. */
MUST_CHECK int session_listen(const struct job_sandbox *sandbox, const char *path,
                              struct error *err);
/* Answers those who wait there as if nobody listened, so that they look on disk. */
void session_turn_away(int listener);

/* ended.c: remembers why a session ended, as `session_end` has it, until the host restarts or a
 * later note takes its place. */
void ended_note(uid_t owner, const char *id, const char *why);
/* Gives NO_SESSION, and says why if that is known. */
MUST_CHECK int ended_explain(uid_t owner, const char *id, struct error *err);

/* sleep.c */
struct json *sleep_describe_terms(const struct job_sandbox *sandbox, const struct order *order);
/* With no call running, stores it and ends its sandbox. On failure it runs on, unless that has
 * died. `at_any_cost` gives up the memory if that cannot be stored. */
MUST_CHECK int sleep_now(struct session *session, const char *cause, bool at_any_cost,
                         struct error *err);
/* Ends its sandbox if need be, and stores the files. `loss` says what became of the memory. */
MUST_CHECK int sleep_rescue(struct session *session, const char *cause, const char *loss,
                            struct error *err);
/* With no call running, stores it as `copy`, and lets it run on. */
MUST_CHECK int sleep_store_copy(const struct session *session, struct stored *copy,
                                struct error *err);
/* Of a session that has no sandbox, or may have none. */
void sleep_record_event(const struct job_sandbox *sandbox, const struct stored *stored,
                        const struct json *terms, const char *event, struct json *fields);

/* fork.c: each stores a copy as the session `id`. No call may be running. */
MUST_CHECK int fork_awake(const struct session *session, const char *id, struct error *err);
MUST_CHECK int fork_stored(const struct job_sandbox *sandbox, const struct stored *stored,
                           const char *id, uint64_t quota, struct error *err);
/* Makes a record that of a new copy of the session `from`. */
void fork_mark_record(struct json *record, const char *from);

/* wake.c: serves an order that names a stored session, or that lists them. If that wakes one, this
 * then serves it as session_run does. */
MUST_CHECK int wake_serve(struct job_sandbox *sandbox, const struct offer *offer,
                          const struct caller *caller, int pool, struct error *err);
/* Deletes every user's stored sessions that have expired. */
void wake_expire_all(const struct job_sandbox *sandbox);
