/* runmoat-dialler makes the gateway's sockets. It reads no byte of the workload's, and trusts
 * nothing that the gateway says.
 *
 * It sends one byte on GATEWAY_FD_DIALLER once it is confined. There the gateway sends a JSON
 * object, and the answer comes at once: {} with a descriptor, or {"error": ERRNO}.
 *
 *   tcp {to}, udp {to}                           a socket that is connecting to ADDRESS:PORT
 *   tunnel {to, peer, credentials, patience}     a Unix socket, on which one message will come
 *
 * For a tunnel the dialler itself asks the proxy at `to` for `peer`, since a gateway that could
 * talk to the proxy could ask it for anything. The message is an int, and then either the tunnel's
 * first bytes, with its socket, or an error's text. Closing the Unix socket gives the tunnel up. */
#include <poll.h>
#include <sched.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/message.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/confine.h"
#include "gateway/fence/reach.h"
#include "gateway/http_stream.h"
#include "gateway/own_address.h"
#include "gateway/settings.h"
#include "hooks/network/listeners.h"
#include "hooks/network/peers.h"

#define PROXY_PATIENCE (60 * USEC_PER_SEC)

struct dialler {
    struct reach reach;
    uint64_t tunnels; /* that are being made */
    struct arena peers, pick_arena;
    struct profile *profile;
    struct pick pick;
};

struct tunnel {
    struct dialler *dialler;
    int proxy, outcome;
    uint64_t patience;
    struct buffer request;
    struct task_scope scope;
};

static int open_socket(const struct dial_order *order)
{
    union socket_address peer;
    socklen_t size = address_to_socket(order->to.address, order->to.port, &peer);
    int type = order->kind == ORDER_UDP ? SOCK_DGRAM : SOCK_STREAM;
    CLOSED int fd = socket(peer.any.sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && type == SOCK_STREAM)
        socket_tune(fd);
    if (fd < 0 || (connect(fd, &peer.any, size) < 0 && errno != EINPROGRESS))
        return negative_errno();
    return fd_take(&fd);
}

