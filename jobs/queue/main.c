/* runmoat-queue: a pool's connections, from their arrival until the pool has a place for them.
 * Every order is read at once, even when the pool is full, since it may be meant for another pool.
 * jobs/protocol/queue.h has the conversation with the pool. */
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/confine.h"
#include "base/message.h"
#include "base/units.h"
#include "base/wipe.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/queue.h"

#define ORDER_TIMEOUT_USEC (30 * USEC_PER_SEC)
#define QUEUE_MEMORY_MAX (256 * MIB)
#define MUST_WAIT UINT_MAX

enum {
    ARRIVALS_MAX = 384, /* the rest wait in the socket's backlog */
    ARRIVALS_EACH_MAX = 256
};

struct arrival {
    int socket;
    uid_t uid;
    uint64_t deadline; /* for its order, or 0 once that has come */
    enum queue_action action;
};

struct queue {
    const struct json *offer;
    uint64_t jobs, jobs_each;
    struct arrival arrivals[ARRIVALS_MAX]; /* oldest first */
    size_t count;
    uid_t running[POOL_JOBS_MAX]; /* the user of each place that is taken */
    size_t running_count;
};

/* Every connection leaves this way, so our copy is never the last one with messages unread. */
static void hand_over(struct queue *queue, struct arrival *arrival, enum queue_action action)
{
    const struct queue_request request = { action, (uint32_t)--queue->count };
    const struct fd_list fds = { { arrival->socket }, 1 };
    if (message_send_bytes(QUEUE_LINK, span_of(&request, sizeof(request)), &fds) < 0)
        _exit(1);
    close(arrival->socket);
    memmove(arrival, arrival + 1,
            (size_t)(queue->arrivals + queue->count - arrival) * sizeof(*arrival));
}

static void refuse(struct queue *queue, struct arrival *arrival, int code, const struct error *err)
{
    message_answer(arrival->socket, code, err, NULL);
    hand_over(queue, arrival, QUEUE_CLOSE);
}

static unsigned rank(const struct queue *queue, const struct arrival *arrival)
{
    unsigned running = 0;
    if (arrival->deadline)
        return MUST_WAIT;
    for (size_t i = 0; i < queue->running_count; i++)
        running += queue->running[i] == arrival->uid;
    return running < queue->jobs_each ? running : MUST_WAIT;
}

/* A free place goes to the user who has fewest, and among equals to the oldest call. */
static void fill_places(struct queue *queue)
{
    while (queue->running_count < queue->jobs) {
        struct arrival *next = NULL;
        unsigned lowest = MUST_WAIT;
        for (size_t i = 0; i < queue->count; i++) {
            unsigned own = rank(queue, &queue->arrivals[i]);
            if (own < lowest) {
                lowest = own;
                next = &queue->arrivals[i];
            }
        }
        if (!next)
            return;
        queue->running[queue->running_count++] = next->uid;
        hand_over(queue, next, next->action);
    }
}

/* False once the pool has gone. */
static bool free_place(struct queue *queue)
{
    uid_t uid;
    if (read(QUEUE_LINK, &uid, sizeof(uid)) != sizeof(uid))
        return false;
    for (size_t i = 0; i < queue->running_count; i++)
        if (queue->running[i] == uid) {
            queue->running[i] = queue->running[--queue->running_count];
            break;
        }
    return true;
}

/* The message stays there for the keeper, with any descriptors. */
static int peek_order(struct arena *arena, int socket, struct order *ret, struct error *err)
{
    static char text[MESSAGE_SIZE_MAX];
    struct json *message;
    ssize_t size = recv(socket, text, sizeof(text), MSG_PEEK | MSG_TRUNC | MSG_DONTWAIT);
    bool parsed = size > 0 && size <= MESSAGE_SIZE_MAX &&
                  json_parse(arena, span_of(text, (size_t)size), &message, err) == 0;
    if (size > 0)
        explicit_bzero(text, SMALLER((size_t)size, sizeof(text)));
    if (!parsed)
        return fail(err, -EBADMSG, "the request is not JSON of at most %d KiB",
                    MESSAGE_SIZE_MAX / 1024);
    return order_read(arena, message, ret, err);
}

static int screen(const struct queue *queue, struct arrival *arrival, struct error *err)
{
    ARENA(arena);
    struct order order;
    int r = peek_order(&arena, arrival->socket, &order, err);
    if (r < 0)
        return r;
    wipe_texts(order.secrets);
    arrival->deadline = 0;
    arrival->action = !order_fits_parked(&order) ? QUEUE_SERVE_COLD
                      : order.kind == ORDER_JOB  ? QUEUE_SERVE
                                                 : QUEUE_SERVE_SESSION;
    if (order_is_for_store(&order)) /* only its record says which profile and root it has */
        return 0;
    if (order.kind != ORDER_STATUS)
        return order_check_offered(&order, queue->offer, err);
    arrival->action = QUEUE_SEND_STATUS;
    return 0;
}

