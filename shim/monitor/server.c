#include "shim/monitor/server.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "shim/control.h"

static int handle_signal(const struct request *request, struct error *err)
{
    struct monitor *monitor = request->monitor;
    int number = (int)(json_get_uint(request->message, "number", 0) % NSIG);
    pid_t target = (pid_t)(json_get_uint(request->message, "pid", 0) % INT32_MAX);
    if ((number == SIGKILL && target == 0) || !monitor_has_workload(monitor)) {
        monitor_stop(monitor, REASON_KILLED, NULL);
        return 0;
    }
    if (monitor->finished)
        return 0;
    if (json_get_bool(request->message, "all"))
        target = RUNSC_ALL_PROCESSES;
    return monitor_send_signal(monitor, number, target, err);
}

static int handle_resumed(const struct request *request, UNUSED struct error *err)
{
    monitor_release_signals(request->monitor);
    return 0;
}

static const struct request_handler common_handlers[] = {
    { "signal", handle_signal },
    { "resumed", handle_resumed },
    { 0 },
};

static const char *keep_name(const struct request *request, const char *key)
{
    const char *name = json_get_string(request->message, key);
    return name ? arena_strdup(&request->peer->arena, name) : NULL;
}

int server_attach(const struct request *request, struct error *err)
{
    struct peer *peer = request->peer;
    const struct monitor *monitor = request->monitor;
    if (monitor->finished || monitor->state->ledger->status <= STATUS_CREATED || peer->attached)
        return fail(err, -ESRCH, NOT_RUNNING);

    uint64_t execs = 0, limit = monitor->profile->limits.execs;
    for (const struct peer *other = peer->server->peers; other; other = other->next)
        execs += other->attached && other->exec;
    if (json_get(request->message, "exec") && execs >= limit)
        return fail(err, -EAGAIN,
                    "%" PRIu64 " execs are running already (an operator can raise limits.execs)",
                    limit);
    peer->attached = true;
    peer->member = keep_name(request, "member");
    peer->exec = keep_name(request, "exec");
    return 0;
}

int server_detach(const struct request *request, UNUSED struct error *err)
{
    request->peer->attached = false;
    return 0;
}

void server_tell(const struct peer *peer, const char *notice)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "notice", notice);
    message_send(peer->socket, message, NULL);
}

void server_broadcast(const struct server *server, const char *notice)
{
    for (const struct peer *peer = server->peers; peer; peer = peer->next)
        if (peer->attached)
            server_tell(peer, notice);
}

static void drop(struct peer *peer)
{
    struct server *server = peer->server;
    struct peer **link = &server->peers;
    while (*link != peer)
        link = &(*link)->next;
    *link = peer->next;

    sd_event_source_disable_unref(peer->source);
    fd_close(&peer->socket);
    if (peer->attached)
        server->on_lost(server->monitor, peer);
    arena_free(&peer->arena);
    free(peer);
}

static int dispatch(const struct request *request, struct error *err)
{
    const char *name = json_get_string(request->message, "request");
    const struct request_handler *tables[] = { request->peer->server->handlers, common_handlers };
    for (size_t i = 0; i < LENGTH(tables); i++)
        for (const struct request_handler *handler = tables[i]; handler->name; handler++)
            if (text_is(handler->name, name))
                return handler->handle(request, err);
    return fail(err, -ENOTSUP, "this container's monitor does not take that request");
}

static int on_message(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    struct peer *peer = context;
    struct json *message;
    struct error err;
    int r = message_receive(&arena, fd, &message, &fds);
    if (r == 0) {
        const struct request request = { peer->server->monitor, peer, message, &fds };
        control_answer(fd, dispatch(&request, &err), &err, NULL);
    } else if (r != -EAGAIN) {
        drop(peer);
    }
    return 0;
}

static int on_connection(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                         void *context)
{
    struct server *server = context;
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return 0;
    struct peer *peer = must_calloc(1, sizeof(*peer));
    *peer = (struct peer){ .server = server, .next = server->peers, .socket = socket };
    server->peers = peer;
    if (sd_event_add_io(server->monitor->event, &peer->source, socket, EPOLLIN, on_message, peer) <
        0)
        drop(peer);
    return 0;
}

int server_listen(struct server *server, struct error *err)
{
    const struct monitor *monitor = server->monitor;
    int r = socket_listen(monitor->state->directory, STATE_CONTROL, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, r, EPOLLIN, on_connection, server);
    return r < 0 ? fail_code(err, r, "cannot make the monitor's socket") : 0;
}
