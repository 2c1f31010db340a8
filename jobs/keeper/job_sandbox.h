/* A keeper's sandbox: its root, its boot, and the moment that a caller takes it. */
#pragma once

#include "jobs/keeper/keeper.h"
#include "shim/container/container.h"

#define BOOTED_COLD "booted cold, without the pool's preloaded modules: "

struct job_sandbox {
    struct invocation call;
    struct arena *arena;
    const char *id;
    enum order_kind kind; /* ORDER_JOB or ORDER_SESSION */
    bool pooled;
    bool rehearses;              /* its agent has time to: see guest/launcher/agent.c */
    bool preloads, woken;        /* it is a pool's model; it is a session's that has slept */
    const char *cold_because;    /* why it has not the pool's modules, or NULL */
    const struct json *withheld; /* the brokers whose secrets a session has forgotten, or NULL */
    uid_t owner;

    /* The offer's profile, with the mounts that only a job gets. */
    struct profile profile;
    const char *rootfs, *image, *workdir;
    int workdir_handle;
    struct json *mounts, *env;
    uid_t uid;
    gid_t gid;

    struct bundle bundle; /* its one plan */
    uint64_t planned;     /* when, by the wall clock */
    struct state state;
    struct child monitor;
    int pipes[3]; /* our ends of a job's streams */
    /* These keep its files readable once it is dead. */
    int root, inputs, scratch;
};

struct job_sandbox job_sandbox_new(const struct invocation *call);
const char *job_sandbox_new_id(struct arena *arena, enum order_kind kind);
/* It is a job's until this says otherwise. */
void job_sandbox_set_kind(struct job_sandbox *sandbox, enum order_kind kind);

/* Finds or makes the root. `caller` is NULL for a pool's sandbox. */
MUST_CHECK int job_sandbox_prepare(struct job_sandbox *sandbox, const struct offer *offer,
                                   const struct caller *caller, struct error *err);

/* Starts gVisor and its agent, with no clock running and nothing on record. */
MUST_CHECK int job_sandbox_boot(struct job_sandbox *sandbox, struct error *err);
/* Waits until that is done. */
MUST_CHECK int job_sandbox_await_boot(const struct job_sandbox *sandbox, struct error *err);

/* What an order makes of the sandbox's plan: the start, as it goes on record. */
struct job_plan {
    struct plan recorded;
    const struct json *process; /* a job's; NULL for a session */
};
/* Gives the sandbox to the caller, with its limits and secrets. */
MUST_CHECK int job_sandbox_take(const struct job_sandbox *sandbox, const struct order *order,
                                const struct job_plan *plan, struct error *err);
/* Puts the start on record, starts the clock, and runs a job's command. */
MUST_CHECK int job_sandbox_start(const struct job_sandbox *sandbox, const struct order *order,
                                 const struct job_plan *plan, struct error *err);

/* Runs one of channel/cell.h's actions in a session's sandbox. `argument` may be NULL. A workload
 * can stall it, so it has a time limit. */
MUST_CHECK int job_sandbox_tell_interpreter(const struct job_sandbox *sandbox, const char *action,
                                            const char *argument, uint64_t time_limit,
                                            struct error *err);
/* The bytes that its files take. */
uint64_t job_sandbox_count_scratch(const struct job_sandbox *sandbox);

/* The most of each stream that a JSON result holds, under an output limit. */
uint64_t job_sandbox_text_limit(const struct job_sandbox *sandbox, uint64_t output);
/* Three pipes, for a workload's streams. */
MUST_CHECK int job_sandbox_make_pipes(int ours[3], struct fd_list *ret_theirs, struct error *err);

void job_sandbox_destroy(struct job_sandbox *sandbox);

/* plan.c: an order as an OCI spec, so that a job goes through the same rewriter as a container. */

/* Sets `bundle`. `order` is NULL for a pool's sandbox. */
MUST_CHECK int plan_sandbox(struct job_sandbox *sandbox, const struct order *order,
                            struct error *err);
MUST_CHECK int plan_order(const struct job_sandbox *sandbox, const struct order *order,
                          struct job_plan *ret, struct error *err);
/* Gives a planned sandbox the pick that its session had. */
MUST_CHECK int plan_stored_pick(struct job_sandbox *sandbox, const char *allow,
                                struct json *notices, struct error *err);
/* An order's command, as a spec has it. */
struct json *plan_describe_process(const struct job_sandbox *sandbox, const struct order *order);
/* The words that run it in its directory and on its terminal, or NULL if it needs none. */
const char *const *plan_wrapper(const struct job_sandbox *sandbox, const struct order *order);
/* What a session's call gets less of than it asked for, beyond what the rewriter will say. */
struct change *plan_call_changes(const struct job_sandbox *sandbox, const struct order *order);
/* The texts of the changes that the caller must be told. */
void plan_add_notices(const struct job_sandbox *sandbox, const struct change *changes,
                      struct json *message);