static void attend(struct queue *queue, struct arrival *arrival, short events)
{
    struct error err;
    int r = events & (POLLHUP | POLLERR) ? fail(&err, -EPIPE, "the caller has gone")
            : events & POLLIN            ? screen(queue, arrival, &err)
                                         : fail(&err, -ETIMEDOUT, "no request came");
    if (r < 0)
        refuse(queue, arrival, r, &err);
    else if (arrival->action == QUEUE_SEND_STATUS)
        hand_over(queue, arrival, QUEUE_SEND_STATUS);
}

static int identify(const struct queue *queue, struct arrival *arrival, struct error *err)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(arrival->socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return fail_errno(err, "cannot tell who is calling");
    arrival->uid = peer.uid;
    int same_user = 0;
    for (size_t i = 0; i < queue->count; i++)
        same_user += queue->arrivals[i].uid == peer.uid;
    if (same_user > ARRIVALS_EACH_MAX)
        return fail(err, -EAGAIN, "%d of your calls are waiting for the pool already",
                    ARRIVALS_EACH_MAX);
    return 0;
}

static void accept_caller(struct queue *queue)
{
    struct error err;
    int socket = accept4(QUEUE_LISTENER, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return;
    struct arrival *arrival = &queue->arrivals[queue->count++];
    *arrival = (struct arrival){ socket, .deadline = clock_boot_usec() + ORDER_TIMEOUT_USEC };
    int r = identify(queue, arrival, &err);
    if (r < 0)
        refuse(queue, arrival, r, &err);
}

/* Waits for something to happen, and deals with it. False once the pool has gone. */
static bool take_turn(struct queue *queue)
{
    struct pollfd waits[2 + ARRIVALS_MAX], *callers = waits + 2;
    waits[0] = (struct pollfd){ QUEUE_LINK, POLLIN };
    waits[1] = (struct pollfd){ queue->count < ARRIVALS_MAX ? QUEUE_LISTENER : -1, POLLIN };
    uint64_t now = clock_boot_usec(), first = UINT64_MAX;
    for (size_t i = 0; i < queue->count; i++) {
        const struct arrival *arrival = &queue->arrivals[i];
        /* After its order, only a hang-up is reported. */
        callers[i] = (struct pollfd){ arrival->socket, arrival->deadline ? POLLIN : 0 };
        first = SMALLER(first, arrival->deadline ?: UINT64_MAX);
    }
    int timeout = first == UINT64_MAX ? -1 : (int)((LARGER(first, now) - now) / USEC_PER_MS) + 1;
    if (poll(waits, 2 + queue->count, timeout) < 0)
        return errno == EINTR;
    if (waits[0].revents && !free_place(queue))
        return false;
    now = clock_boot_usec();
    /* From the end, since one that leaves moves those behind it. */
    for (size_t i = queue->count; i-- > 0;) {
        struct arrival *arrival = &queue->arrivals[i];
        if (callers[i].revents || (arrival->deadline && now >= arrival->deadline))
            attend(queue, arrival, callers[i].revents);
    }
    fill_places(queue);
    if (waits[1].revents)
        accept_caller(queue);
    return true;
}

static int set_up(struct queue *queue, struct arena *arena, const char *settings, struct error *err)
{
    /* Without recvmsg, it can never hold a caller's descriptor. */
    static const char *const syscalls[] = { "accept4",  "getsockopt", "poll",    "ppoll",
                                            "recvfrom", "sendmsg",    "sysinfo", NULL };
    struct json *offer;
    if (json_parse(arena, span_of_text(settings), &offer, err) < 0 ||
        json_get_uint(offer, "version", 0) != QUEUE_VERSION)
        return fail(err, -EPROTO, "runmoat-queue is of another release (install runmoat again)");
    queue->offer = offer;
    queue->jobs = SMALLER(json_get_uint(offer, "jobs", 0), POOL_JOBS_MAX);
    queue->jobs_each = json_get_uint(offer, "jobs_each", 0);
    /* Ctrl-C is for the pool, which would take our end for a failure. */
    if (setsid() < 0 ||
        setrlimit(RLIMIT_AS, &(struct rlimit){ QUEUE_MEMORY_MAX, QUEUE_MEMORY_MAX }) < 0)
        return fail_errno(err, "cannot set up the pool's queue");
    int r = confine_process(confine_own_user(), syscalls, err);
    return r < 0 ? fail_within(err, r, "the pool's queue") : 0;
}

int main(int argc, char **argv)
{
    ARENA(arena);
    static struct queue queue;
    struct error err;
    if (argc != 2) {
        fputs("runmoat-queue: this program is for runmoat to run\n", stderr);
        return 1;
    }
    int r = set_up(&queue, &arena, argv[1], &err);
    message_answer(QUEUE_LINK, r, &err, NULL);
    while (r >= 0 && take_turn(&queue))
        continue;
    return r < 0;
}
