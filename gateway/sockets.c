#include "gateway/sockets.h"

#include <poll.h>
#include <string.h>

#include "base/fd.h"
#include "base/message.h"
#include "hooks/network/control.h"

enum {
    OUTCOME_MAX = 128 * 1024 /* more than one read from the proxy */
};

void sockets_watch_dialler(void)
{
    /* With no handler, an event ends the loop. With no dialler this is /dev/null, and fails. */
    sd_event_add_io(tasks_event(), NULL, GATEWAY_FD_DIALLER, EPOLLRDHUP, NULL, NULL);
}

static struct json *new_order(struct arena *arena, const char *type, const struct endpoint *to)
{
    struct json *order = json_new(arena, JSON_OBJECT);
    json_add_string(order, "type", type);
    json_add_string(order, "to", endpoint_format(to, 0).text);
    return order;
}

/* Blocks every task, since the dialler waits for nothing before it answers. */
static int place(const struct json *order)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    struct json *reply;
    int r = message_send(GATEWAY_FD_DIALLER, order, NULL);
    if (r >= 0)
        r = message_receive(order->arena, GATEWAY_FD_DIALLER, &reply, &fds);
    if (r < 0)
        return r == -EMSGSIZE ? -EMFILE : r; /* there was no room for the descriptor */
    return fds.count == 1 ? fd_take(&fds.fds[0]) : -(int)json_get_uint(reply, "error", EIO);
}

int sockets_open(int type, const struct endpoint *to)
{
    ARENA(arena);
    return place(new_order(&arena, type == SOCK_DGRAM ? "udp" : "tcp", to));
}

int sockets_connect(const struct endpoint *to, uint64_t patience, struct socket_stream *ret)
{
    int fd = sockets_open(SOCK_STREAM, to);
    return fd < 0 ? fd : stream_await_connection(ret, fd, patience);
}

static int take_outcome(int outcome, struct socket_stream *ret, struct error *err)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    FREED char *message = must_realloc(NULL, OUTCOME_MAX);
    int r, size = message_receive_bytes(outcome, message, OUTCOME_MAX, &fds) - (int)sizeof(r);
    if (size < 0)
        return fail(err, -EIO, "the dialler gave no answer");
    memcpy(&r, message, sizeof(r));
    if (r < 0 || fds.count != 1)
        return fail(err, SMALLER(r, -1), "%.*s", size, message + sizeof(r));
    r = stream_open(ret, fd_take(&fds.fds[0]));
    if (r < 0)
        return fail_code(err, r, "cannot connect");
    buffer_append(&ret->input, message + sizeof(r), (size_t)size);
    return 0;
}

int sockets_tunnel(const struct endpoint *proxy, const struct tunnel_order *tunnel,
                   uint64_t patience, struct socket_stream *ret, struct error *err)
{
    ARENA(arena);
    STREAM(outcome);
    struct json *order = new_order(&arena, "tunnel", proxy);
    json_add_string(order, "peer", endpoint_format(tunnel->peer, 0).text);
    json_add_string(order, "credentials", tunnel->credentials);
    json_add_uint(order, "patience", patience);
    int r = place(order);
    if (r >= 0)
        r = stream_open(&outcome, r);
    while (r >= 0 && (r = fd_wait(outcome.fd, POLLIN, 0)) == 0)
        r = stream_wait(&outcome, false);
    return r < 0 ? fail_code(err, r, "cannot connect") : take_outcome(outcome.fd, ret, err);
}
