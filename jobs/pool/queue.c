#include "jobs/pool/queue.h"

#include <sys/socket.h>

#include "base/clock.h"
#include "base/message.h"
#include "base/units.h"
#include "jobs/protocol/connection.h"

#define ORDER_TIMEOUT_USEC (30 * USEC_PER_SEC)

enum {
    ARRIVALS_MAX = 384, /* the rest wait in the socket's backlog */
    ARRIVALS_EACH_MAX = 256
};

static void dismiss(struct arrival *arrival, int result, const struct error *err)
{
    struct queue *queue = arrival->queue;
    struct arrival **link = &queue->arrivals;
    while (*link != arrival)
        link = &(*link)->next;
    *link = arrival->next;
    queue->count--;
    sd_event_source_set_enabled(queue->listener, SD_EVENT_ON);

    if (result < 0)
        message_answer(arrival->socket, result, err, NULL);
    sd_event_source_disable_unref(arrival->source);
    sd_event_source_disable_unref(arrival->timeout);
    connection_close(&arrival->socket);
    free(arrival);
}

static struct arrival *find_next(const struct queue *queue)
{
    struct arrival *next = NULL;
    unsigned lowest = MUST_WAIT;
    for (struct arrival *arrival = queue->arrivals; arrival; arrival = arrival->next) {
        unsigned rank = arrival->timeout ? MUST_WAIT : queue->rank(queue->context, arrival->uid);
        if (rank < lowest) {
            lowest = rank;
            next = arrival;
        }
    }
    return next;
}

void queue_advance(struct queue *queue)
{
    struct error err;
    for (struct arrival *arrival; (arrival = find_next(queue));)
        dismiss(arrival, queue->serve(queue->context, arrival, &err), &err);
}

static int on_order(sd_event_source *source, int fd, uint32_t events, void *context)
{
    ARENA(arena);
    struct arrival *arrival = context;
    struct queue *queue = arrival->queue;
    struct json *message;
    struct error err;
    int r = events & (EPOLLHUP | EPOLLERR) ? fail(&err, -EPIPE, "the caller has gone")
                                           : connection_peek(&arena, fd, &message, &err);
    if (r >= 0)
        r = queue->screen(queue->context, arrival, message, &err);
    if (r <= 0) {
        dismiss(arrival, r, &err);
        return 0;
    }
    /* Only a hang-up is reported from now on. */
    sd_event_source_set_io_events(source, 0);
    arrival->timeout = sd_event_source_disable_unref(arrival->timeout);
    queue_advance(queue);
    return 0;
}

static int on_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct error err;
    dismiss(context, fail(&err, -ETIMEDOUT, "no request came"), &err);
    return 0;
}

static int greet(struct arrival *arrival, struct error *err)
{
    sd_event *event = arrival->queue->event;
    int socket = arrival->socket, same_user = 0;
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail_errno(err, "cannot tell who is calling");
    arrival->uid = peer.uid;
    for (const struct arrival *other = arrival->queue->arrivals; other; other = other->next)
        same_user += other->uid == peer.uid;
    if (same_user > ARRIVALS_EACH_MAX)
        return fail(err, -EAGAIN, "%d of your calls are waiting for the pool already",
                    ARRIVALS_EACH_MAX);
    int r = sd_event_add_io(event, &arrival->source, socket, EPOLLIN, on_order, arrival);
    if (r >= 0)
        r = sd_event_add_time(event, &arrival->timeout, CLOCK_BOOTTIME,
                              clock_boot_usec() + ORDER_TIMEOUT_USEC, 0, on_timeout, arrival);
    return r < 0 ? fail_code(err, r, "the pool cannot take the call") : 0;
}

static int on_connection(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct queue *queue = context;
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return 0;
    struct arrival *arrival = must_calloc(1, sizeof(*arrival)), **end = &queue->arrivals;
    *arrival = (struct arrival){ queue, .socket = socket };
    while (*end)
        end = &(*end)->next;
    *end = arrival;
    if (++queue->count == ARRIVALS_MAX)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    struct error err;
    int r = greet(arrival, &err);
    if (r < 0)
        dismiss(arrival, r, &err);
    return 0;
}

int queue_open(struct queue *queue, int listener)
{
    return sd_event_add_io(queue->event, &queue->listener, listener, EPOLLIN, on_connection, queue);
}
