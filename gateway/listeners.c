/* Accepts connections, and gives each a task within the limit on connections. */
#include <arpa/inet.h>

#include "base/clock.h"
#include "base/units.h"
#include "gateway/names.h"
#include "gateway/places.h"
#include "gateway/services.h"
#include "hooks/network/control.h"

/* SO_ORIGINAL_DST, for both families. The kernel's headers for it clash with the C library's. */
#define ORIGINAL_DESTINATION 80
/* When descriptors or memory run out. */
#define RETRY_PAUSE (50 * USEC_PER_MS)

struct listener {
    int fd;
    void (*serve)(struct accepted *accepted);
    struct gateway *gateway;
};

struct served_connection {
    const struct listener *listener;
    struct accepted accepted;
    struct place place;
};

static uint16_t port_of(const union socket_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
                                                   : address->ipv6.sin6_port);
}

static bool identify(struct accepted *accepted, const union socket_address *peer)
{
    union socket_address original = { 0 };
    accepted->source =
        (struct endpoint){ .address = address_of_socket(peer), .port = port_of(peer) };
    if (getsockopt(accepted->stream.fd,
                   address_is_ipv4(accepted->source.address) ? SOL_IP : SOL_IPV6,
                   ORIGINAL_DESTINATION, &original, &(socklen_t){ sizeof(original) }) < 0)
        return false;
    accepted->destination =
        names_identify(accepted->gateway->names, address_of_socket(&original), port_of(&original));
    return true;
}

static void run_job(void *argument)
{
    FREED struct served_connection *job = argument;
    struct task_scope *before = task_enter_scope(&job->place.scope);
    job->listener->serve(&job->accepted);
    stream_reset(&job->accepted.stream); /* unless it was served to its end, and closed */
    place_leave(job->accepted.gateway, &job->place);
    task_enter_scope(before);
}

static void start_job(const struct listener *listener, int fd, const union socket_address *peer)
{
    struct gateway *gateway = listener->gateway;
    struct served_connection *job = must_calloc(1, sizeof(*job));
    *job = (struct served_connection){ listener, { gateway, .scope = &job->place.scope } };
    if (stream_open(&job->accepted.stream, fd) < 0 || !identify(&job->accepted, peer)) {
        gateway->totals.unlogged++;
        stream_reset(&job->accepted.stream);
        free(job);
        return;
    }
    job->accepted.over_limit =
        !place_take(gateway, &job->place, &job->accepted.stream, &job->accepted.destination);
    if (job->accepted.over_limit)
        run_job(job);
    else
        task_start(run_job, job, NULL);
}

static void accept_all(void *argument)
{
    const struct listener *listener = argument;
    STREAM(stream);
    int r = stream_open(&stream, listener->fd);
    while (r >= 0 || r == -ETIMEDOUT) {
        union socket_address peer = { 0 };
        int fd = accept4(stream.fd, &peer.any, &(socklen_t){ sizeof(peer) },
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            start_job(listener, fd, &peer);
        r = fd >= 0 || errno == ECONNABORTED ? task_share()
            : errno == EAGAIN                ? stream_wait(&stream, false)
                                             : task_wait(NULL, clock_boot_usec() + RETRY_PAUSE);
    }
}

void start_listeners(struct gateway *gateway)
{
    static struct listener listeners[] = {
        { GATEWAY_FD_DNS_TCP, serve_dns_stream },
        { GATEWAY_FD_OUTBOUND, serve_outbound },
        { GATEWAY_FD_INBOUND, serve_inbound },
    };
    for (size_t i = 0; i < LENGTH(listeners); i++) {
        listeners[i].gateway = gateway;
        task_start(accept_all, &listeners[i], NULL);
    }
}
