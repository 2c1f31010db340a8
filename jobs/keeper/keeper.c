#include "jobs/keeper/keeper.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "jobs/keeper/call.h"
#include "jobs/keeper/session.h"
#include "jobs/keeper/spec.h"
#include "shim/control.h"
#include "shim/record.h"

enum {
    LINK = 3,
    PATIENCE_SECONDS = 60
};

int visit_open(struct arena *arena, int socket, const struct json *message, struct visit *ret,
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
    *ret = (struct visit){ socket, peer.uid, peer.gid, .workdir = -1 };
    return order_read(arena, message, &ret->order, err);
}

static int run_job(struct site *site, const struct visit *visit, struct error *err)
{
    struct plan plan;
    struct call call = { site, visit };
    int r = site_plan(site, &visit->order, &plan, err);
    if (r >= 0 && !site->pooled)
        r = site_boot(site, SITE_JOB, plan.limits.time, err);
    if (r >= 0)
        r = call_receive_inputs(&call, err);
    if (r >= 0)
        r = call_run_job(&call, &plan, err);
    return r < 0 ? r : call_finish(&call, err);
}

/* Says that the sandbox is ready, and waits until it is wanted, retired or dead. */
static int park(struct site *site, const struct offer *offer, struct error *err)
{
    site->pooled = true;
    int r = site_prepare(site, offer, NULL, err);
    if (r >= 0)
        r = site_boot(site, SITE_JOB, 0, err);
    control_answer(LINK, r, err, NULL);
    if (r < 0)
        return r;
    struct pollfd waits[] = { { LINK, POLLIN }, { site->monitor.link, POLLIN } };
    TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1));
    if (waits[0].revents)
        return 0;
    shutdown(LINK, SHUT_RDWR); /* or the pool could send us a job while we clear up */
    return -ESRCH;
}

static int serve(struct site *site, const struct offer *offer, struct visit *visit, int pool,
                 struct error *err)
{
    enum order_kind kind = visit->order.kind;
    if (kind != ORDER_JOB && kind != ORDER_SESSION)
        return fail(err, -EPROTO, "that request is for a session");
    if (visit->order.ask && (!offer->profile->job.ask || kind != ORDER_JOB))
        return fail(err, -EPERM,
                    "the profile %s does not permit --ask (an operator can set job.ask)",
                    offer->profile->name);
    int r = site->pooled ? 0 : site_prepare(site, offer, visit, err);
    if (r < 0)
        return r;
    return kind == ORDER_JOB ? run_job(site, visit, err) : session_run(site, visit, pool, err);
}

static void await_order(struct site *site, const struct offer *offer, bool from_pool)
{
    struct arena *arena = offer->call->arena;
    struct fd_list fds = { 0 };
    struct json *message;
    struct visit visit;
    struct error err;
    if (from_pool && (message_receive(arena, LINK, &message, &fds) < 0 || fds.count == 0))
        return;
    int socket = from_pool ? fds.fds[0] : LINK;
    if (message_receive(arena, socket, &message, &fds) < 0)
        return;
    int r = visit_open(arena, socket, message, &visit, &err);
    if (r >= 0) {
        site->caller = visit.uid;
        visit.workdir = fds.count > 0 ? fds.fds[0] : -1;
        r = serve(site, offer, &visit, from_pool ? LINK : -1, &err);
    }
    if (r < 0 && !(site->state.ledger && site->state.ledger->started))
        record_refused_caller(offer->call->audit_log, site->id, offer->profile->name, site->caller,
                              &err);
    if (r < 0)
        control_answer(socket, r, &err, NULL);
}

/* Ctrl-C is for the client, and whoever reads the client's output must not wait for us. */
static bool detach(int link)
{
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    if (setsid() < 0 || chdir("/") < 0 || (link != LINK && dup3(link, LINK, O_CLOEXEC) < 0))
        return false;
    close_range(0, LINK - 1, 0);
    close_range(LINK + 1, ~0U, 0);
    return fd_fill_stdio();
}

static void keep(const struct offer *offer, enum keeper_mode mode)
{
    struct site site = site_new(offer->call);
    struct error err;
    if (mode != KEEPER_PARKED || park(&site, offer, &err) == 0)
        await_order(&site, offer, mode != KEEPER_PRIVATE);
    site_destroy(&site);
}

int keeper_start(const struct offer *offer, enum keeper_mode mode, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start a sandbox's keeper");
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];
    /* The keeper leaves the working directory. */
    struct invocation call = *offer->call;
    FREED char *runsc = call.runsc ? realpath(call.runsc, NULL) : NULL;
    call.runsc = runsc ?: call.runsc;
    struct offer own = *offer;
    own.call = &call;

    fflush(NULL);
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? fail_errno(err, "cannot start a sandbox's keeper") : fd_take(&ours);
    if (detach(theirs))
        keep(&own, mode);
    _exit(0);
}
