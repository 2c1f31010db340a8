/* What the profile says of a destination. Sends no packet and resolves nothing. */
#include <stdio.h>

#include "profiles/egress.h"
#include "profiles/profile.h"
#include "shim/verbs/verbs.h"

static int print_verdict(const struct profile *profile, const struct endpoint *to)
{
    struct endpoint_text shown = endpoint_format(to, 0);
    if (to->port == BROKER_PORT && broker_find(&profile->brokers, to->name.text)) {
        printf("allowed %s: it is a broker\n", shown.text);
        return 0;
    }
    struct decision decision =
        endpoint_has_name(to)
            ? egress_check_name(&profile->network, to->name.text, to->port)
            : egress_check_address(&profile->network, to->address, to->port, false);
    if (decision.verdict != VERDICT_ALLOWED) {
        printf("denied %s: %s\n", shown.text, decision.reason);
        return 1;
    }
    printf("allowed %s: by the rule \"%s\", as %s\n", shown.text, decision.rule->text,
           protocol_names[egress_protocol(decision.rule, to->port)]);
    return 0;
}

int verb_check_egress(const struct invocation *call, char **args, struct error *err)
{
    struct endpoint to;
    struct profile profile;
    int r = options_parse_all(NULL, args, 1, 1, err);
    if (r < 0)
        return r;
    if (!endpoint_parse(span_of_text(args[0]), 0, &to))
        return fail(err, USAGE_ERROR, "\"%.300s\" is not a host and a port", args[0]);
    r = profile_load(call->arena, call->profile, &profile, err);
    return r < 0 ? r : print_verdict(&profile, &to);
}
