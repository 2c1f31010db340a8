/* A session's keeper forks for each call, and only that child reads what the caller sends. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/wipe.h"
#include "jobs/keeper/call.h"
#include "jobs/keeper/session.h"
#include "jobs/protocol/connection.h"
#include "shim/control.h"

enum {
    SPARE_HANDLERS = 8, /* beyond limits.execs, so that `stop` and `get` still get through */
    ORDER_TIMEOUT_MS = 10000,
    STOP_TIMEOUT_MS = 30000,
    CALLS_END_MS = 1000
};

struct json *session_describe(struct arena *arena, const char *id, const struct json *terms)
{
    struct json *status = json_new(arena, JSON_OBJECT);
    json_add_string(status, "id", id);
    json_add_string(status, "profile", json_get_string(terms, "profile"));
    json_add_string(status, "label", json_get_string(json_get(terms, "order"), "label"));
    json_add_string(status, "created", json_get_string(terms, "created"));
    json_add_string(status, "expires", format_timestamp(json_get_uint(terms, "expires", 0)).text);
    json_add_millionths(status, "idle_limit_seconds", json_get_uint(terms, "idle", 0));
    json_add_string(status, "forked_from", json_get_string(terms, "forked_from"));
    json_add_copy(status, "limits", json_get(terms, "limits"));
    return status;
}

static int send_status(const struct session *session, int socket, struct error *err)
{
    const struct job_sandbox *sandbox = session->sandbox;
    struct json *status = session_describe(sandbox->arena, sandbox->id, session->terms);
    json_add_string(status, "state", "awake");
    json_add_uint(status, "calls", session->tally->calls);
    json_add_millionths(status, "awake_seconds",
                        session->awake_before + clock_boot_usec() - sandbox->state.ledger->started);

    struct cgroup_usage used = cgroup_read_usage(&sandbox->state.cgroup);
    struct json *usage = json_add_object(status, "usage");
    json_add_millionths(usage, "cpu_seconds", used.cpu_usec);
    json_add_uint(usage, "memory", used.memory);
    json_add_uint(usage, "peak_memory", used.peak_memory);
    json_add_uint(usage, "scratch", job_sandbox_count_scratch(sandbox));
    return wire_send(socket, status, NULL, err);
}

void session_let_go_of_files(struct session *session)
{
    fd_close(&session->sandbox->root);
    fd_close(&session->sandbox->inputs);
    fd_close(&session->sandbox->scratch);
    fd_close(&session->holders[1]);
}

static int stop(struct session *session, int socket, struct error *err)
{
    const struct state *state = &session->sandbox->state;
    session->tally->stopped = true;
    session_let_go_of_files(session);
    int r = container_signal(state, SIGKILL, 0, false, err);
    if (r < 0 && r != -ESRCH)
        return r;
    /* As the keeper is about to, but before the caller can look, or ask for another. */
    ended_note(session->stored.owner, state->id, "stopped");
    stored_remove(&session->stored);
    if (container_await(state, STOP_TIMEOUT_MS) < 0)
        return fail(err, -ETIMEDOUT, "session %s has not ended yet", state->id);
    if (fd_wait(session->holders[0], POLLIN, CALLS_END_MS) > 0)
        unlink(session->path);
    return wire_send_mark(socket, "done", err);
}

/* Each notice goes to one call. All hear of a restart until a command has run. */
static struct json *take_news(const struct session *session, const struct order *order)
{
    struct json *news = json_new(session->sandbox->arena, JSON_OBJECT);
    struct json *notices = json_add_array(news, "notices");
    uint64_t told = atomic_exchange(&session->tally->told, session->notices->count), index = 0;
    JSON_FOREACH(notice, session->notices)
        if (index++ >= told)
            json_add_copy(notices, NULL, notice);
    json_add_bool(news, "restarted",
                  order->command[0] ? atomic_exchange(&session->tally->restarted, false)
                                    : session->tally->restarted);
    return news;
}

static int take_call(const struct session *session, const struct caller *caller, struct error *err)
{
    const struct call call = { session->sandbox, caller, take_news(session, &caller->order) };
    session->tally->calls++;
    int r = call_receive_inputs(&call, err);
    if (r >= 0 && caller->order.command[0])
        r = call_run_exec(&call, err);
    if (r >= 0)
        r = call_finish(&call, err);
    wait(NULL); /* the monitor, if there was one */
    session->tally->last_call = clock_boot_usec();
    return r;
}

void session_note_secrets(const struct session *session, const struct order *order)
{
    const struct broker_list *brokers = &session->sandbox->profile.brokers;
    for (const char *const *secret = order->secrets; *secret; secret++) {
        ARENA(arena);
        const struct broker *broker =
            broker_find(brokers, arena_copy(&arena, *secret, strcspn(*secret, "=")));
        if (broker)
            session->tally->has_secrets = session->tally->given[broker - brokers->items] = true;
    }
}

/* It is awake, but the caller may have secrets for it. */
static int wake(const struct session *session, const struct caller *caller, struct error *err)
{
    ARENA(arena);
    struct json *request = control_request(&arena, "secrets");
    struct json *news = take_news(session, &caller->order);
    json_add_strings(request, "secrets", caller->order.secrets);
    session_note_secrets(session, &caller->order);
    int r = control_call(&session->sandbox->state, request, NULL, err);
    wipe_texts(caller->order.secrets);
    session->tally->last_call = clock_boot_usec();
    json_add_string(news, "id", session->sandbox->id);
    return r < 0 ? r : wire_send(caller->socket, news, NULL, err);
}

/* Only the keeper can hold off other calls, so it takes over the connection. */
static int pass_to_keeper(const struct session *session, const struct caller *caller,
                          struct error *err)
{
    const uint8_t kind = (uint8_t)caller->order.kind;
    if (message_send_bytes(session->requests[1], span_of(&kind, 1),
                           &(struct fd_list){ { caller->socket }, 1 }) < 0)
        return fail(err, -EAGAIN, "the session has too many calls waiting");
    _exit(0);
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
    if (caller.uid != session->stored.owner)
        return fail(err, -EPERM, "the session is another user's");
    if (caller.order.kind == ORDER_STOP)
        return stop(session, socket, err);
    stored_unlock(&session->stored);
    switch (caller.order.kind) {
    case ORDER_CALL:
        return take_call(session, &caller, err);
    case ORDER_NETWORK:
        return call_network(session->sandbox, &caller, err);
    case ORDER_WAKE:
        return wake(session, &caller, err);
    case ORDER_SLEEP:
    case ORDER_FORK:
        return pass_to_keeper(session, &caller, err);
    default:
        return send_status(session, socket, err);
    }
}

static _Noreturn void become_handler(struct session *session, int socket)
{
    struct error err;
    sigset_t terminate;
    sigemptyset(&terminate);
    sigaddset(&terminate, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &terminate, NULL);
    /* The sandbox must not outlive its keeper because a call holds these. */
    fd_close(&session->sandbox->monitor.link);
    fd_close(&session->listener);
    fd_close(&session->requests[0]);
    int r = handle(session, socket, &err);
    if (r < 0)
        message_answer(socket, r, &err, NULL);
    connection_close(&socket); /* the keeper's copy may be the last */
    _exit(0);
}

void session_accept(struct session *session)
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
