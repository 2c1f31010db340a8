#include "profiles/egress.h"

#include "base/text.h"
#include "profiles/pick.h"

static const struct decision metadata = {
    VERDICT_METADATA, "it is a cloud's metadata service, which no profile can allow"
};
static const struct decision unlisted = {
    VERDICT_UNLISTED, "no rule names it (an operator can list it in network.allow)"
};
static const struct decision reserved = { VERDICT_DENIED, "it is a reserved address" };
static const struct decision hosts_own = {
    VERDICT_DENIED,
    "it is the host's own address (an operator can list that address and port in network.allow)"
};
static const struct decision not_public = {
    VERDICT_DENIED, "it is not a public address (an operator can list it in network.private)"
};

static bool covers_port(const struct egress_rule *rule, uint16_t port)
{
    return port == 0 || (port >= rule->ports.first && port <= rule->ports.last);
}

static bool matches_name(const struct host_pattern *host, const char *name, bool completed)
{
    if (host->kind == HOST_SUBDOMAINS) {
        unsigned labels = name_labels_above(name, host->name);
        return completed ? labels == 1 : labels > 0;
    }
    if (host->kind == HOST_ANY_NAME)
        return !completed;
    return host->kind == HOST_NAME && text_is(name, host->name);
}

static bool matches_address(const struct host_pattern *host, struct address address)
{
    return host->kind == HOST_RANGE && range_contains(host->range, address);
}

static bool is_sealed(const struct network_policy *policy)
{
    return policy->pick && policy->pick->sealed;
}

struct decision egress_unpicked(const struct network_policy *policy)
{
    if (is_sealed(policy))
        return (struct decision){ VERDICT_DENIED, "the sandbox is sealed" };
    return (struct decision){ VERDICT_UNPICKED,
                              "the profile has it, but it is not picked (a caller "
                              "can list it in runmoat.allow or --allow)" };
}

bool egress_may_ask(const struct network_policy *policy, struct decision decision)
{
    return decision.verdict <= VERDICT_UNPICKED && !is_sealed(policy);
}

/* Whether a range is narrow enough to mean an address in it, of which check_class said `by_class`:
 * 0.0.0.0/0 does not mean 10.0.0.1, and 172.17.0.0/16 does not mean the host. */
static bool range_means(struct address_range range, struct decision by_class)
{
    if (by_class.reason == hosts_own.reason)
        return range.bits == 128;
    if (by_class.reason == not_public.reason)
        return range_classify(range) == ADDRESS_PRIVATE;
    return by_class.verdict == VERDICT_ALLOWED;
}

/* `rule` allows the name, or with a NULL name the address, which `by_class` is about. */
static struct decision check_pick(const struct network_policy *policy,
                                  const struct egress_rule *rule, const char *name, bool completed,
                                  struct address address, struct decision by_class, uint16_t port)
{
    const struct pick *pick = policy->pick;
    bool picked = !pick || pick->all;
    for (size_t i = 0; !picked && i < pick->destination_count; i++) {
        const struct egress_rule *item = &pick->destinations[i];
        picked = covers_port(item, port) && (name ? matches_name(&item->host, name, completed)
                                                  : matches_address(&item->host, address) &&
                                                        range_means(item->host.range, by_class));
    }
    struct decision decision =
        picked ? (struct decision){ VERDICT_ALLOWED } : egress_unpicked(policy);
    decision.rule = rule;
    return decision;
}

static bool has_name_on_port(const struct egress_rule *rules, size_t count, uint16_t port)
{
    for (size_t i = 0; i < count; i++)
        if (rules[i].host.kind != HOST_RANGE && covers_port(&rules[i], port))
            return true;
    return false;
}

bool egress_allows_a_name(const struct network_policy *policy, uint16_t port)
{
    const struct pick *pick = policy->pick;
    return has_name_on_port(policy->allow, policy->allow_count, port) &&
           (!pick || pick->all ||
            has_name_on_port(pick->destinations, pick->destination_count, port));
}

