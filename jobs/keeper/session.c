/* The life of a session while it is awake. */
#include "jobs/keeper/session.h"

#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "jobs/keeper/call.h"
#include "jobs/protocol/connection.h"
#include "jobs/protocol/sockets.h"
#include "shim/record.h"

/* How long a sleep or a fork waits for other calls to end. */
#define QUIET_WAIT_USEC (2 * USEC_PER_SEC)
#define SLEEP_RETRY_USEC (60 * USEC_PER_SEC)
#define SLEPT "slept"

/* A caller that waits for a sleep or a fork. */
struct request {
    int socket; /* or -1 */
    enum order_kind kind;
    uint64_t deadline;
};

/* Calls that were cut short still report from the state and the cgroup. */
static void await_calls(struct session *session, bool ended)
{
    struct pollfd waits[] = { { session->holders[0], POLLIN },
                              { ended ? session->listener : -1, POLLIN } };
    session_let_go_of_files(session);
    while (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) > 0 && !waits[0].revents)
        session_turn_away(session->listener);
}

void session_close(struct session *session)
{
    if (session->listener >= 0) {
        unlink(session->path);
        /* Closing it would drop the waiting connections, which can block. */
        shutdown(session->listener, SHUT_RDWR);
        session_turn_away(session->listener);
    }
    fd_close(&session->listener);
    stored_unlock(&session->stored);
}

/* `why` is SLEPT, or why it has ended. */
static void finish(struct session *session, const char *why)
{
    bool ended = !text_is(why, SLEPT);
    if (ended) {
        struct json *fields = json_new(session->sandbox->arena, JSON_OBJECT);
        json_add_string(fields, "reason", why);
        json_add_uint(fields, "calls", session->tally->calls);
        ended_note(session->stored.owner, session->stored.id, why);
        stored_remove(&session->stored);
        sleep_record_event(session->sandbox, &session->stored, session->terms, "session_end",
                           fields);
    }
    await_calls(session, ended);
    /* The next keeper will use the same id. */
    if (!ended)
        job_sandbox_destroy(session->sandbox);
    session_close(session);
}

/* If that fails, the files of its last sleep are better than none. */
static const char *rescue(struct session *session, const char *cause, const char *loss)
{
    struct error ignored; /* it is in the audit log */
    return sleep_rescue(session, cause, loss, &ignored) >= 0 || session->stored.record ? SLEPT
                                                                                       : cause;
}

static _Noreturn void stand_by(struct session *session, int keeper)
{
    struct error ignored;
    fd_close(&session->holders[1]);
    fd_close(&session->requests[0]);
    fd_wait(keeper, POLLIN, -1);
    /* Calls wait at the socket meanwhile, and the monitor takes our link for the keeper's. */
    if (!session->tally->stopped && stored_create(&session->stored, &ignored) >= 0 &&
        stored_read(&session->stored, &ignored) >= 0 && stored_is_asleep(&session->stored))
        session->tally->saved = true;
    finish(session, session->tally->stopped ? "stopped"
                    : session->tally->saved ? SLEPT
                                            : rescue(session, "killed", "its keeper was killed"));
    job_sandbox_destroy(session->sandbox);
    _exit(0);
}

/* From now on its files outlast the death of any one process. */
static void start_standby(struct session *session)
{
    sigset_t terminate;
    if (session->standby > 0 || session->sandbox->profile.job.sleep_quota == 0)
        return;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_BLOCK, &terminate, NULL);
    CLOSED int keeper = pidfd_open(getpid(), 0);
    pid_t pid = keeper < 0 ? -1 : fork();
    if (pid == 0)
        stand_by(session, keeper);
    session->standby = LARGER(pid, 0);
}

/* Returns whether SIGTERM has come. */
static bool take_signals(struct session *session)
{
    struct signalfd_siginfo info;
    bool terminated = false;
    while (read(session->signals, &info, sizeof(info)) > 0)
        terminated |= info.ssi_signo == SIGTERM;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
        if (pid == session->standby) {
            session->standby = 0;
            start_standby(session);
        } else if (pid != session->sandbox->monitor.pid) {
            session->handlers--;
        }
    }
    return terminated;
}

