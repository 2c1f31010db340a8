/* All that is done to a session on disk. Its owner's client finds no socket, and brings its order
 * to a new keeper. That answers {"awake"} if the order belongs at the socket after all, which is so
 * for any call once this has woken the session. */
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "jobs/keeper/session.h"
#include "jobs/keeper/snapshot.h"
#include "jobs/protocol/sockets.h"
#include "shim/container/damaged.h"
#include "shim/record.h"

#define LOCK_WAIT_USEC TRANSFER_USEC
#define LOCK_RETRY_USEC (10 * USEC_PER_MS)
#define RESEED_USEC (10 * USEC_PER_SEC)

enum {
    IS_AWAKE = 1,
    RESTORE_ATTEMPTS = 2 /* the first may only have been killed */
};

static uint64_t get_figure(const struct stored *stored, const char *key)
{
    return json_get_uint(json_get(stored->record, "now"), key, 0);
}

static void end(const struct job_sandbox *sandbox, struct stored *stored, const char *why)
{
    struct json *fields = json_new(stored->arena, JSON_OBJECT);
    const struct json *record = stored->record;
    json_add_string(fields, "reason", why);
    json_add_uint(fields, "calls", get_figure(stored, "calls"));
    json_add_bool(fields, "asleep", true);
    ended_note(stored->owner, stored->id, why);
    stored_remove(stored);
    sleep_record_event(sandbox, stored, record, "session_end", fields);
}

/* Reads the record of one that is locked. -ENOENT also if that had to delete it. */
static int read_or_expire(const struct job_sandbox *sandbox, struct stored *stored,
                          struct error *err)
{
    int r = stored_read(stored, err);
    if (r == -ENOENT)
        stored_remove(stored);
    if (r < 0 || !stored_has_expired(stored))
        return r;
    end(sandbox, stored,
        json_get_uint(stored->record, "expires", 0) <= clock_wall_usec() ? "expired" : "idle");
    return -ENOENT;
}

/* Takes the lock only if there is something to delete. */
static int inspect(const struct job_sandbox *sandbox, struct stored *stored, struct error *err)
{
    int r = stored_read(stored, err);
    if (r == STORED_DAMAGED || (r >= 0 && !stored_has_expired(stored)))
        return r;
    return stored_lock(stored, err) < 0 ? -ENOENT : read_or_expire(sandbox, stored, err);
}

void wake_expire_all(const struct job_sandbox *sandbox)
{
    for (const char **user = store_names(sandbox->arena, SESSION_STORE); *user; user++) {
        ARENA(ids);
        uint64_t owner;
        if (!parse_uint(*user, &owner))
            continue;
        for (const char **id = store_ids(&ids, (uid_t)owner); *id; id++) {
            ARENA(arena);
            STORED(stored, &arena, (uid_t)owner, *id);
            struct error ignored;
            inspect(sandbox, &stored, &ignored);
        }
    }
}

static int list(const struct job_sandbox *sandbox, const struct caller *caller, struct error *err)
{
    const char *only[] = { caller->order.session, NULL };
    for (const char **id = only[0] ? only : store_ids(sandbox->arena, caller->uid); *id; id++) {
        ARENA(arena);
        STORED(stored, &arena, caller->uid, *id);
        int r = inspect(sandbox, &stored, err);
        if (r == -ENOENT)
            continue;
        struct json *entry =
            r < 0 ? json_new(&arena, JSON_OBJECT) : session_describe(&arena, *id, stored.record);
        json_add_string(entry, "state", r < 0 ? "damaged" : "asleep");
        if (r < 0) {
            json_add_string(entry, "id", *id);
        } else {
            json_add_uint(entry, "calls", get_figure(&stored, "calls"));
            json_add_millionths(entry, "awake_seconds", get_figure(&stored, "awake"));
            json_add_uint(entry, "disk_bytes", stored_bytes(&stored));
        }
        stored_unlock(&stored);
        r = wire_send(caller->socket, entry, NULL, err);
        if (r < 0)
            return r;
    }
    return wire_send_mark(caller->socket, "done", err);
}

/* Whoever has the lock is about to listen or to let go. */
static int lock_unless_awake(struct stored *stored, struct error *err)
{
    const char *path = session_socket_path(stored->arena, stored->owner, stored->id);
    for (uint64_t deadline = clock_boot_usec() + LOCK_WAIT_USEC;; usleep(LOCK_RETRY_USEC)) {
        int r = stored_lock(stored, err);
        if (r != -EAGAIN || clock_boot_usec() > deadline)
            return r;
        CLOSED int probe = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
        if (probe >= 0 || probe == -EAGAIN)
            return IS_AWAKE;
    }
}

