/* Answers the sandbox's DNS queries from the profile and the table of peers. None is ever passed
 * on. */
#include <strings.h>

#include "base/units.h"
#include "gateway/dns.h"
#include "gateway/names.h"
#include "gateway/peer.h"
#include "gateway/permit.h"
#include "gateway/report.h"
#include "gateway/search.h"
#include "gateway/services.h"
#include "hooks/network/control.h"
#include "hooks/network/layout.h"
#include "profiles/pick.h"

#define STREAM_PATIENCE (10 * USEC_PER_SEC)

static int check_name(struct gateway *gateway, const char *name, struct json *fields,
                      struct error *err)
{
    struct candidates candidates;
    const struct broker *broker = broker_find(&gateway->profile.brokers, name);
    if (broker) {
        json_add_string(fields, "rule", "broker");
        return pick_has_broker(gateway->policy->pick, broker)
                   ? 0
                   : decision_to_error(egress_unpicked(gateway->policy), err);
    }
    struct decision decision =
        search_check(gateway->policy, &gateway->resolv_conf, name, 0, &candidates);
    /* The question needs a port, so it waits for the connection. */
    if (gateway->asking && egress_may_ask(gateway->policy, decision)) {
        json_add_string(fields, "rule", "ask");
        return 0;
    }
    json_add_string(fields, "rule", decision.rule ? decision.rule->text : NULL);
    return decision_to_error(decision, err);
}

/* These get their real address. The hosts file has the sandbox's own name, but a resolver goes on
 * to ask for its IPv6 address. `name` is NULL if the query's is not valid, as an id may not be. */
static bool find_nearby(struct gateway *gateway, const struct dns_query *query, const char *name,
                        struct json *fields, struct address *ret)
{
    bool own = query->name[0] && strcasecmp(query->name, gateway->hostname) == 0;
    *ret = address_of_ipv4(SANDBOX_IPV4);
    if (!own && (!name || name_is_metadata(name) || broker_find(&gateway->profile.brokers, name) ||
                 !peer_resolve(gateway, name, ret)))
        return false;
    json_add_string(fields, "rule", own ? "hostname" : "peers");
    return true;
}

static int look_up(struct gateway *gateway, const struct dns_query *query, struct json *fields,
                   uint32_t *ret_address, struct error *err)
{
    const struct network_limits *limits = &gateway->policy->limits;
    struct name name;
    bool valid = name_parse(span_of_text(query->name), &name);
    json_add_string(fields, "destination", valid ? name.text : query->name);
    struct address nearby;
    if (find_nearby(gateway, query, valid ? name.text : NULL, fields, &nearby)) {
        *ret_address = query->type == DNS_TYPE_A ? address_ipv4(nearby) : 0;
        gateway_count_lookup(gateway);
        return 0;
    }
    int r = valid ? check_name(gateway, name.text, fields, err)
                  : fail(err, DENIED, "it is not a host name");
    if (!gateway_count_lookup(gateway) && r >= 0)
        return report_limit(gateway, LIMIT_LOOKUPS, err);
    if (r < 0 || query->type != DNS_TYPE_A)
        return r;
    *ret_address = names_assign(gateway->names, name.text, limits->names);
    return *ret_address ? 0 : report_limit(gateway, LIMIT_NAMES, err);
}

/* Leaves `out` empty if the message deserves no reply. */
static void answer(struct gateway *gateway, struct span message, struct buffer *out)
{
    ARENA(arena);
    struct dns_query query;
    struct error err;
    struct attempt attempt = { "lookup", json_new(&arena, JSON_OBJECT) };
    int r = dns_parse_query(message, &query);
    if (r < 0) {
        gateway->totals.unlogged++;
        if (r == -EBADMSG)
            dns_write_reply(out, &query, DNS_FORMAT_ERROR, 0);
        return;
    }

    if (query.type == DNS_TYPE_SEAL && !query.name[0]) {
        dns_write_reply(out, &query, permits_await_seal() < 0 ? DNS_REFUSED : DNS_OK, 0);
        return;
    }

    uint32_t address = 0;
    r = look_up(gateway, &query, attempt.fields, &address, &err);
    if (query.type == DNS_TYPE_A || query.type == DNS_TYPE_AAAA) {
        /* Programs make other lookups, such as reverse ones, that nobody asked them for. */
        attempt.subject = json_get_string(attempt.fields, "destination");
        json_add_string(attempt.fields, "type", query.type == DNS_TYPE_A ? "A" : "AAAA");
    } else {
        json_add_printf(attempt.fields, "type", "TYPE%u", query.type);
    }
    report_attempt(gateway, &attempt, r, &err);
    dns_write_reply(out, &query,
                    r >= 0                 ? DNS_OK
                    : r == DENIED_BY_LIMIT ? DNS_REFUSED
                                           : DNS_NO_SUCH_NAME,
                    address);
}

void serve_dns_datagrams(void *argument)
{
    static uint8_t message[DNS_MESSAGE_MAX];
    STREAM(stream);
    int r = stream_open(&stream, GATEWAY_FD_DNS_UDP);
    while (r >= 0) {
        BUFFER(reply);
        union socket_address peer;
        socklen_t peer_size = sizeof(peer);
        ssize_t n = recvfrom(stream.fd, message, sizeof(message), 0, &peer.any, &peer_size);
        r = n < 0 && errno == EAGAIN ? stream_wait(&stream, false) : task_share();
        if (n > 0)
            answer(argument, span_of(message, (size_t)n), &reply);
        if (reply.size > 0)
            sendto(stream.fd, reply.data, reply.size, 0, &peer.any, peer_size);
    }
}

static int answer_on_stream(struct gateway *gateway, struct socket_stream *stream,
                            struct span message)
{
    BUFFER(reply);
    buffer_append(&reply, "\0\0", 2);
    answer(gateway, message, &reply);
    size_t size = reply.size - 2;
    reply.data[0] = (char)(size >> 8);
    reply.data[1] = (char)(size & 0xff);
    return size > 0 ? stream_send(stream, span_of(reply.data, reply.size)) : -EBADMSG;
}

void serve_dns_stream(struct accepted *accepted)
{
    struct socket_stream *stream = &accepted->stream;
    if (accepted->over_limit) {
        struct error ignored;
        report_limit(accepted->gateway, LIMIT_CONNECTIONS, &ignored);
        return;
    }
    stream->patience = STREAM_PATIENCE;
    while (stream_receive(stream) > 0) {
        struct span rest = stream_input(stream), message;
        while (span_take_sized(&rest, 2, &message))
            if (answer_on_stream(accepted->gateway, stream, message) < 0 || task_share() < 0)
                return;
        buffer_consume(&stream->input, stream->input.size - rest.size);
    }
    stream_close(stream);
}
