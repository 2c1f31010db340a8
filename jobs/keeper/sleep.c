/* Puts a session on disk. Its sandbox ends only once the record is in place, so a failure at any
 * step before that loses nothing:
 *
 *     pause and checkpoint ──> pack the files ──> commit ──> end the sandbox, or for a fork resume
 */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "jobs/keeper/session.h"
#include "jobs/keeper/snapshot.h"
#include "shim/audit.h"
#include "shim/container/network.h"
#include "shim/control.h"

enum {
    END_TIMEOUT_MS = 30000,
    RESCUE_ATTEMPTS = 2 /* the packer may be killed too */
};

/* Without those that the profile drops, since they may be secrets. */
static void add_variables(const struct job_sandbox *sandbox, struct json *terms)
{
    ARENA(arena);
    const struct order order = { .command = (const char *[]){ "true", NULL } };
    struct profile lenient = sandbox->profile;
    struct process_plan plan = { 0 };
    struct error ignored;
    struct json *kept = json_add_array(terms, "env");
    lenient.refuse = false;
    if (rewrite_exec(&arena, plan_describe_process(sandbox, &order), &lenient,
                     sandbox->state.exec_context, &plan, &ignored) < 0)
        return;
    const char **passed = json_as_strings(&arena, json_get(plan.process, "env"));
    JSON_FOREACH(variable, sandbox->env)
        if (text_in(variable->text, passed) || text_after(variable->text, "HOME="))
            json_add_copy(kept, NULL, variable);
}

static void add_place(const struct job_sandbox *sandbox, struct json *terms)
{
    struct stat status;
    json_add_string(terms, "state_root", sandbox->call.root);
    json_add_string(terms, "audit_log", sandbox->call.audit_log);
    json_add_string(terms, "runsc", sandbox->call.runsc);
    json_add_bool(terms, "systemd_cgroup", sandbox->call.systemd_cgroup);
    json_add_bool(terms, "pooled", sandbox->pooled);
    json_add_bool(terms, "rehearses", sandbox->rehearses);
    json_add_string(terms, "unpacked", sandbox->image ? sandbox->rootfs : NULL);
    if (!sandbox->workdir || fstat(sandbox->workdir_handle, &status) < 0)
        return;
    struct json *workdir = json_add_object(terms, "workdir");
    json_add_string(workdir, "path", sandbox->workdir);
    json_add_uint(workdir, "inode", status.st_ino);
    json_add_uint(workdir, "gid", sandbox->gid);
}

struct json *sleep_describe_terms(const struct job_sandbox *sandbox, const struct order *order)
{
    const struct profile *profile = &sandbox->profile;
    struct json *terms = json_new(sandbox->arena, JSON_OBJECT), *written = NULL;
    struct order kept = *order;
    struct error ignored; /* it has been read from JSON */
    uint64_t now = clock_wall_usec();
    uint64_t life = SMALLER(order->time ?: UINT64_MAX, profile->job.expiry ?: profile->limits.time);
    kept.secrets = kept.env = NULL;
    kept.allow = NULL;
    if (order_write(sandbox->arena, &kept, &written, &ignored) == 0)
        json_add_copy(terms, "order", written);
    json_add_string(terms, "profile", profile->name);
    json_add_string(terms, "created", format_timestamp(now).text);
    json_add_uint(terms, "expires", now + life);
    /* Where the profile has sessions sleep, only their caller's --idle ends them. */
    json_add_uint(
        terms, "idle",
        SMALLER(order->idle ?: UINT64_MAX, profile->job.sleep ? life : profile->job.idle));
    struct json *limits = json_add_object(terms, "limits");
    json_add_millionths(limits, "cpus", profile->limits.cpus);
    json_add_uint(limits, "memory", profile->limits.memory);
    json_add_uint(limits, "scratch", profile->limits.scratch);
    add_variables(sandbox, terms);
    add_place(sandbox, terms);
    return terms;
}

/* The terms, and how the session stands now. */
static struct json *describe(const struct session *session, const struct json *manifest,
                             const char *loss)
{
    struct arena *arena = manifest->arena;
    const struct job_sandbox *sandbox = session->sandbox;
    struct json *record = json_new(arena, JSON_OBJECT), *now = json_add_object(record, "now");
    JSON_FOREACH(term, session->terms)
        json_add_copy(record, term->key, term);
    json_add_copy(record, "manifest", manifest);

    uint64_t wall = clock_wall_usec(), boot = clock_boot_usec();
    uint64_t ends = json_get_uint(record, "expires", 0);
    uint64_t idle_ends =
        wall - (boot - session->tally->last_call) + json_get_uint(record, "idle", 0);
    json_add_uint(record, "ends", sandbox->profile.job.sleep ? SMALLER(ends, idle_ends) : ends);
    json_add_uint(now, "time", wall);
    json_add_uint(now, "awake", session->awake_before + boot - sandbox->state.ledger->started);
    json_add_uint(now, "calls", session->tally->calls);
    json_add_string(now, "loss", loss ?: session->tally->restarted ? session->loss : NULL);

    struct json *brokers = json_add_array(now, "withheld");
    for (size_t i = 0; i < sandbox->profile.brokers.count; i++)
        if (session->tally->given[i])
            json_add_string(brokers, NULL, sandbox->profile.brokers.items[i].name);

    struct state state = sandbox->state;
    struct network_status network;
    struct error ignored;
    state.arena = arena;
    if (container_get_network(&state, &network, &ignored) < 0)
        network = (struct network_status){ "none" };
    else if (!(state.ledger->network & NETWORK_PICKED))
        network.allow = NULL; /* what that gives is for the profile to say when it wakes */
    json_add_string(now, "allow", network.allow);
    return record;
}

