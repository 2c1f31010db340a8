#include "jobs/keeper/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/wipe.h"
#include "jobs/keeper/call.h"
#include "jobs/keeper/session.h"
#include "jobs/keeper/warm.h"
#include "shim/record.h"

enum {
    PATIENCE_SECONDS = 60
};

int caller_open(struct arena *arena, int socket, const struct json *message, struct caller *ret,
                struct error *err)
{
    /* A client takes no results while its own reader, a pager perhaps, is behind. */
    const struct timeval to_send = { TRANSFER_USEC / USEC_PER_SEC };
    const struct timeval to_receive = { PATIENCE_SECONDS };
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
        fcntl(socket, F_SETFL, 0) < 0 ||
        setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &to_receive, sizeof(to_receive)) < 0 ||
        setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &to_send, sizeof(to_send)) < 0)
        return fail_errno(err, "cannot tell who is calling");
    *ret = (struct caller){ socket, peer.uid, peer.gid, .workdir = -1 };
    int r = order_read(arena, message, &ret->order, err);
    if (r < 0)
        return r;
    r = wipe_texts_on_fork((const char **)ret->order.secrets);
    return r < 0 ? fail_code(err, r, "cannot protect the secrets") : 0;
}

static int run_job(struct job_sandbox *sandbox, const struct caller *caller, struct error *err)
{
    struct job_plan plan;
    const struct call call = { sandbox, caller };
    int r = call_open(&call, &plan, err);
    if (r >= 0)
        r = call_run_job(&call, &plan, err);
    return r < 0 ? r : call_finish(&call, err);
}

static int boot_plain(struct job_sandbox *sandbox, struct error *err)
{
    int r = plan_sandbox(sandbox, NULL, err);
    if (r >= 0)
        r = job_sandbox_boot(sandbox, err);
    return r < 0 ? r : job_sandbox_await_boot(sandbox, err);
}

/* Says that the sandbox is ready, and waits until it is wanted, retired or dead. */
static int park(struct job_sandbox *sandbox, const struct offer *offer, struct error *err)
{
    sandbox->pooled = sandbox->rehearses = true;
    int r = job_sandbox_prepare(sandbox, offer, NULL, err);
    if (r >= 0)
        r = offer->preload ? warm_boot(sandbox, offer, err) : boot_plain(sandbox, err);
    struct json *answer = message_describe_result(sandbox->arena, SMALLER(r, 0), err);
    if (sandbox->cold_because)
        json_add_printf(answer, "notice", BOOTED_COLD "%s", sandbox->cold_because);
    message_send(KEEPER_LINK, answer, NULL);
    if (r < 0)
        return r;
    struct pollfd waits[] = { { KEEPER_LINK, POLLIN }, { sandbox->monitor.link, POLLIN } };
    TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1));
    if (waits[0].revents)
        return 0;
    shutdown(KEEPER_LINK, SHUT_RDWR); /* or the pool could send us a job while we clear up */
    return -ESRCH;
}

static int serve(struct job_sandbox *sandbox, const struct offer *offer, struct caller *caller,
                 int pool, struct error *err)
{
    enum order_kind kind = caller->order.kind;
    if (order_is_for_store(&caller->order) && !sandbox->pooled) {
        sandbox->kind = ORDER_SESSION;
        return wake_serve(sandbox, offer, caller, pool, err);
    }
    if (kind != ORDER_JOB && kind != ORDER_SESSION)
        return fail(err, -EPROTO, "that request is for a session");
    /* A pool's queue has looked at the order too, but it is not trusted. */
    int r = order_check_offered(&caller->order, offer_describe(sandbox->arena, offer), err);
    if (r < 0)
        return r;
    if (sandbox->pooled && (kind != sandbox->kind || !order_fits_parked(&caller->order)))
        return fail(err, -EPROTO, "that request needs a sandbox that is booted for it");
    if (caller->order.ask && !offer->profile->job.ask)
        return fail(err, -EPERM,
                    "the profile %s does not permit --ask (an operator can set job.ask)",
                    offer->profile->name);
    if (!sandbox->pooled) {
        job_sandbox_set_kind(sandbox, kind);
        r = job_sandbox_prepare(sandbox, offer, caller, err);
        if (r >= 0 && offer->preload && order_fits_parked(&caller->order))
            r = warm_boot(sandbox, offer, err);
    }
    if (r < 0)
        return r;
    return kind == ORDER_JOB ? run_job(sandbox, caller, err)
                             : session_run(sandbox, caller, pool, err);
}

static void await_order(struct job_sandbox *sandbox, const struct offer *offer, bool from_pool)
{
    struct arena *arena = offer->call->arena;
    struct fd_list fds = { 0 };
    struct json *message;
    struct caller caller = { 0 };
    struct error err;
    if (from_pool && (message_receive(arena, KEEPER_LINK, &message, &fds) < 0 || fds.count == 0))
        return;
    int socket = from_pool ? fds.fds[0] : KEEPER_LINK;
    if (fd_wait(socket, POLLIN, PATIENCE_SECONDS * 1000) <= 0 ||
        message_receive(arena, socket, &message, &fds) < 0)
        return;
    int r = caller_open(arena, socket, message, &caller, &err);
    if (r >= 0) {
        sandbox->owner = caller.uid;
        caller.workdir = fds.count > 0 ? fds.fds[0] : -1;
        r = serve(sandbox, offer, &caller, from_pool ? KEEPER_LINK : -1, &err);
    }
    /* A client asks each pool in turn for a session on disk. */
    bool missed = !sandbox->pooled && caller.order.session && (r == NO_SESSION || r == NOT_OFFERED);
    if (r < 0 && !missed && !(sandbox->state.ledger && sandbox->state.ledger->started))
        record_refused_caller(offer->call->audit_log, sandbox->id, offer->profile->name,
                              sandbox->owner, &err);
    if (r < 0)
        message_answer(socket, r, &err, NULL);
}

void keeper_run(const struct offer *offer, enum keeper_mode mode)
{
    struct job_sandbox sandbox = job_sandbox_new(offer->call);
    struct error err;
    if (mode == KEEPER_EXPIRE) {
        wake_expire_all(&sandbox);
        message_answer(KEEPER_LINK, 0, NULL, NULL);
        return;
    }
    if (mode == KEEPER_PARKED_SESSION)
        job_sandbox_set_kind(&sandbox, ORDER_SESSION);
    if (mode == KEEPER_PRIVATE || mode == KEEPER_COLD || park(&sandbox, offer, &err) == 0)
        await_order(&sandbox, offer, mode != KEEPER_PRIVATE);
    job_sandbox_destroy(&sandbox);
}
