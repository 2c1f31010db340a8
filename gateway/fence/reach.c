#include "gateway/fence/reach.h"

#include <string.h>

#include "base/text.h"
#include "hooks/network/layout.h"
#include "hooks/network/peers.h"
#include "profiles/egress.h"
#include "profiles/pick.h"

static bool get_endpoint(const struct json *message, const char *key, struct endpoint *ret)
{
    return endpoint_parse(span_of_text(json_get_string(message, key) ?: ""), 0, ret);
}

bool order_parse(const struct json *message, struct dial_order *ret)
{
    const char *type = json_get_string(message, "type");
    *ret = (struct dial_order){ .credentials = json_get_string(message, "credentials"),
                                .patience = json_get_uint(message, "patience", 0) };
    if (!get_endpoint(message, "to", &ret->to) || endpoint_has_name(&ret->to))
        return false;
    if (text_is(type, "tunnel")) {
        ret->kind = ORDER_TUNNEL;
        return get_endpoint(message, "peer", &ret->peer);
    }
    ret->kind = text_is(type, "udp") ? ORDER_UDP : ORDER_TCP;
    return ret->kind == ORDER_UDP || text_is(type, "tcp");
}

void reach_set_resolvers(struct reach *reach, struct span resolv_conf)
{
    const struct network_policy *policy = &reach->profile->network;
    struct resolv_conf conf;
    resolv_conf_parse(resolv_conf, &conf);
    reach->resolver_count = policy->resolver_count ?: conf.server_count;
    memcpy(reach->resolvers, policy->resolver_count ? policy->resolvers : conf.servers,
           reach->resolver_count * sizeof(*reach->resolvers));
}

void reach_add_answer(struct reach *reach, const char *destination)
{
    if (reach->answer_count < QUESTIONS_MAX)
        reach->answer_count +=
            endpoint_parse(span_of_text(destination), 0, &reach->answers[reach->answer_count]);
}

/* Whether `matches` holds for the upstream of a broker that is picked. */
static bool any_upstream(const struct profile *profile,
                         bool (*matches)(const struct endpoint *one, const struct endpoint *to),
                         const struct endpoint *to)
{
    for (size_t i = 0; i < profile->brokers.count; i++) {
        const struct broker *broker = &profile->brokers.items[i];
        if (!pick_has_broker(profile->network.pick, broker))
            continue;
        if (matches(&broker->upstream.origin, to))
            return true;
        for (size_t j = 0; j < broker->file_origin_count; j++)
            if (matches(&broker->file_origins[j].origin, to))
                return true;
    }
    return false;
}

static bool any_answer(const struct reach *reach,
                       bool (*matches)(const struct endpoint *one, const struct endpoint *to),
                       const struct endpoint *to)
{
    for (size_t i = 0; i < reach->answer_count; i++)
        if (matches(&reach->answers[i], to))
            return true;
    return false;
}

/* Here and below, a port of 0 is any. */
static bool is_name_on_port(const struct endpoint *one, const struct endpoint *to)
{
    return endpoint_has_name(one) && (to->port == 0 || one->port == to->port);
}

static bool covers(struct port_range ports, uint16_t port)
{
    return port == 0 || (port >= ports.first && port <= ports.last);
}

static bool allows_a_name(const struct reach *reach, uint16_t port)
{
    const struct endpoint to = { .port = port };
    return egress_allows_a_name(&reach->profile->network, port) ||
           any_upstream(reach->profile, is_name_on_port, &to) ||
           any_answer(reach, is_name_on_port, &to);
}

static bool is_resolver(const struct reach *reach, const struct endpoint *to)
{
    const struct endpoint *proxy = reach->profile->network.proxy.address;
    const struct pick *pick = reach->profile->network.pick;
    bool needs_proxy = !pick || !text_is(pick->text, PICK_NONE) || reach->answer_count > 0;
    for (size_t i = 0; to->port == PORT_DNS && i < reach->resolver_count; i++)
        if (memcmp(&reach->resolvers[i], &to->address, sizeof(to->address)) == 0)
            return allows_a_name(reach, 0) || (needs_proxy && proxy && endpoint_has_name(proxy));
    return false;
}

static bool is_inbound_port(const struct reach *reach, const struct endpoint *to)
{
    const struct network_policy *policy = &reach->profile->network;
    for (size_t i = 0; !reach->from_host && i < policy->inbound_count; i++)
        if (covers(policy->inbound[i].ports, to->port))
            return text_is(address_format(to->address).text, SANDBOX_ADDRESS);
    return false;
}

static bool is_peer(const struct reach *reach, const struct endpoint *to)
{
    return pick_has_peers(reach->profile->network.pick) &&
           peers_include(reach->peers, to->address) && !reach->is_own(to->address);
}

static bool may_be_resolved(const struct reach *reach, const struct endpoint *to)
{
    return egress_check_resolved(&reach->profile->network, to->address, to->port,
                                 reach->is_own(to->address))
               .verdict == VERDICT_ALLOWED;
}

static bool is_destination(const struct reach *reach, const struct endpoint *to)
{
    const struct network_policy *policy = &reach->profile->network;
    if (endpoint_is_metadata(to))
        return false;
    if (any_upstream(reach->profile, endpoint_is, to))
        return true;
    if (endpoint_has_name(to))
        return any_answer(reach, endpoint_is, to) ||
               egress_check_name(policy, to->name.text, to->port).verdict == VERDICT_ALLOWED;
    if (allows_a_name(reach, to->port) || any_answer(reach, endpoint_is, to))
        return may_be_resolved(reach, to);
    return egress_check_address(policy, to->address, to->port, reach->is_own(to->address))
               .verdict == VERDICT_ALLOWED;
}

static bool is_proxy(const struct reach *reach, const struct endpoint *to)
{
    const struct endpoint *proxy = reach->profile->network.proxy.address;
    return proxy &&
           (is_name_on_port(proxy, to) ? may_be_resolved(reach, to) : endpoint_is(proxy, to));
}

static bool may_skip_proxy(const struct network_policy *policy, const struct endpoint *to)
{
    for (size_t i = 0; i < policy->proxy.direct_count; i++)
        if (policy->proxy.direct[i].kind != HOST_RANGE)
            return true;
    return !egress_is_proxied(policy, to) || address_classify(to->address) == ADDRESS_LOOPBACK;
}

bool reach_permits(const struct reach *reach, const struct dial_order *order)
{
    const struct network_policy *policy = &reach->profile->network;
    const struct endpoint *to = &order->to, *peer = &order->peer;
    if (policy->pick && policy->pick->sealed)
        return order->kind == ORDER_TCP && is_inbound_port(reach, to);
    if (order->kind == ORDER_TUNNEL)
        /* To the proxy, loopback would mean its own. */
        return (endpoint_has_name(peer) ? policy->proxy.resolves_names
                                        : address_classify(peer->address) != ADDRESS_LOOPBACK) &&
               is_proxy(reach, to) && is_destination(reach, peer);
    if (is_resolver(reach, to))
        return true;
    return order->kind == ORDER_TCP && (is_inbound_port(reach, to) || is_peer(reach, to) ||
                                        (may_skip_proxy(policy, to) && is_destination(reach, to)));
}
