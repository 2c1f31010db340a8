/* No list allows what its profile does not, and a pick's text gives the same pick again. */
#include "base/text.h"
#include "profiles/egress.h"
#include "profiles/pick.h"
#include "test/fuzz/fuzz.h"

#define PROFILE                                                                     \
    "{\"network\": {\"allow\": [\"*.a.test:80-90\", \"*:22\", \"0.0.0.0/0:53\", "   \
    "\"10.1.0.0/16:*\"], \"peers\": true}, \"brokers\": [{\"name\": \"b.broker\", " \
    "\"upstream\": \"https://b.test\", \"allow\": [\"GET /\"]}]}"

static bool allows(const struct network_policy *policy, const struct egress_rule *item, bool own)
{
    uint16_t port = item->ports.last;
    struct decision decision = item->host.kind == HOST_RANGE
                                   ? egress_check_address(policy, item->host.range.base, port, own)
                                   : egress_check_name(policy, item->host.name ?: "any.test", port);
    return decision.verdict == VERDICT_ALLOWED;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct error err;
    struct json *json;
    struct profile profile;
    struct pick pick, again;
    REQUIRE(json_parse(&arena, span_of_text(PROFILE), &json, &err) >= 0);
    REQUIRE(profile_restore(&arena, "fuzz", json, &profile, &err) >= 0);
    if (pick_parse(&arena, &profile, arena_copy(&arena, data, size), &pick, NULL, &err) < 0)
        return 0;
    struct json *outside = json_new(&arena, JSON_ARRAY);
    REQUIRE(pick_parse(&arena, &profile, pick.text, &again, outside, &err) >= 0);
    REQUIRE(outside->count == 0 && text_is(again.text, pick.text));

    struct network_policy picked = profile.network;
    picked.pick = &pick;
    for (size_t i = 0; i < 2 * pick.destination_count; i++) {
        const struct egress_rule *item = &pick.destinations[i / 2];
        REQUIRE(!allows(&picked, item, i % 2) || allows(&profile.network, item, i % 2));
    }
    return 0;
}
