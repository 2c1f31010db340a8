/* Puts on record the packets that the firewall rejected. */
#include <libmnl/libmnl.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>
#include <linux/sock_diag.h>

#include "gateway/names.h"
#include "gateway/packet.h"
#include "gateway/report.h"
#include "gateway/search.h"
#include "gateway/services.h"
#include "hooks/network/control.h"
#include "hooks/network/layout.h"

enum {
    LAST_READS_MAX = 4096 /* more than the socket holds */
};

static int explain(struct gateway *gateway, const struct endpoint *to, uint8_t protocol,
                   struct json *fields, struct error *err)
{
    struct candidates unused;
    struct decision decision =
        endpoint_has_name(to)
            ? search_check(gateway->policy, &gateway->resolv_conf, to->name.text, to->port, &unused)
            : egress_check_address(gateway->policy, to->address, to->port, false);
    if (protocol != IPPROTO_TCP && decision.verdict != VERDICT_METADATA)
        return fail(err, DENIED, "only TCP can leave the sandbox");
    json_add_string(fields, "rule",
                    decision.verdict == VERDICT_DENIED && decision.rule ? decision.rule->text
                                                                        : NULL);
    int r = decision_to_error(decision, err);
    return r < 0 ? r : fail(err, DENIED, "the firewall rejected it");
}

static const char *protocol_name(struct arena *arena, uint8_t protocol)
{
    if (protocol == IPPROTO_TCP || protocol == IPPROTO_UDP)
        return protocol == IPPROTO_TCP ? "tcp" : "udp";
    if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6)
        return "icmp";
    return arena_printf(arena, "ip-%u", protocol);
}

static void report_packet(struct gateway *gateway, const struct packet *packet)
{
    ARENA(arena);
    struct error err;
    struct endpoint to = names_identify(gateway->names, packet->destination, packet->port);
    struct endpoint_text destination = endpoint_format(&to, 0);
    const char *protocol = protocol_name(&arena, packet->protocol);
    struct attempt attempt = { "connection", json_new(&arena, JSON_OBJECT), destination.text };
    if (packet->protocol != IPPROTO_TCP)
        attempt.subject = arena_printf(&arena, "%s (%s)", destination.text, protocol);
    json_add_string(attempt.fields, "direction", "outbound");
    json_add_string(attempt.fields, "destination", destination.text);
    json_add_string(attempt.fields, "protocol", protocol);
    gateway->totals.connections++;
    report_attempt(gateway, &attempt, explain(gateway, &to, packet->protocol, attempt.fields, &err),
                   &err);
}

static void report_inbound(struct gateway *gateway, const struct packet *packet)
{
    ARENA(arena);
    struct error err;
    struct attempt attempt = { "connection", json_new(&arena, JSON_OBJECT) };
    json_add_string(attempt.fields, "direction", "inbound");
    json_add_string(attempt.fields, "source",
                    address_format_port(packet->source, packet->source_port).text);
    json_add_string(attempt.fields, "destination",
                    address_format_port(packet->destination, packet->port).text);
    json_add_string(attempt.fields, "protocol", "tcp");
    gateway->totals.connections++;
    int r = fail(
        &err, DENIED,
        "no rule lets it in (an operator can list the port and its sources in network.inbound)");
    report_refused_port(gateway, packet->port, err.text);
    report_attempt(gateway, &attempt, r, &err);
}

struct logged {
    struct span payload;
    bool inbound;
};

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct logged *logged = context;
    struct span value =
        span_of(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute));
    if (mnl_attr_get_type(attribute) == NFULA_PAYLOAD)
        logged->payload = value;
    if (mnl_attr_get_type(attribute) == NFULA_PREFIX)
        logged->inbound = span_accept(&value, INBOUND_LOG_PREFIX);
    return MNL_CB_OK;
}

static int on_message(const struct nlmsghdr *message, void *gateway)
{
    struct logged logged = { 0 };
    struct packet packet;
    int r = mnl_attr_parse(message, sizeof(struct nfgenmsg), on_attribute, &logged);
    if (packet_parse(logged.payload, &packet))
        (logged.inbound ? report_inbound : report_packet)(gateway, &packet);
    return r;
}

/* False if there was nothing to read. */
static bool read_one(struct gateway *gateway, int fd)
{
    _Alignas(struct nlmsghdr) char bytes[2048];
    ssize_t n = recv(fd, bytes, sizeof(bytes), 0);
    if (n > 0)
        mnl_cb_run(bytes, (size_t)n, 0, 0, on_message, gateway);
    return n >= 0 || errno == ENOBUFS;
}

static uint32_t count_overflow(int fd)
{
    uint32_t memory[SK_MEMINFO_VARS] = { 0 };
    getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) });
    return memory[SK_MEMINFO_DROPS];
}

void serve_rejects(void *argument)
{
    struct gateway *gateway = argument;
    STREAM(stream);
    int r = stream_open(&stream, GATEWAY_FD_REJECTS);
    while (r >= 0)
        r = read_one(gateway, stream.fd) ? task_share() : stream_wait(&stream, false);

    for (int i = 0; i < LAST_READS_MAX && read_one(gateway, stream.fd); i++)
        continue;
    uint32_t lost = count_overflow(stream.fd);
    gateway->totals.connections += lost;
    gateway->totals.denied += lost;
    gateway->totals.unlogged += lost;
}
