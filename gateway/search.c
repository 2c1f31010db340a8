#include "gateway/search.h"

#include <stdio.h>
#include <string.h>

static void add(struct candidates *list, const char *typed, const char *domain)
{
    char joined[2 * sizeof(struct name)];
    snprintf(joined, sizeof(joined), "%.253s.%.253s", typed, domain);
    if (!domain[0])
        list->named = list->count;
    list->count += name_parse(span_of_text(joined), &list->names[list->count]);
}

static void complete(const struct resolv_conf *conf, const char *typed, struct candidates *ret)
{
    unsigned dots = 0;
    for (const char *dot = typed; (dot = strchr(dot, '.')); dot++)
        dots++;
    ret->count = 0;
    if (dots >= conf->ndots)
        add(ret, typed, "");
    for (size_t i = 0; i < conf->search_count; i++)
        add(ret, typed, conf->search[i].text);
    if (dots < conf->ndots)
        add(ret, typed, "");
}

/* Keeps each completion that a rule allows. If the typed name is allowed, the others are kept too,
 * as under runc, but marked as derived. The caller chooses the search domains, so that is not done
 * for a name that "*.NAME" matched, nor where the profile has its own resolvers. */
static struct decision select_names(const struct network_policy *policy,
                                    const struct candidates *all, struct decision typed,
                                    uint16_t port, struct candidates *ret)
{
    bool allowed = typed.verdict == VERDICT_ALLOWED;
    bool freely = allowed && policy->resolver_count == 0 &&
                  (!typed.rule || typed.rule->host.kind != HOST_SUBDOMAINS);
    struct decision best = typed;
    ret->count = ret->named = 0;
    for (size_t i = 0; i < all->count; i++) {
        struct decision one =
            i == all->named ? typed : egress_check_completed(policy, all->names[i].text, port);
        if (allowed ? i == all->named : one.verdict > best.verdict) {
            best = one;
            ret->named = ret->count;
        }
        ret->derived[ret->count] = one.verdict != VERDICT_ALLOWED;
        if (one.verdict == VERDICT_ALLOWED || (freely && one.verdict != VERDICT_METADATA))
            ret->names[ret->count++] = all->names[i];
    }
    return best;
}

struct decision search_check(const struct network_policy *policy, const struct resolv_conf *conf,
                             const char *typed, uint16_t port, struct candidates *ret)
{
    struct candidates all = { 0 };
    struct decision decision = egress_check_name(policy, typed, port);
    if (decision.verdict != VERDICT_METADATA)
        complete(conf, typed, &all);
    return select_names(policy, &all, decision, port, ret);
}

void search_list(const struct network_policy *policy, const struct resolv_conf *conf,
                 const char *typed, struct candidates *ret)
{
    struct candidates all = { 0 };
    complete(conf, typed, &all);
    select_names(policy, &all, (struct decision){ VERDICT_ALLOWED }, 0, ret);
}