/* A pool serves only sessions that it could have started. Root's own keeper serves any, as it was
 * started. Either way the profile is as the operator has it now. */
static int find_offer(const struct offer *given, const struct stored *stored,
                      const struct order *order, struct offer *ret, struct error *err)
{
    struct arena *arena = stored->arena;
    const struct json *record = stored->record;
    struct invocation *call = arena_new(arena, struct invocation);
    struct profile *profile = arena_new(arena, struct profile);
    *call = *given->call;
    call->root = json_get_string(record, "state_root") ?: call->root;
    call->audit_log = json_get_string(record, "audit_log") ?: call->audit_log;
    if (given->pool) {
        *ret = *given;
        if (!text_is(call->root, given->call->root) ||
            !text_is(call->audit_log, given->call->audit_log))
            return fail(err, NOT_OFFERED, "the pool %s has another --root or --audit-log",
                        given->pool);
        return order_check_offered(order, offer_describe(arena, given), err);
    }
    call->profile = order->profile;
    call->runsc = call->runsc ?: json_get_string(record, "runsc");
    call->systemd_cgroup = json_get_bool(record, "systemd_cgroup");
    *ret = (struct offer){ call, profile, order->rootfs, order->image };
    return profile_load(arena, json_get_string(record, "profile"), profile, err);
}

static int open_workdir(const struct json *workdir, struct caller *owner, struct error *err)
{
    struct stat status;
    const char *path = json_get_string(workdir, "path") ?: "";
    owner->gid = (gid_t)json_get_uint(workdir, "gid", 0);
    owner->workdir = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (owner->workdir < 0 || fstat(owner->workdir, &status) < 0 ||
        status.st_ino != json_get_uint(workdir, "inode", 0))
        return fail(err, -ESTALE, "its --workdir %s has been moved or replaced", path);
    return 0;
}

/* What an earlier keeper left if it was killed, perhaps as it was making or removing the state. */
static int clear_remains(const struct job_sandbox *sandbox, struct error *err)
{
    STATE(state);
    int r = state_open(sandbox->arena, sandbox->call.root, sandbox->id, &state, err);
    if (r == -ENOENT || r == STATE_DAMAGED)
        return container_destroy_damaged(&sandbox->call, sandbox->id, r == STATE_DAMAGED, err);
    return r < 0 ? r : container_destroy(&state, err);
}

static int prepare(struct session *session, struct offer offer, const struct order *order,
                   struct error *err)
{
    struct job_sandbox *sandbox = session->sandbox;
    const struct json *record = session->stored.record;
    const char *unpacked = json_get_string(record, "unpacked");
    struct caller owner = { -1, sandbox->owner, .order = *order, .workdir = -1 };
    /* The image's name may mean another by now. */
    if (unpacked && access(unpacked, F_OK) == 0)
        offer.rootfs = unpacked;
    int r = order->workdir ? open_workdir(json_get(record, "workdir"), &owner, err) : 0;
    if (r >= 0)
        r = job_sandbox_prepare(sandbox, &offer, &owner, err);
    sandbox->env = json_get(record, "env") ?: sandbox->env;
    sandbox->pooled = json_get_bool(record, "pooled");
    sandbox->rehearses = json_get_bool(record, "rehearses");
    sandbox->withheld = json_get(json_get(record, "now"), "withheld");
    return r < 0 ? r : clear_remains(sandbox, err);
}

static int plan_again(const struct session *session, struct error *err)
{
    const struct json *now = json_get(session->stored.record, "now");
    struct plan *plan = &session->sandbox->bundle.plan;
    bundle_close(&session->sandbox->bundle);
    int r = plan_sandbox(session->sandbox, NULL, err);
    /* One that was cut off may have been narrowed since its record was written. */
    const char *allow = stored_is_asleep(&session->stored) ? json_get_string(now, "allow") : "none";
    if (r >= 0 && allow)
        r = plan_stored_pick(session->sandbox, allow, session->notices, err);
    plan->sealed = stored_is_sealed(&session->stored);
    return r;
}

