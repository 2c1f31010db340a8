#include "gateway/dial.h"

#include "base/units.h"
#include "gateway/monitor.h"
#include "gateway/own_address.h"
#include "gateway/report.h"
#include "gateway/resolver.h"

#define PATIENCE_WITH_OTHERS_LEFT (3 * USEC_PER_SEC)
#define PATIENCE_FOR_THE_LAST (20 * USEC_PER_SEC)

void target_of_upstream(const struct gateway *gateway, const struct endpoint *endpoint,
                        struct target *ret)
{
    *ret = (struct target){ .endpoint = *endpoint };
    if (endpoint_has_name(endpoint))
        search_list(gateway->policy, &gateway->resolv_conf, endpoint->name.text, &ret->candidates);
}

static int check_resolved(const struct network_policy *policy, struct address address,
                          uint16_t port, bool from_caller, struct error *err)
{
    struct decision decision =
        egress_check_resolved(policy, address, port, address_is_own(address));
    /* Or --add-host or --dns-search could point an allowed name at any server. */
    if (decision.verdict == VERDICT_ALLOWED && from_caller && !decision.rule &&
        address_classify(address) == ADDRESS_PUBLIC)
        return fail(err, DENIED,
                    "the caller's hosts file or search domain leads to a public address (an "
                    "operator can list that address, or the full name, in network.allow)");
    return decision_to_error(decision, err);
}

/* `resolved` is empty if no name was resolved. */
static bool still_passes(const struct network_policy *policy, const char *resolved, uint16_t port,
                         bool from_caller)
{
    struct address address;
    struct error ignored;
    return !address_parse(span_of_text(resolved), &address) ||
           check_resolved(policy, address, port, from_caller, &ignored) >= 0;
}

bool target_addresses_pass(const struct network_policy *policy, const struct target *target)
{
    const struct endpoint *proxy = policy->proxy.address;
    return still_passes(policy, target->resolved.text, target->endpoint.port,
                        target->from_caller) &&
           (!proxy || still_passes(policy, target->proxy_resolved.text, proxy->port,
                                   target->proxy_from_caller));
}

bool target_is_still_allowed(const struct network_policy *policy, const struct target *target)
{
    const struct endpoint *to = &target->endpoint;
    const struct candidates *names = &target->candidates;
    if (!endpoint_has_name(to))
        return egress_check_address(policy, to->address, to->port, address_is_own(to->address))
                   .verdict == VERDICT_ALLOWED;
    /* Any of these may be the one that was dialled. */
    for (size_t i = 0; i < names->count; i++)
        if (!names->derived[i] &&
            egress_check_name(policy, names->names[i].text, to->port).verdict != VERDICT_ALLOWED)
            return false;
    return true;
}

/* Keeps the addresses that may be dialled. One metadata address condemns them all. */
static int resolve(struct gateway *gateway, struct target *target, struct answer *ret,
                   struct error *err)
{
    struct answer all;
    int r = resolver_resolve(gateway, &target->candidates, &all, err);
    if (r < 0)
        return r;
    *ret = (struct answer){ 0 };
    target->from_caller = all.from_caller;
    for (size_t i = 0; i < all.count && r != DENIED_METADATA; i++) {
        target->resolved = address_format(all.addresses[i]);
        r = check_resolved(gateway->policy, all.addresses[i], target->endpoint.port,
                           all.from_caller, err);
        if (r >= 0)
            ret->addresses[ret->count++] = all.addresses[i];
    }
    return ret->count > 0 && r != DENIED_METADATA ? 0 : r;
}

static bool is_proxied(const struct gateway *gateway, const struct target *target)
{
    return !target->tunnel && !target->is_peer &&
           egress_is_proxied(gateway->policy, &target->endpoint);
}

static int proxy_connect(struct gateway *gateway, struct target *target,
                         const struct endpoint *peer, struct socket_stream *ret, struct error *err)
{
    BUFFER(credentials);
    const struct proxy_policy *policy = &gateway->policy->proxy;
    int r = policy->credentials_file ? monitor_fetch_secret(gateway, NULL, &credentials, err) : 0;
    /* With no search domain, since the caller chooses those. */
    struct target proxy = { *policy->address,
                            { .names = { policy->address->name }, .count = 1 },
                            &(struct tunnel_order){ peer, credentials.data } };
    if (r >= 0)
        r = dial(gateway, &proxy, ret, err);
    /* The pick may have changed while the proxy took its time. */
    if (r >= 0 && !target_addresses_pass(gateway->policy, &proxy)) {
        stream_reset(ret);
        r = decision_to_error(egress_unpicked(gateway->policy), err);
    }
    if (r < 0)
        return fail_within(err, r, "the proxy");
    target->proxy_resolved = proxy.resolved;
    target->proxy_from_caller = proxy.from_caller;
    return 0;
}

static int dial_address(struct gateway *gateway, struct target *target, struct address address,
                        bool last, struct socket_stream *ret, struct error *err)
{
    struct endpoint peer = { .address = address, .port = target->endpoint.port };
    if (endpoint_has_name(&target->endpoint))
        target->resolved = address_format(address);
    /* To the proxy, loopback would mean its own. */
    if (is_proxied(gateway, target) && egress_is_proxied(gateway->policy, &peer) &&
        address_classify(address) != ADDRESS_LOOPBACK)
        return proxy_connect(gateway, target, &peer, ret, err);
    uint64_t patience = last ? PATIENCE_FOR_THE_LAST : PATIENCE_WITH_OTHERS_LEFT;
    if (target->tunnel)
        return sockets_tunnel(&peer, target->tunnel, patience, ret, err);
    int r = sockets_connect(&peer, patience, ret);
    return r < 0 ? fail_code(err, r, "cannot connect") : 0;
}

int dial(struct gateway *gateway, struct target *target, struct socket_stream *ret,
         struct error *err)
{
    if (!endpoint_has_name(&target->endpoint))
        return dial_address(gateway, target, target->endpoint.address, true, ret, err);
    if (gateway->policy->proxy.resolves_names && is_proxied(gateway, target)) {
        struct endpoint named = { target->candidates.names[target->candidates.named],
                                  .port = target->endpoint.port };
        return proxy_connect(gateway, target, &named, ret, err);
    }

    struct answer answer;
    int r = resolve(gateway, target, &answer, err);
    if (r < 0)
        return r;
    for (size_t i = 0; i < answer.count; i++) {
        r = dial_address(gateway, target, answer.addresses[i], i + 1 == answer.count, ret, err);
        if (r >= 0 || r == -ECANCELED)
            break;
    }
    return r;
}
