/* A session listens on a socket that only its owner can open, and forks for each call.
 *
 * That socket is also its place among its owner's job.sessions. It stays until the sandbox has
 * ended and no call holds its files any more, since a caller can stall a call for ever. */
#include "jobs/keeper/session.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "jobs/keeper/call.h"
#include "jobs/protocol/connection.h"
#include "jobs/protocol/sockets.h"
#include "shim/record.h"

enum {
    SPARE_HANDLERS = 8, /* beyond limits.execs, so that `stop` and `get` still get through */
    ORDER_TIMEOUT_MS = 10000,
    STOP_TIMEOUT_MS = 30000,
    CALLS_END_MS = 1000,
    HOST_SESSIONS_MAX = 256 /* a user may have many uids */
};

/* Shared with the handlers. */
struct call_counts {
    _Atomic uint64_t calls, last_call;
    _Atomic bool stopped;
};

struct session {
    struct job_sandbox *sandbox;
    uid_t owner;
    const char *path;
    int listener, children;
    int holders[2]; /* a pipe, whose write end is open wherever the sandbox's files are */
    uint64_t idle, expires;
    uint64_t handlers;
    struct call_counts *tally;
};

static uint64_t count_sockets(struct arena *arena, const char *prefix)
{
    uint64_t count = 0;
    for (const char **name = socket_names(arena, SESSION_DIRECTORY, prefix); *name; name++)
        count++;
    return count;
}

/* A keeper that was killed leaves its socket. */
static void remove_dead_sockets(struct arena *arena, const char *prefix)
{
    for (const char **name = socket_names(arena, SESSION_DIRECTORY, prefix); *name; name++) {
        const char *path = arena_printf(arena, SESSION_DIRECTORY "/%s%s", prefix, *name);
        CLOSED int probe = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
        if (probe == -ECONNREFUSED)
            unlink(path);
    }
}

static int check_room(const struct job_sandbox *sandbox, uid_t owner, struct error *err)
{
    struct arena *arena = sandbox->arena;
    const char *own = session_prefix(arena, owner);
    /* A probe makes a live session fork, so other users' are probed only at need. */
    remove_dead_sockets(arena, count_sockets(arena, "") < HOST_SESSIONS_MAX ? own : "");
    if (count_sockets(arena, own) >= sandbox->profile.job.sessions)
        return fail(err, -EAGAIN,
                    "you have %" PRIu64 " sessions already (stop one; an operator can raise "
                    "job.sessions)",
                    sandbox->profile.job.sessions);
    if (count_sockets(arena, "") >= HOST_SESSIONS_MAX)
        return fail(err, -EAGAIN, "this host has %d sessions already", HOST_SESSIONS_MAX);
    return 0;
}