/* Why its memory is not even worth trying, or NULL. */
static const char *find_loss(const struct session *session)
{
    const struct stored *stored = &session->stored;
    const struct json *manifest = json_get(stored->record, "manifest");
    if (!job_snapshot_has_whole_files(stored_snapshot(stored), manifest))
        return "what was stored is damaged, and some of its files may be wrong";
    if (!stored_is_asleep(stored))
        return arena_printf(stored->arena,
                            "it was cut off while it was awake, so its files are as they were at "
                            "%s, and it has no network until it is given a pick",
                            format_timestamp(get_figure(stored, "time")).text);
    if (!json_get(manifest, "memory"))
        return json_get_string(json_get(stored->record, "now"), "loss") ?: "no memory was stored";
    return job_snapshot_find_flaw(session->sandbox, stored_snapshot(stored), manifest);
}

static int start_clock(const struct session *session, struct order order, struct error *err)
{
    struct job_sandbox *sandbox = session->sandbox;
    struct job_plan plan;
    uint64_t now = clock_wall_usec(), most = sandbox->profile.limits.time;
    uint64_t life = LARGER(json_get_uint(session->terms, "expires", 0), now) - now;
    order.output = SMALLER(order.output, sandbox->profile.limits.output);
    order.time = order.idle = 0;
    order.ask &= sandbox->profile.job.ask;
    int r = plan_order(sandbox, &order, &plan, err);
    if (r < 0)
        return r;
    plan.recorded.limits.time =
        LARGER(SMALLER(life, most - SMALLER(most, session->awake_before)), 1);
    r = job_sandbox_take(sandbox, &order, &plan, err);
    return r < 0 ? r : job_sandbox_start(sandbox, &order, &plan, err);
}

/* Or every copy would draw the same random numbers. */
static int reseed_if_copy(const struct session *session, struct error *err)
{
    return json_get_bool(json_get(session->stored.record, "now"), "copy")
               ? job_sandbox_tell_interpreter(session->sandbox, "reseed", NULL, RESEED_USEC, err)
               : 0;
}

/* Sets `loss` if only the files came back. */
static int restore(struct session *session, const struct order *order, struct error *err)
{
    struct job_sandbox *sandbox = session->sandbox;
    const char *snapshot = stored_snapshot(&session->stored);
    int r = plan_again(session, err);
    if (r >= 0)
        session->loss = find_loss(session);
    for (int attempt = 1; r >= 0; attempt++) {
        r = job_snapshot_restore(sandbox, snapshot, !session->loss, err);
        if (r >= 0)
            r = start_clock(session, *order, err);
        /* A start that the sandbox's death has cut short is no failure to a monitor. */
        if (r >= 0 && sandbox->state.ledger->reason != REASON_NONE)
            r = fail(err, -EIO, "its sandbox ended at once: %s",
                     reason_name(sandbox->state.ledger->reason));
        if (session->loss || (r >= 0 && reseed_if_copy(session, err) >= 0))
            break;
        job_sandbox_destroy(sandbox);
        if (r >= 0) /* the error's text may be the workload's */
            session->loss = "it is a copy, and its random generators could not be reseeded";
        else if (attempt == RESTORE_ATTEMPTS)
            session->loss = arena_printf(sandbox->arena, "%.300s", err->text);
        session->notices = json_new(sandbox->arena, JSON_ARRAY);
        r = plan_again(session, err);
    }
    return r;
}

static void take_over_record(struct session *session)
{
    static const char *const changing[] = {
        "version", "snapshot", "manifest", "now", "ends", NULL
    };
    const struct stored *stored = &session->stored;
    session->terms = json_new(stored->arena, JSON_OBJECT);
    JSON_FOREACH(member, stored->record)
        if (!text_in(member->key, changing))
            json_add_copy(session->terms, member->key, member);
    session->awake_before = get_figure(stored, "awake");
    session->tally->calls = get_figure(stored, "calls");
}

static void announce(struct session *session, uint64_t began)
{
    const struct stored *stored = &session->stored;
    const struct broker_list *brokers = &session->sandbox->profile.brokers;
    struct json *fields = json_new(stored->arena, JSON_OBJECT);
    json_add_bool(fields, "restarted", session->loss);
    json_add_string(fields, "detail", session->loss);
    json_add_millionths(fields, "seconds", clock_boot_usec() - began);
    sleep_record_event(session->sandbox, stored, session->terms, "session_wake", fields);

    /* It may have slept again before any command could hear of an earlier loss. */
    session->loss = session->loss ?: json_get_string(json_get(stored->record, "now"), "loss");
    session->tally->restarted = session->loss;
    if (session->loss)
        json_add_printf(session->notices, NULL,
                        "the session has restarted with its files, but without its variables and "
                        "processes: %s",
                        session->loss);
    JSON_FOREACH(name, session->sandbox->withheld) {
        const struct broker *broker = broker_find(brokers, json_as_string(name) ?: "");
        if (!broker)
            continue;
        session->tally->given[broker - brokers->items] = true;
        json_add_printf(session->notices, NULL,
                        "the session's own secret for %s was not stored, so that broker refuses "
                        "until session wake --secret gives one",
                        broker->name);
    }
}

