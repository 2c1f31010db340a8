/* A connection from the engine's network to a listed port. It is relayed rather than forwarded, so
 * that its replies count against the same limit, and so that it ends with the gateway. */
#include "base/clock.h"
#include "base/units.h"
#include "gateway/relay.h"
#include "gateway/report.h"
#include "gateway/services.h"
#include "gateway/sockets.h"
#include "hooks/network/layout.h"

#define CONNECT_PATIENCE (20 * USEC_PER_SEC)

/* The firewall has checked the port and the source. */
static int pass_in(struct accepted *accepted, struct error *err)
{
    STREAM(inside);
    struct endpoint sandbox = { .port = accepted->destination.port };
    if (accepted->over_limit)
        return report_limit(accepted->gateway, LIMIT_CONNECTIONS, err);
    int r = address_parse(span_of_text(SANDBOX_ADDRESS), &sandbox.address)
                ? sockets_connect(&sandbox, CONNECT_PATIENCE, &inside)
                : -EINVAL;
    if (r < 0)
        return fail_code(err, r, "cannot connect to the sandbox");
    r = relay_run(&inside, &accepted->stream, relay_splice, NULL);
    return r == DENIED_BY_LIMIT ? report_limit(accepted->gateway, LIMIT_SENT, err) : 0;
}

void serve_inbound(struct accepted *accepted)
{
    ARENA(arena);
    struct error err;
    struct gateway *gateway = accepted->gateway;
    struct traffic traffic = { .budget = &gateway->send_budget };
    uint64_t began = clock_boot_usec();
    gateway->totals.connections++;
    accepted->stream.traffic = &traffic;
    int r = pass_in(accepted, &err);
    accepted->stream.traffic = NULL;

    struct attempt attempt = { "connection", json_new(&arena, JSON_OBJECT) };
    json_add_string(attempt.fields, "direction", "inbound");
    json_add_string(attempt.fields, "source", endpoint_format(&accepted->source, 0).text);
    json_add_string(attempt.fields, "destination", endpoint_format(&accepted->destination, 0).text);
    json_add_string(attempt.fields, "protocol", "tcp");
    json_add_string(attempt.fields, "rule", "inbound");
    report_add_traffic(gateway, attempt.fields, &traffic, began);
    report_attempt(gateway, &attempt, r, &err);
}