static int open_socket(struct session *session, struct error *err)
{
    /* In a file that callers cannot open, or one could hold the lock for ever. */
    int r = session_directory_make();
    CLOSED int lock =
        r < 0 ? r : file_open(AT_FDCWD, SESSION_DIRECTORY "/lock", O_RDWR | O_CREAT, 0600, 0);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot open " SESSION_DIRECTORY);
    r = check_room(session->sandbox, session->owner, err);
    if (r < 0)
        return r;
    session->listener = socket_listen(AT_FDCWD, session->path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (session->listener < 0 || chmod(session->path, 0600) < 0 ||
        chown(session->path, session->owner, 0) < 0)
        return fail_errno(err, "cannot listen at %s", session->path);
    return 0;
}

static int send_status(const struct session *session, int socket, struct error *err)
{
    const struct job_sandbox *sandbox = session->sandbox;
    struct json *status = json_new(sandbox->arena, JSON_OBJECT);
    json_add_string(status, "id", sandbox->id);
    json_add_string(status, "profile", sandbox->profile.name);
    if (sandbox->state.ledger->label[0])
        json_add_string(status, "label", sandbox->state.ledger->label);
    json_add_string(status, "created", sandbox->state.created);
    json_add_string(status, "expires", format_timestamp(session->expires).text);
    json_add_millionths(status, "idle_limit_seconds", session->idle);
    json_add_uint(status, "calls", session->tally->calls);
    return wire_send(socket, status, NULL, err);
}

static void let_go_of_files(struct session *session)
{
    fd_close(&session->sandbox->root);
    fd_close(&session->sandbox->inputs);
    fd_close(&session->holders[1]);
}

static int stop(struct session *session, int socket, struct error *err)
{
    const struct state *state = &session->sandbox->state;
    session->tally->stopped = true;
    let_go_of_files(session);
    int r = container_signal(state, SIGKILL, 0, false, err);
    if (r < 0 && r != -ESRCH)
        return r;
    if (container_await(state, STOP_TIMEOUT_MS) < 0)
        return fail(err, -ETIMEDOUT, "session %s has not ended yet", state->id);
    /* As the keeper is about to, but before the caller can ask for another. */
    if (fd_wait(session->holders[0], POLLIN, CALLS_END_MS) > 0)
        unlink(session->path);
    return wire_send_mark(socket, "done", err);
}

static int take_call(const struct session *session, const struct caller *caller, struct error *err)
{
    const struct call call = { session->sandbox, caller };
    session->tally->calls++;
    int r = call_receive_inputs(&call, err);
    if (r >= 0 && caller->order.command[0])
        r = call_run_exec(&call, err);
    if (r >= 0)
        r = call_finish(&call, err);
    session->tally->last_call = clock_boot_usec();
    return r;
}

static int handle(struct session *session, int socket, struct error *err)
{
    struct arena *arena = session->sandbox->arena;
    struct json *message;
    struct caller caller;
    if (fd_wait(socket, POLLIN, ORDER_TIMEOUT_MS) <= 0)
        return fail(err, -ETIMEDOUT, "no request came");
    int r = wire_receive(arena, socket, &message, NULL, err);
    if (r >= 0)
        r = caller_open(arena, socket, message, &caller, err);
    if (r < 0)
        return r;
    if (caller.uid != session->owner)
        return fail(err, -EPERM, "the session is another user's");
    if (caller.order.kind == ORDER_NETWORK)
        return call_network(session->sandbox, &caller, err);
    if (caller.order.kind == ORDER_CALL)
        return take_call(session, &caller, err);
    return caller.order.kind == ORDER_STOP ? stop(session, socket, err)
                                           : send_status(session, socket, err);
}

static _Noreturn void become_handler(struct session *session, int socket)
{
    struct error err;
    /* The sandbox must not outlive its keeper because a call holds these. */
    fd_close(&session->sandbox->monitor.link);
    fd_close(&session->listener);
    int r = handle(session, socket, &err);
    if (r < 0)
        message_answer(socket, r, &err, NULL);
    connection_close(&socket); /* the keeper's copy may be the last */
    _exit(0);
}

static void accept_call(struct session *session)
{
    struct error err;
    CLOSED int socket = accept4(session->listener, NULL, NULL, SOCK_CLOEXEC);
    if (socket < 0)
        return;
    pid_t pid =
        session->handlers < session->sandbox->profile.limits.execs + SPARE_HANDLERS ? fork() : -1;
    if (pid == 0)
        become_handler(session, socket);
    if (pid < 0) {
        message_answer(socket, fail(&err, -EAGAIN, "the session has too many calls running"), &err,
                       NULL);
        pid = connection_close(&socket);
    }
    session->handlers += pid > 0;
}

static void reap(struct session *session)
{
    struct signalfd_siginfo info;
    while (read(session->children, &info, sizeof(info)) > 0)
        continue;
    for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;)
        session->handlers -= pid != session->sandbox->monitor.pid;
}