static void append_base64(struct buffer *out, struct span data)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits;
    for (size_t size; (size = SMALLER(data.size, 3)) > 0 && span_take_uint(&data, size, &bits);) {
        bits <<= 8 * (3 - size);
        for (size_t i = 0; i < 4; i++)
            buffer_append(out, i <= size ? &digits[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static void write_request(const struct dial_order *order, struct buffer *out)
{
    struct endpoint_text authority = endpoint_format(&order->peer, 0);
    buffer_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority.text, authority.text);
    if (order->credentials) {
        buffer_append_text(out, "Proxy-Authorization: Basic ");
        append_base64(out, span_of_text(order->credentials));
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, "\r\n");
}

/* Of a refusal only the status is passed on, since the rest might repeat the credentials. */
static int negotiate(struct tunnel *tunnel, struct socket_stream *proxy, struct error *err)
{
    ARENA(arena);
    struct http_head *response;
    int r = stream_await_connection(proxy, tunnel->proxy,
                                    SMALLER(LARGER(tunnel->patience, 1), PROXY_PATIENCE));
    if (r < 0)
        return fail_code(err, r, "cannot connect");
    proxy->patience = PROXY_PATIENCE;
    r = stream_send(proxy, span_of(tunnel->request.data, tunnel->request.size));
    if (r < 0)
        return fail_code(err, r, "cannot send the request");
    if (http_receive_response(proxy, &arena, &response, err) < 0)
        return -EPROTO;
    if (response->status / 100 != 2)
        return fail(err, -ECONNREFUSED, "it answered with status %u", response->status);
    return 0;
}

static int on_given_up(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *scope)
{
    task_scope_cancel(scope, "the gateway gave it up");
    return sd_event_source_set_enabled(source, SD_EVENT_OFF);
}

static void make_tunnel(void *argument)
{
    FREED struct tunnel *tunnel = argument;
    CLOSED int outcome = tunnel->outcome;
    CLEANUP(sd_event_source_disable_unrefp) sd_event_source *watch = NULL;
    STREAM(proxy);
    BUFFER(message);
    struct error err;
    task_enter_scope(&tunnel->scope);
    sd_event_add_io(tasks_event(), &watch, outcome, EPOLLRDHUP, on_given_up, &tunnel->scope);

    int r = negotiate(tunnel, &proxy, &err);
    struct span rest = r < 0 ? span_of_text(err.text) : stream_input(&proxy);
    buffer_append(&message, &r, sizeof(r));
    buffer_append(&message, rest.data, rest.size);
    message_send_bytes(outcome, span_of(message.data, message.size),
                       &(struct fd_list){ { proxy.fd }, r >= 0 });
    buffer_free(&tunnel->request);
    tunnel->dialler->tunnels--;
}

static int start_tunnel(struct dialler *dialler, const struct dial_order *order)
{
    /* Twice, since one that was given up is noticed a little later. */
    if (dialler->tunnels >= 2 * dialler->reach.profile->network.limits.connections + 16)
        return -EMFILE;
    int ends[2];
    CLOSED int proxy = open_socket(order);
    if (proxy < 0)
        return proxy;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    struct tunnel *tunnel = must_calloc(1, sizeof(*tunnel));
    *tunnel = (struct tunnel){ dialler, fd_take(&proxy), ends[0], order->patience };
    write_request(order, &tunnel->request);
    dialler->tunnels++;
    task_start(make_tunnel, tunnel, NULL);
    return ends[1];
}

/* The monitor tells the dialler before it tells the gateway, so this must precede an order. */
static void hear_monitor(struct dialler *dialler)
{
    struct reach *reach = &dialler->reach;
    while (fd_wait(FENCE_FD_MONITOR, POLLIN, 0) > 0) {
        ARENA(arena);
        BUFFER(resolv_conf);
        CLEANUP(fd_list_close) struct fd_list files = { 0 };
        struct json *message;
        if (message_receive(&arena, FENCE_FD_MONITOR, &message, &files) < 0)
            return;
        const char *type = json_get_string(message, "type");
        if (text_is(type, "start") || text_is(type, "pick"))
            settings_take_pick(&dialler->pick_arena, message, dialler->profile, &dialler->pick);
        if (files.count == 1 && text_is(type, "peers")) {
            arena_free(&dialler->peers);
            reach->peers = peers_read(&dialler->peers, files.fds[0]);
        } else if (files.count == 1 &&
                   fd_read_all(files.fds[0], RESOLVER_FILE_MAX, &resolv_conf) >= 0) {
            reach_set_resolvers(reach, span_of(resolv_conf.data, resolv_conf.size));
        } else if (json_get_string(message, "destination")) {
            reach_add_answer(reach, json_get_string(message, "destination"));
        }
    }
}

/* Or tables of peers would fill the socket while there are no orders. */
static int on_monitor(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      void *dialler)
{
    hear_monitor(dialler);
    return 0;
}

static int fill(struct dialler *dialler, const struct json *message)
{
    struct dial_order order;
    hear_monitor(dialler);
    if (!order_parse(message, &order))
        return -EINVAL;
    if (!reach_permits(&dialler->reach, &order))
        return -EACCES;
    return order.kind == ORDER_TUNNEL ? start_tunnel(dialler, &order) : open_socket(&order);
}

static int on_order(UNUSED sd_event_source *source, int link, UNUSED uint32_t events, void *dialler)
{
    ARENA(arena);
    struct json *message, *reply = json_new(&arena, JSON_OBJECT);
    int r = message_receive(&arena, link, &message, NULL);
    CLOSED int fd = r < 0 ? r : fill(dialler, message);
    if (fd < 0)
        json_add_int(reply, "error", -fd);
    if (r < 0 || message_send(link, reply, &(struct fd_list){ { fd }, fd >= 0 }) < 0)
        tasks_cancel();
    return 0;
}

static void serve(void *dialler)
{
    CLEANUP(sd_event_source_disable_unrefp) sd_event_source *source = NULL;
    CLEANUP(sd_event_source_disable_unrefp) sd_event_source *monitor = NULL;
    if (sd_event_add_io(tasks_event(), &source, GATEWAY_FD_DIALLER, EPOLLIN, on_order, dialler) >=
            0 &&
        sd_event_add_io(tasks_event(), &monitor, FENCE_FD_MONITOR, EPOLLIN | EPOLLET, on_monitor,
                        dialler) >= 0)
        task_wait(NULL, NO_DEADLINE);
}

static int prepare(struct arena *arena, struct settings *settings, struct error *err)
{
    int r = settings_read(arena, settings, err);
    if (r < 0)
        return r;
    if (settings->dial_from_host && setns(FENCE_FD_HOST_NAMESPACE, CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot enter the host's network namespace");
    close(FENCE_FD_HOST_NAMESPACE);
    r = tasks_init();
    if (r < 0)
        return fail_code(err, r, "cannot make its event loop");
    return confine(settings->dialler_user, CONFINE_DIALLER, err);
}

int main(void)
{
    ARENA(arena);
    struct settings settings;
    struct error err;
    if (!settings_begin())
        return 2;
    if (prepare(&arena, &settings, &err) < 0) {
        error_prefix(&err, "its dialler");
        settings_report_failure(&err);
        return 1;
    }
    close(GATEWAY_FD_CONTROL);
    struct dialler dialler = { { &settings.profile, address_is_own, settings.dial_from_host },
                               .profile = &settings.profile };
    task_start(serve, &dialler, NULL);
    return send(GATEWAY_FD_DIALLER, "+", 1, 0) < 0 || tasks_run() < 0;
}
