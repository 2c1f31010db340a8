#include "shim/monitor/server.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/control.h"

/* An exec keeps a spare place for the longer time, or for the shorter if a new one needs it. */
#define SPARE_MOST_USEC (10 * USEC_PER_SEC)
#define SPARE_LEAST_USEC USEC_PER_SEC

enum {
    SPARE_PLACES = 8
};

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

struct places {
    uint64_t ordinary, spare;
    struct peer *waiting; /* the one that has been in a spare place for longest */
};

static struct places count_places(const struct server *server)
{
    struct places places = { 0 };
    for (struct peer *peer = server->peers; peer; peer = peer->next) {
        if (!peer->attached || !peer->exec)
            continue;
        places.ordinary += !peer->spare_since;
        places.spare += peer->spare_since > 0;
        if (peer->spare_timer &&
            (!places.waiting || peer->spare_since <= places.waiting->spare_since))
            places.waiting = peer;
    }
    return places;
}

static void evict(struct peer *peer)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_printf(message, "evicted",
                    "ended this exec: %" PRIu64 " others were running already, and past that only "
                    "short ones fit (an operator can raise limits.execs)",
                    peer->server->monitor->profile->limits.execs);
    message_send(peer->socket, message, NULL);
    peer->spare_timer = sd_event_source_disable_unref(peer->spare_timer);
}

static int on_spare_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    evict(context);
    return 0;
}

/* One that is being evicted keeps its place until it has gone, so at most twice SPARE_PLACES run.
 */
static bool take_spare_place(struct peer *peer, const struct places *places)
{
    uint64_t now = clock_boot_usec();
    if (places->spare >= SPARE_PLACES) {
        if (places->spare >= 2 * (uint64_t)SPARE_PLACES || !places->waiting ||
            now < places->waiting->spare_since + SPARE_LEAST_USEC)
            return false;
        evict(places->waiting);
    }
    if (sd_event_add_time(peer->server->monitor->event, &peer->spare_timer, CLOCK_BOOTTIME,
                          now + SPARE_MOST_USEC, 0, on_spare_timeout, peer) < 0)
        return false;
    peer->spare_since = now;
    return true;
}

static void leave_place(struct peer *peer)
{
    peer->attached = false;
    peer->spare_timer = sd_event_source_disable_unref(peer->spare_timer);
    struct places places = count_places(peer->server);
    if (places.waiting && places.ordinary < peer->server->monitor->profile->limits.execs) {
        places.waiting->spare_timer = sd_event_source_disable_unref(places.waiting->spare_timer);
        places.waiting->spare_since = 0;
    }
}

int server_attach(const struct request *request, struct error *err)
{
    struct peer *peer = request->peer;
    const struct monitor *monitor = request->monitor;
    if (monitor->finished || monitor->state->ledger->status <= STATUS_CREATED || peer->attached)
        return fail(err, -ESRCH, NOT_RUNNING);

    struct places places = count_places(peer->server);
    uint64_t limit = monitor->profile->limits.execs;
    if (json_get(request->message, "exec") && places.ordinary >= limit &&
        !(limit > 0 && json_get_bool(request->message, "spare") && take_spare_place(peer, &places)))
        return fail(err, -EAGAIN,
                    "%" PRIu64 " execs are running already (an operator can raise limits.execs)",
                    places.ordinary + places.spare);
    peer->attached = true;
    peer->member = keep_name(request, "member");
    peer->exec = keep_name(request, "exec");
    return 0;
}

int server_detach(const struct request *request, UNUSED struct error *err)
{
    leave_place(request->peer);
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
    leave_place(peer);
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