/* Returns why it ended. */
static const char *serve(struct session *session)
{
    for (;;) {
        uint64_t now = clock_boot_usec(), deadline = session->tally->last_call + session->idle;
        if (session->handlers == 0 && now >= deadline)
            return "idle";
        struct pollfd waits[] = { { session->sandbox->monitor.link, POLLIN },
                                  { session->children, POLLIN },
                                  { session->listener, POLLIN } };
        poll(waits, LENGTH(waits),
             session->handlers > 0 ? -1 : (int)((deadline - now) / USEC_PER_MS) + 1);
        enum reason reason = session->sandbox->state.ledger->reason;
        if (waits[0].revents && session->tally->stopped)
            return "stopped";
        if (waits[0].revents)
            return reason == REASON_TIMEOUT ? "expired" : reason_name(reason);
        reap(session);
        if (waits[2].revents)
            accept_call(session);
    }
}

/* A client takes this error to mean that there is no such session. */
static void turn_away(const struct session *session)
{
    struct error err;
    for (int socket;
         (socket = accept4(session->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
        message_answer(socket, fail(&err, -ECONNREFUSED, "the session has ended"), &err, NULL);
        connection_close(&socket);
    }
}

/* Calls that were cut short still report from the state and the cgroup. */
static void await_calls(struct session *session)
{
    struct pollfd waits[] = { { session->holders[0], POLLIN },
                              { session->listener, POLLIN },
                              { session->children, POLLIN } };
    let_go_of_files(session);
    while (TEMP_FAILURE_RETRY(poll(waits, LENGTH(waits), -1)) > 0 && !waits[0].revents) {
        turn_away(session);
        reap(session);
    }
}

/* Closing the listener would drop the waiting connections, which can block. */
static void close_socket(struct session *session)
{
    unlink(session->path);
    shutdown(session->listener, SHUT_RDWR);
    turn_away(session);
    fd_close(&session->listener);
}

static void record_session_end(const struct session *session, const char *why)
{
    struct json *fields = json_new(session->sandbox->arena, JSON_OBJECT);
    json_add_string(fields, "reason", why);
    json_add_uint(fields, "caller_uid", session->owner);
    json_add_uint(fields, "calls", session->tally->calls);
    record_event(&session->sandbox->state, "session_end", fields);
}

static int watch_children(struct session *session, struct error *err)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCHLD);
    sigprocmask(SIG_BLOCK, &set, NULL);
    session->children = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    session->tally = mmap(NULL, sizeof(*session->tally), PROT_READ | PROT_WRITE,
                          MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (session->children < 0 || session->tally == MAP_FAILED ||
        pipe2(session->holders, O_CLOEXEC) < 0)
        return fail_errno(err, "cannot set up the session");
    return 0;
}

static int begin(struct session *session, const struct caller *caller, struct error *err)
{
    struct job_sandbox *sandbox = session->sandbox;
    const struct call call = { sandbox, caller };
    struct job_plan plan;
    int r = call_open(&call, &plan, err);
    if (r >= 0)
        r = watch_children(session, err);
    if (r >= 0)
        r = job_sandbox_start(sandbox, &caller->order, &plan, err);
    if (r < 0)
        return r;
    session->expires = clock_wall_usec() + plan.recorded.limits.time;
    session->tally->last_call = clock_boot_usec();

    struct json *done = json_new(sandbox->arena, JSON_OBJECT);
    json_add_bool(done, "done", true);
    plan_add_notices(sandbox, plan.recorded.changes, done);
    return wire_send(caller->socket, done, NULL, err);
}

int session_run(struct job_sandbox *sandbox, const struct caller *caller, int pool,
                struct error *err)
{
    struct session session = {
        .sandbox = sandbox,
        .owner = caller->uid,
        .path = session_socket_path(sandbox->arena, caller->uid, sandbox->id),
        .listener = -1,
        .idle = SMALLER(caller->order.idle ?: UINT64_MAX, sandbox->profile.job.idle),
    };
    int r = open_socket(&session, err);
    if (r >= 0)
        r = begin(&session, caller, err);
    if (r >= 0) {
        fd_close(&pool);
        record_session_end(&session, serve(&session));
        await_calls(&session);
    }
    close_socket(&session);
    return r;
}
