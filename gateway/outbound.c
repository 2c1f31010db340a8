/* Nothing is resolved or dialled until the destination, and then the first bytes, have passed. */
#include "gateway/outbound.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/monitor.h"
#include "gateway/own_address.h"
#include "gateway/peer.h"
#include "gateway/permit.h"
#include "gateway/relay.h"
#include "gateway/report.h"
#include "gateway/services.h"
#include "gateway/tls_hello.h"
#include "profiles/pick.h"

#define FIRST_BYTES_PATIENCE (60 * USEC_PER_SEC)

/* Leaves its `rule` NULL if it is a peer, or a person allowed it. */
static int check_destination(struct outbound *outbound)
{
    struct gateway *gateway = outbound->gateway;
    struct target *target = &outbound->target;
    struct endpoint to = target->endpoint;
    const struct broker *broker = broker_find(&gateway->profile.brokers, to.name.text);
    if (broker && to.port == BROKER_PORT)
        return decision_to_error(egress_unpicked(gateway->policy), &outbound->err);
    target->is_peer = !endpoint_has_name(&to) && peer_has_address(gateway, to.address);
    if (target->is_peer)
        return 0;
    struct decision decision = endpoint_has_name(&to)
                                   ? search_check(gateway->policy, &gateway->resolv_conf,
                                                  to.name.text, to.port, &target->candidates)
                                   : egress_check_address(gateway->policy, to.address, to.port,
                                                          address_is_own(to.address));
    if (!gateway->asking || !egress_may_ask(gateway->policy, decision) || broker) {
        outbound->rule = decision.rule;
        return decision_to_error(decision, &outbound->err);
    }
    outbound->unpicked_rule = decision.rule;
    target_of_upstream(gateway, &to, target);
    return monitor_ask(gateway, &to, &outbound->err);
}

int outbound_check_server(struct outbound *outbound, const char *what, const char *claimed)
{
    const struct target *target = &outbound->target;
    if (name_is_metadata(claimed))
        return fail(&outbound->err, DENIED_METADATA, "%s is %s, a cloud's metadata service", what,
                    claimed);
    if (!endpoint_has_name(&target->endpoint) || text_is(claimed, target->endpoint.name.text) ||
        text_is(claimed, target->candidates.names[target->candidates.named].text))
        return 0;
    return fail(&outbound->err, DENIED, "%s is %s rather than that name", what,
                claimed[0] ? claimed : "missing or an address");
}

int outbound_dial(struct outbound *outbound)
{
    int r = dial(outbound->gateway, &outbound->target, &outbound->outside, &outbound->err);
    outbound->outside.patience = FIRST_BYTES_PATIENCE;
    outbound->outside.traffic = &outbound->traffic;
    return r;
}

static int check_hello(struct outbound *outbound)
{
    struct name server;
    int r;
    while ((r = tls_hello_parse(stream_input(outbound->inside), &server)) == -EAGAIN) {
        ssize_t n = stream_receive(outbound->inside);
        if (n <= 0)
            return fail(&outbound->err, -ENODATA, "the sandbox sent no whole TLS hello");
    }
    if (r < 0)
        return fail(&outbound->err, DENIED,
                    "it is not TLS (an operator can give the rule another protocol)");
    return outbound_check_server(outbound, "the TLS server name", server.text);
}

static int carry(struct outbound *outbound, enum protocol protocol)
{
    outbound->inside->patience = FIRST_BYTES_PATIENCE;
    if (protocol == PROTOCOL_HTTP)
        return outbound_relay_http(outbound);
    int r = protocol == PROTOCOL_TLS ? check_hello(outbound) : 0;
    if (r >= 0)
        r = outbound_dial(outbound);
    if (r < 0)
        return r;
    r = relay_run(outbound->inside, &outbound->outside, relay_splice, NULL);
    return r == DENIED_BY_LIMIT ? report_limit(outbound->gateway, LIMIT_SENT, &outbound->err) : 0;
}

static bool is_allowed(struct gateway *gateway, const void *context)
{
    const struct outbound *outbound = context;
    if (outbound->target.is_peer)
        return pick_has_peers(gateway->policy->pick);
    if (!target_addresses_pass(gateway->policy, &outbound->target))
        return false;
    return outbound->rule ? target_is_still_allowed(gateway->policy, &outbound->target)
                          : !gateway->policy->pick->sealed;
}

static int admit_and_carry(struct outbound *outbound, struct accepted *accepted,
                           struct json *fields)
{
    struct gateway *gateway = outbound->gateway;
    if (accepted->over_limit)
        return report_limit(gateway, LIMIT_CONNECTIONS, &outbound->err);
    int r = check_destination(outbound);
    const struct egress_rule *rule = outbound->rule;
    json_add_string(fields, "rule", rule ? rule->text : NULL);
    if (r < 0)
        return r;
    bool is_peer = outbound->target.is_peer;
    enum protocol protocol =
        is_peer ? PROTOCOL_TCP
                : egress_protocol(rule ?: outbound->unpicked_rule, outbound->target.endpoint.port);
    json_add_string(fields, "protocol", protocol_names[protocol]);
    json_add_string(fields, "rule", rule ? NULL : is_peer ? "peers" : "ask");
    /* Even an empty connection says something, so none is made once the budget is spent. */
    if (gateway->send_budget == 0)
        return report_limit(gateway, LIMIT_SENT, &outbound->err);

    /* The pick may have changed while the check waited for the monitor or a person. */
    struct permit permit = { accepted, is_allowed, outbound };
    if (!permit_begin(&permit))
        return decision_to_error(egress_unpicked(gateway->policy), &outbound->err);
    r = carry(outbound, protocol);
    stream_reset(&outbound->outside);
    permit_end(&permit);
    return r;
}

struct brokered {
    const struct broker *broker;
    const struct target *target; /* of the call that is under way, or NULL */
};

static bool is_picked(struct gateway *gateway, const void *context)
{
    const struct brokered *brokered = context;
    return pick_has_broker(gateway->policy->pick, brokered->broker) &&
           (!brokered->target || target_addresses_pass(gateway->policy, brokered->target));
}

void serve_outbound(struct accepted *accepted)
{
    struct gateway *gateway = accepted->gateway;
    const struct endpoint *to = &accepted->destination;
    const struct broker *broker = broker_find(&gateway->profile.brokers, to->name.text);
    struct brokered brokered = { broker };
    struct permit permit = { accepted, is_picked, &brokered };
    gateway->totals.connections++;
    if (broker && to->port == BROKER_PORT && !accepted->over_limit && permit_begin(&permit)) {
        gateway->broker_service->serve(gateway, broker, &accepted->stream, &brokered.target);
        permit_end(&permit);
        return;
    }

    ARENA(arena);
    uint64_t began = clock_boot_usec();
    struct outbound outbound = { gateway, &accepted->stream, .target = { *to },
                                 .traffic = { .budget = &gateway->send_budget } };
    struct endpoint_text destination = endpoint_format(to, 0);
    struct attempt attempt = { "connection", json_new(&arena, JSON_OBJECT), destination.text };
    json_add_string(attempt.fields, "direction", "outbound");
    json_add_string(attempt.fields, "destination", destination.text);
    int r = admit_and_carry(&outbound, accepted, attempt.fields);

    if (!json_get(attempt.fields, "protocol"))
        json_add_string(attempt.fields, "protocol", "tcp");
    if (outbound.target.resolved.text[0])
        json_add_string(attempt.fields, "address", outbound.target.resolved.text);
    report_add_traffic(gateway, attempt.fields, &outbound.traffic, began);
    report_attempt(gateway, &attempt, r, &outbound.err);
}