static int rouse(struct session *session, const struct offer *offer, const struct order *order,
                 struct error *err)
{
    uint64_t began = clock_boot_usec();
    take_over_record(session);
    int r = prepare(session, *offer, order, err);
    if (r >= 0)
        r = restore(session, order, err);
    if (r >= 0)
        r = stored_mark_awake(&session->stored, err);
    if (r >= 0)
        announce(session, began);
    return r;
}

static int wake(struct job_sandbox *sandbox, struct stored *stored, const struct offer *offer,
                const struct order *order, const struct caller *caller, int pool, struct error *err)
{
    struct session session;
    sandbox->call = *offer->call;
    sandbox->call.workspace = true;
    sandbox->profile = *offer->profile;
    sandbox->woken = true;
    int r = session_open(&session, sandbox, stored, err);
    stored->lock = -1;
    if (r >= 0)
        r = rouse(&session, offer, order, err);
    if (r >= 0) {
        struct error ignored; /* the session stays awake for the next caller */
        if (wire_send_mark(caller->socket, "awake", &ignored) < 0)
            shutdown(caller->socket, SHUT_RDWR);
        fd_close(&pool);
        stored_prune(&session.stored);
        session_serve(&session);
    } else {
        job_sandbox_destroy(sandbox);
    }
    session_close(&session);
    return r < 0 ? fail_within(err, r, "cannot wake session %s", sandbox->id) : 0;
}

static int serve_locked(struct job_sandbox *sandbox, struct stored *stored,
                        const struct offer *given, const struct caller *caller, int pool,
                        struct error *err)
{
    enum order_kind kind = caller->order.kind;
    struct json *answer = json_new(sandbox->arena, JSON_OBJECT);
    struct order order;
    struct offer offer;
    int r = read_or_expire(sandbox, stored, err);
    if (r != -ENOENT && kind == ORDER_STOP) {
        end(sandbox, stored, "stopped");
        return wire_send_mark(caller->socket, "done", err);
    }
    if (r == STORED_DAMAGED)
        return fail_within(err, r, "session %s cannot be read (session stop deletes it)",
                           stored->id);
    if (r >= 0)
        r = order_read(sandbox->arena, json_get(stored->record, "order"), &order, err);
    if (r >= 0 && kind != ORDER_SLEEP && (r = find_offer(given, stored, &order, &offer, err)) < 0)
        return r == -ENOENT ? -EINVAL : r;
    if (r >= 0 && kind == ORDER_WAKE)
        return wake(sandbox, stored, &offer, &order, caller, pool, err);
    const char *id = stored->id;
    if (r >= 0 && kind == ORDER_FORK) {
        id = job_sandbox_new_id(sandbox->arena, ORDER_SESSION);
        r = fork_stored(sandbox, stored, id, offer.profile->job.sleep_quota, err);
    }
    if (r < 0)
        return r;
    json_add_string(answer, "id", id);
    const char *loss = json_get_string(json_get(stored->record, "now"), "loss");
    if (loss)
        json_add_printf(json_add_array(answer, "notices"), NULL,
                        "its files are stored, but it has lost its variables and processes: %s",
                        loss);
    stored_unlock(stored);
    return wire_send(caller->socket, answer, NULL, err);
}

int wake_serve(struct job_sandbox *sandbox, const struct offer *offer, const struct caller *caller,
               int pool, struct error *err)
{
    const char *id = caller->order.session;
    int r = id || caller->order.kind != ORDER_LIST ? state_check_id(id ?: "", err) : 0;
    if (r < 0 || caller->order.kind == ORDER_LIST)
        return r < 0 ? r : list(sandbox, caller, err);
    STORED(stored, sandbox->arena, caller->uid, id);
    r = lock_unless_awake(&stored, err);
    if (r == IS_AWAKE)
        return wire_send_mark(caller->socket, "awake", err);
    if (r >= 0) {
        sandbox->id = id;
        r = serve_locked(sandbox, &stored, offer, caller, pool, err);
    }
    return r == -ENOENT && !stored.record ? ended_explain(caller->uid, id, err) : r;
}
