#include "profiles/pick.h"

#include <string.h>

#include "base/text.h"
#include "profiles/egress.h"

#define SEPARATORS ", \t\r\n"

static bool take_item(struct span *list, struct span *ret)
{
    while (list->size > 0) {
        *ret = span_take_before(list, SEPARATORS);
        if (ret->size > 0 || !span_skip(list, 1))
            return ret->size > 0;
    }
    return false;
}

static bool host_within(const struct host_pattern *host, const struct host_pattern *outer)
{
    if (host->kind == HOST_RANGE || outer->kind == HOST_RANGE)
        return host->kind == outer->kind && host->range.bits >= outer->range.bits &&
               range_contains(outer->range, host->range.base);
    if (host->kind == HOST_ANY_NAME || outer->kind == HOST_ANY_NAME)
        return outer->kind == HOST_ANY_NAME;
    return (host->kind == outer->kind && text_is(host->name, outer->name)) ||
           (outer->kind == HOST_SUBDOMAINS && name_labels_above(host->name, outer->name) > 0);
}

/* Its ports may be spread over several rules. */
static bool is_covered(const struct network_policy *policy, const struct egress_rule *item)
{
    for (unsigned port = item->ports.first, next = port; port <= item->ports.last; port = next) {
        for (size_t i = 0; i < policy->allow_count; i++) {
            const struct egress_rule *rule = &policy->allow[i];
            if (rule->ports.first <= port && rule->ports.last >= next &&
                host_within(&item->host, &rule->host))
                next = rule->ports.last + 1U;
        }
        if (next == port)
            return false;
    }
    return true;
}

/* A wide rule does not mean all that it covers: 0.0.0.0/0 does not mean 10.0.0.1. */
static bool is_offered(const struct network_policy *policy, const struct egress_rule *item)
{
    struct network_policy whole = *policy;
    whole.pick = NULL;
    if (!is_covered(policy, item))
        return false;
    if (item->host.kind != HOST_RANGE)
        return !item->host.name || !name_is_metadata(item->host.name);
    return range_classify(item->host.range) == ADDRESS_PUBLIC ||
           egress_check_address(&whole, item->host.range.base, item->ports.first, false).verdict ==
               VERDICT_ALLOWED;
}

/* Returns whether the profile has it. `destinations` is the pick's own. */
static int add_item(struct arena *arena, const struct profile *profile, struct span text,
                    struct pick *pick, struct egress_rule *destinations, struct error *err)
{
    struct egress_rule item = { .ports = { BROKER_PORT, BROKER_PORT } };
    struct span host = text, ports = { 0 };
    if (span_is(text, PICK_ALL) || span_is(text, PICK_NONE))
        return fail(err, -EINVAL, "\"%.*s\" must stand alone", (int)text.size, text.data);
    if (span_is(text, PICK_PEERS))
        return pick->peers = profile->network.peers;
    bool bare = !memchr(text.data, ':', text.size);
    if ((!bare && (!host_port_split(text, &host, &ports) || !ports_parse(ports, &item.ports))) ||
        !host_pattern_parse(arena, host, &item.host) || (bare && item.host.kind != HOST_NAME))
        return fail(err, -EINVAL,
                    "\"%.*s\" is neither HOST:PORT, such as example.com:443, nor a broker's name",
                    (int)SMALLER(text.size, 300), text.data);

    const struct broker *broker =
        item.host.kind == HOST_NAME ? broker_find(&profile->brokers, item.host.name) : NULL;
    if (broker && item.ports.first == BROKER_PORT && item.ports.last == BROKER_PORT) {
        pick->brokers[pick->broker_count++] = broker;
        return true;
    }
    if (bare || !is_offered(&profile->network, &item))
        return false;
    destinations[pick->destination_count++] = item;
    return true;
}

int pick_parse(struct arena *arena, const struct profile *profile, const char *list,
               struct pick *ret, struct json *outside, struct error *err)
{
    const struct span text = span_of_text(list ?: profile->network.opt_in ? PICK_NONE : PICK_ALL);
    struct span item, last = { 0 };
    size_t count = 0;
    for (struct span rest = text; take_item(&rest, &item); count++)
        last = item;
    if (text.size > PICK_SIZE_MAX || count > PICK_ITEMS_MAX)
        return fail(err, -E2BIG, "a list has at most %d items and %d bytes", PICK_ITEMS_MAX,
                    PICK_SIZE_MAX);
    if (count == 1 && (span_is(last, PICK_ALL) || span_is(last, PICK_NONE))) {
        bool all = span_is(last, PICK_ALL);
        *ret = (struct pick){ all ? PICK_ALL : PICK_NONE, all };
        return 0;
    }

    BUFFER(kept);
    struct egress_rule *destinations = arena_array(arena, count + 1, sizeof(*destinations));
    struct pick pick = { .destinations = destinations,
                         .brokers = arena_array(arena, count + 1, sizeof(struct broker *)) };
    for (struct span rest = text; take_item(&rest, &item);) {
        int r = add_item(arena, profile, item, &pick, destinations, err);
        if (r < 0)
            return r;
        if (r > 0)
            buffer_printf(&kept, "%s%.*s", kept.size > 0 ? "," : "", (int)item.size, item.data);
        else if (outside)
            json_add_printf(outside, NULL, "%.*s", (int)item.size, item.data);
    }
    pick.text = kept.size > 0 ? arena_strdup(arena, kept.data) : PICK_NONE;
    *ret = pick;
    return 0;
}

void pick_list_items(const struct profile *profile, const char *list, struct json *array)
{
    if (!text_is(list, PICK_ALL)) {
        for (struct span rest = span_of_text(list), item; take_item(&rest, &item);)
            if (!span_is(item, PICK_NONE))
                json_add_printf(array, NULL, "%.*s", (int)item.size, item.data);
        return;
    }
    for (size_t i = 0; i < profile->network.allow_count; i++)
        json_add_string(array, NULL, profile->network.allow[i].text);
    for (size_t i = 0; i < profile->brokers.count; i++)
        json_add_string(array, NULL, profile->brokers.items[i].name);
    json_add_string(array, NULL, profile->network.peers ? PICK_PEERS : NULL);
}

bool pick_has_broker(const struct pick *pick, const struct broker *broker)
{
    for (size_t i = 0; pick && i < pick->broker_count; i++)
        if (pick->brokers[i] == broker)
            return true;
    return !pick || pick->all;
}

bool pick_has_peers(const struct pick *pick)
{
    return !pick || pick->all || pick->peers;
}