static struct decision check_name(const struct network_policy *policy, const char *name,
                                  uint16_t port, bool completed)
{
    if (name_is_metadata(name))
        return metadata;
    for (size_t i = 0; i < policy->allow_count; i++) {
        const struct egress_rule *rule = &policy->allow[i];
        if (covers_port(rule, port) && matches_name(&rule->host, name, completed))
            return check_pick(policy, rule, name, completed, (struct address){ 0 },
                              (struct decision){ 0 }, port);
    }
    return is_sealed(policy) ? egress_unpicked(policy) : unlisted;
}

struct decision egress_check_name(const struct network_policy *policy, const char *name,
                                  uint16_t port)
{
    return check_name(policy, name, port, false);
}

struct decision egress_check_completed(const struct network_policy *policy, const char *name,
                                       uint16_t port)
{
    return check_name(policy, name, port, true);
}

/* Whether an address may be reached with no rule of its own. */
static struct decision check_class(const struct network_policy *policy, struct address address,
                                   bool own)
{
    enum address_class class = address_classify(address);
    if (class == ADDRESS_METADATA)
        return metadata;
    if (class == ADDRESS_RESERVED)
        return reserved;
    if (class == ADDRESS_LOOPBACK || own)
        return hosts_own;
    bool listed = class == ADDRESS_PUBLIC;
    for (size_t i = 0; !listed && i < policy->private.count; i++)
        listed = range_contains(policy->private.items[i], address);
    return listed ? (struct decision){ VERDICT_ALLOWED } : not_public;
}

/* A rule for one of the host's addresses must also name one port. */
static bool rule_means(const struct egress_rule *rule, struct decision by_class)
{
    return range_means(rule->host.range, by_class) &&
           (by_class.reason != hosts_own.reason || rule->ports.first == rule->ports.last);
}

struct decision egress_check_address(const struct network_policy *policy, struct address address,
                                     uint16_t port, bool own)
{
    struct decision by_class = check_class(policy, address, own);
    bool covered = false;
    for (size_t i = 0; i < policy->allow_count; i++) {
        const struct egress_rule *rule = &policy->allow[i];
        if (!covers_port(rule, port) || !matches_address(&rule->host, address))
            continue;
        if (rule_means(rule, by_class))
            return check_pick(policy, rule, NULL, false, address, by_class, port);
        covered = true;
    }
    if (is_sealed(policy) && by_class.verdict != VERDICT_METADATA)
        return egress_unpicked(policy);
    if (by_class.verdict == VERDICT_ALLOWED)
        return unlisted;
    if (by_class.reason == not_public.reason && !covered)
        by_class.reason = unlisted.reason;
    return by_class;
}

struct decision egress_check_resolved(const struct network_policy *policy, struct address address,
                                      uint16_t port, bool own)
{
    struct decision by_rule = egress_check_address(policy, address, port, own);
    if (by_rule.verdict == VERDICT_ALLOWED)
        return by_rule;
    struct decision by_class = check_class(policy, address, own);
    return by_class.verdict != VERDICT_ALLOWED && by_rule.rule ? by_rule : by_class;
}

enum protocol egress_protocol(const struct egress_rule *rule, uint16_t port)
{
    if (rule && rule->protocol != PROTOCOL_BY_PORT)
        return rule->protocol;
    return port == 443 ? PROTOCOL_TLS : port == 80 ? PROTOCOL_HTTP : PROTOCOL_TCP;
}

bool egress_names_ipv6(const struct network_policy *policy)
{
    for (size_t i = 0; i < policy->allow_count; i++) {
        const struct host_pattern *host = &policy->allow[i].host;
        if (host->kind == HOST_RANGE && !address_is_ipv4(host->range.base))
            return true;
    }
    return false;
}

bool egress_is_proxied(const struct network_policy *policy, const struct endpoint *endpoint)
{
    for (size_t i = 0; i < policy->proxy.direct_count; i++) {
        const struct host_pattern *host = &policy->proxy.direct[i];
        if (endpoint_has_name(endpoint) ? matches_name(host, endpoint->name.text, false)
                                        : matches_address(host, endpoint->address))
            return false;
    }
    return policy->proxy.address;
}