/* NULL if the monitor had only news, and else why the session ends, or SLEPT. */
static const char *hear_monitor(struct session *session)
{
    const struct job_sandbox *sandbox = session->sandbox;
    struct json *end = NULL;
    ARENA(arena);
    if (message_receive(&arena, sandbox->monitor.link, &end, NULL) >= 0 && !json_get(end, "reason"))
        return NULL;
    enum reason reason = sandbox->state.ledger->reason;
    const char *detail = json_get_string(end, "detail");
    bool lasts = session->standby > 0;
    if (session->tally->stopped)
        return "stopped";
    if (reason == REASON_TIMEOUT)
        return "expired";
    if (reason == REASON_OOM && (lasts || sandbox->profile.kill_largest_process))
        return rescue(session, "oom", "it ran out of memory");
    /* These are the will of the profile or of the operator. */
    if (!lasts || reason == REASON_DENIED || reason == REASON_OUTPUT_LIMIT ||
        (reason == REASON_KILLED && !detail))
        return reason_name(reason);
    if (reason == REASON_PROCESS_LIMIT)
        return rescue(session, "process_limit", "it had too many processes and threads");
    return rescue(session, "error", detail ?: "its sandbox was killed");
}

static void take_request(const struct session *session, struct request *ret)
{
    struct fd_list fds = { 0 };
    uint8_t kind;
    if (message_receive_bytes(session->requests[0], &kind, 1, &fds) == 1 && fds.count == 1)
        *ret = (struct request){ fds.fds[0], kind, clock_boot_usec() + QUIET_WAIT_USEC };
}

static void answer(struct session *session, int *socket, const char *id, int result,
                   const struct error *err)
{
    ARENA(arena);
    struct json *message = message_describe_result(&arena, result, err);
    if (result >= 0)
        json_add_string(message, "id", id);
    if (result >= 0 && session->tally->has_secrets)
        json_add_string(json_add_array(message, "notices"), NULL,
                        "its own secrets are not stored (give them again with session wake "
                        "--secret)");
    connection_tell(*socket, message);
    session->handlers += connection_close(socket) > 0;
}

/* Returns true if it has gone to sleep. That caller is answered once nothing of it runs. */
static bool grant(struct session *session, struct request *request)
{
    ARENA(arena);
    struct error err;
    const char *copy = job_sandbox_new_id(&arena, ORDER_SESSION);
    int r;
    start_standby(session);
    if (session->handlers > 0)
        r = fail(&err, -EBUSY, "session %s has calls running", session->sandbox->id);
    else if (request->kind == ORDER_FORK)
        r = fork_awake(session, copy, &err);
    else if ((r = sleep_now(session, "asked", false, &err)) >= 0)
        return true;
    if (r >= 0)
        session->tally->last_call = clock_boot_usec();
    answer(session, &request->socket, copy, r, &err);
    return false;
}

static uint64_t find_bedtime(const struct session *session)
{
    const struct job_policy *policy = &session->sandbox->profile.job;
    if (policy->sleep == 0 || policy->sleep_quota == 0)
        return UINT64_MAX;
    /* Sleep costs it its own secrets, so it puts that off. */
    return session->tally->last_call +
           (session->tally->has_secrets ? LARGER(policy->sleep, policy->idle) : policy->sleep);
}

/* Rather than use up its time awake, one that has been idle for long gives up its memory. */
static bool doze(struct session *session, bool failed_before)
{
    struct error err;
    bool long_idle =
        clock_boot_usec() > session->tally->last_call + session->sandbox->profile.job.idle;
    if (sleep_now(session, "idle", failed_before && long_idle, &err) >= 0)
        return true;
    if (session->tally->told >= session->notices->count)
        json_add_string(session->notices, NULL, err.text);
    return false;
}