void sleep_record_event(const struct job_sandbox *sandbox, const struct stored *stored,
                        const struct json *terms, const char *event, struct json *fields)
{
    struct error ignored;
    json_add_string(fields, "profile", json_get_string(terms, "profile"));
    json_add_string(fields, "label", json_get_string(json_get(terms, "order"), "label"));
    json_add_uint(fields, "caller_uid", stored->owner);
    if (audit_append(json_get_string(terms, "audit_log") ?: sandbox->call.audit_log, stored->id,
                     event, fields, &ignored) < 0 &&
        sandbox->state.ledger)
        sandbox->state.ledger->audit_lost++;
}

static void record_sleep(const struct session *session, const char *cause, uint64_t began,
                         int result, const struct error *err)
{
    ARENA(arena);
    const struct stored *stored = &session->stored;
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "cause", cause);
    json_add_millionths(fields, "seconds", clock_boot_usec() - began);
    if (result < 0) {
        json_add_string(fields, "error", err->text);
    } else {
        json_add_bool(fields, "memory", json_get(json_get(stored->record, "manifest"), "memory"));
        json_add_uint(fields, "bytes", stored_bytes(stored));
    }
    sleep_record_event(session->sandbox, stored, session->terms,
                       result < 0 ? "session_sleep_failed" : "session_sleep", fields);
}

static void end_sandbox(const struct job_sandbox *sandbox)
{
    ARENA(arena);
    struct error ignored;
    int r = control_call(&sandbox->state, control_request(&arena, "sleep"), NULL, &ignored);
    if ((r < 0 && r != -ESRCH) || container_await(&sandbox->state, END_TIMEOUT_MS) < 0)
        kill(sandbox->monitor.pid, SIGKILL);
}

struct saving {
    struct stored *to;
    unsigned flags;   /* of jobs/keeper/snapshot.h */
    const char *loss; /* NULL to store the memory too */
    bool overdraws;   /* it may take the user past the quota */
};

static int save(const struct session *session, const struct saving *saving, struct arena *arena,
                struct error *err)
{
    const struct job_sandbox *sandbox = session->sandbox;
    struct json *manifest = json_new(arena, JSON_OBJECT);
    const char *draft = NULL;
    uint64_t quota = sandbox->profile.job.sleep_quota, room = 0;
    int r = stored_find_room(saving->to, quota, &room, err);
    if (r >= 0)
        r = stored_create(saving->to, err);
    if (r >= 0)
        r = stored_draft(saving->to, arena, &draft, err);
    if (r >= 0 && !saving->loss)
        r = job_snapshot_memory(sandbox, draft, saving->flags, manifest, err);
    if (r >= 0)
        r = job_snapshot_files(sandbox, draft, saving->overdraws ? UINT64_MAX : room, manifest,
                               err);
    if (r >= 0) {
        struct json *record = describe(session, manifest, saving->loss);
        if (saving->to != &session->stored)
            fork_mark_record(record, session->stored.id);
        /* Its sandbox is paused or dead, so nothing in it can seal it after this. */
        unsigned sealed = sandbox->state.ledger->network & NETWORK_SEALED ? STORED_SEALED : 0;
        unsigned marks = STORED_ASLEEP | sealed | (saving->overdraws ? STORED_OVERDRAWS : 0);
        r = stored_commit(saving->to, record, draft, marks, quota, err);
    }
    if (r < 0)
        stored_prune(saving->to);
    return r;
}

/* The record of a session that has gone to sleep must outlive the attempt's arena. */
static int save_own(struct session *session, struct saving saving, struct error *err)
{
    ARENA(arena);
    saving.to = &session->stored;
    int r = save(session, &saving, &arena, err);
    if (r < 0)
        return r;
    session->tally->saved = true;
    session->stored.record =
        json_add_copy(json_new(session->stored.arena, JSON_ARRAY), NULL, session->stored.record);
    return 0;
}

int sleep_rescue(struct session *session, const char *cause, const char *loss, struct error *err)
{
    uint64_t began = clock_boot_usec();
    int r = -EAGAIN;
    end_sandbox(session->sandbox);
    /* The files are lost otherwise, so this may take a user past the quota, but only once. */
    for (int attempt = 0; r < 0 && attempt < RESCUE_ATTEMPTS; attempt++)
        r = save_own(session, (struct saving){ .loss = loss, .overdraws = true }, err);
    record_sleep(session, cause, began, r, err);
    return r;
}

int sleep_now(struct session *session, const char *cause, bool at_any_cost, struct error *err)
{
    ARENA(arena);
    const struct job_sandbox *sandbox = session->sandbox;
    uint64_t began = clock_boot_usec();
    struct saving saving = { .flags = SNAPSHOT_DURABLE };
    int r = save_own(session, saving, err);
    if (r == -ENOTSUP || (r < 0 && at_any_cost)) {
        saving.loss = arena_strdup(&arena, err->text);
        r = state_status(&sandbox->state) == STATUS_PAUSED
                ? 0
                : control_call(&sandbox->state, control_request(&arena, "pause"), NULL, err);
        if (r >= 0)
            r = save_own(session, saving, err);
    }
    record_sleep(session, cause, began, r, err);
    if (r >= 0 || !job_snapshot_resume(sandbox))
        end_sandbox(sandbox);
    return r < 0 ? fail_within(err, r, "session %s cannot sleep", sandbox->id) : 0;
}

int sleep_store_copy(const struct session *session, struct stored *copy, struct error *err)
{
    const struct job_sandbox *sandbox = session->sandbox;
    const struct saving saving = { copy };
    int r = save(session, &saving, copy->arena, err);
    if (!job_snapshot_resume(sandbox))
        end_sandbox(sandbox);
    return r;
}
