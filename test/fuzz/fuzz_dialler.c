/* Under a profile that allows all that is public, no order leads to anything else. */
#include "base/text.h"
#include "gateway/fence/reach.h"
#include "test/fuzz/fuzz.h"

#define PROFILE                                                                               \
    "{\"network\": {\"allow\": [\"*:*\", \"0.0.0.0/0:*\"], \"proxy\": {\"direct\": [\"*\"], " \
    "\"address\": \"proxy.example:3128\", \"resolves_names\": true}}}"
#define RESOLVER "127.0.0.11"

static bool is_own(struct address address)
{
    return address.bytes[15] == 1;
}

static bool is_public(const struct endpoint *to)
{
    if (endpoint_has_name(to))
        return !endpoint_is_metadata(to);
    return address_classify(to->address) == ADDRESS_PUBLIC && !is_own(to->address);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct error err;
    struct json *json;
    struct profile profile;
    struct reach reach = { &profile, is_own };
    struct dial_order order;
    REQUIRE(json_parse(&arena, span_of_text(PROFILE), &json, &err) >= 0);
    REQUIRE(profile_restore(&arena, "fuzz", json, &profile, &err) >= 0);
    reach_set_resolvers(&reach, span_of_text("nameserver " RESOLVER));
    if (json_parse(&arena, span_of(data, size), &json, &err) < 0 || !order_parse(json, &order) ||
        !reach_permits(&reach, &order))
        return 0;

    if (order.kind == ORDER_TUNNEL)
        REQUIRE(is_public(&order.to) && order.to.port == 3128 && is_public(&order.peer));
    else if (!text_is(endpoint_format(&order.to, 0).text, RESOLVER ":53"))
        REQUIRE(order.kind == ORDER_TCP && is_public(&order.to));
    return 0;
}