/* Returns why it has ended, or SLEPT. */
static const char *serve(struct session *session, struct request *request)
{
    for (uint64_t retry = 0;;) {
        uint64_t now = clock_boot_usec(), bedtime = LARGER(find_bedtime(session), retry);
        uint64_t idle = session->tally->last_call + json_get_uint(session->terms, "idle", 0);
        bool quiet = session->handlers == 0, asked = request->socket >= 0;
        uint64_t due = asked ? request->deadline : quiet ? SMALLER(idle, bedtime) : UINT64_MAX;
        if (asked && quiet)
            due = now;
        struct pollfd waits[] = { { session->sandbox->monitor.link, POLLIN },
                                  { session->signals, POLLIN },
                                  { asked ? -1 : session->requests[0], POLLIN },
                                  { asked ? -1 : session->listener, POLLIN } };
        uint64_t wait_ms = due <= now ? 0 : (due - now) / USEC_PER_MS + 1;
        poll(waits, LENGTH(waits), (int)SMALLER(wait_ms, INT32_MAX));

        struct error err;
        const char *why = waits[0].revents ? hear_monitor(session) : NULL;
        if (why)
            return why;
        if (take_signals(session)) /* as when the host shuts down */
            return session->handlers == 0 && sleep_now(session, "terminated", false, &err) >= 0
                       ? SLEPT
                       : rescue(session, "terminated", "its keeper was sent SIGTERM");
        if (waits[2].revents) {
            take_request(session, request);
        } else if (due > now) {
            if (waits[3].revents)
                session_accept(session);
        } else if (asked ? grant(session, request) : now < idle && doze(session, retry > 0)) {
            return SLEPT;
        } else if (!asked && now >= idle) {
            return "idle";
        } else if (!asked) {
            retry = clock_boot_usec() + SLEEP_RETRY_USEC;
        }
    }
}

void session_serve(struct session *session)
{
    struct request request = { -1 };
    struct error err;
    session->tally->last_call = clock_boot_usec();
    if (session->sandbox->profile.job.sleep || session->stored.record)
        start_standby(session);
    const char *why = serve(session, &request);
    if (session->standby > 0 && kill(session->standby, SIGKILL) == 0)
        process_wait(session->standby, -1);
    finish(session, why);
    /* Any other is sent to look on disk, as session_turn_away does. */
    int r = text_is(why, SLEPT) && request.kind == ORDER_SLEEP &&
                    json_get(json_get(session->stored.record, "manifest"), "memory")
                ? 0
                : fail(&err, -ECONNREFUSED, "the session has ended");
    do {
        if (request.socket >= 0)
            answer(session, &request.socket, session->sandbox->id, r, &err);
        r = fail(&err, -ECONNREFUSED, "the session has ended");
        take_request(session, &request);
    } while (request.socket >= 0);
}

int session_open(struct session *session, struct job_sandbox *sandbox, const struct stored *stored,
                 struct error *err)
{
    sigset_t set;
    *session = (struct session){
        .sandbox = sandbox,
        .stored = *stored,
        .notices = json_new(sandbox->arena, JSON_ARRAY),
        .tally = mmap(NULL, sizeof(*session->tally), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0),
        .path = session_socket_path(sandbox->arena, sandbox->owner, sandbox->id),
        .listener = -1,
    };
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigprocmask(SIG_BLOCK, &set, NULL);
    sigaddset(&set, SIGTERM); /* fatal until start_standby blocks it */
    session->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (session->signals < 0 || session->tally == MAP_FAILED ||
        pipe2(session->holders, O_CLOEXEC) < 0 ||
        socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, session->requests) <
            0)
        return fail_errno(err, "cannot set up the session");
    session->listener = session_listen(sandbox, session->path, err);
    return SMALLER(session->listener, 0);
}

static int begin(struct session *session, const struct caller *caller, struct error *err)
{
    struct job_sandbox *sandbox = session->sandbox;
    const struct call call = { sandbox, caller };
    struct job_plan plan;
    session_note_secrets(session, &caller->order);
    int r = call_open(&call, &plan, err);
    if (r >= 0)
        r = job_sandbox_start(sandbox, &caller->order, &plan, err);
    if (r < 0)
        return r;
    session->terms = sleep_describe_terms(sandbox, &caller->order);

    struct json *done = json_new(sandbox->arena, JSON_OBJECT);
    json_add_bool(done, "done", true);
    plan_add_notices(sandbox, plan.recorded.changes, done);
    return wire_send(caller->socket, done, NULL, err);
}

int session_run(struct job_sandbox *sandbox, const struct caller *caller, int pool,
                struct error *err)
{
    struct session session;
    const struct stored stored = stored_at(sandbox->arena, caller->uid, sandbox->id);
    int r = session_open(&session, sandbox, &stored, err);
    if (r >= 0)
        r = begin(&session, caller, err);
    if (r >= 0) {
        fd_close(&pool);
        session_serve(&session);
    }
    session_close(&session);
    return r;
}
