/* Prints each change that a profile makes to a bundle. Exits 1 if the profile would refuse it. */
#include <stdio.h>

#include "base/text.h"
#include "shim/bundle.h"
#include "shim/verbs/verbs.h"

static void print_changes(struct arena *arena, const struct change *changes, bool asked,
                          const char *heading)
{
    BUFFER(text);
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked == asked)
            buffer_printf(&text, "  %-13s %s\n", change->rule,
                          text_escape(arena, change_describe(arena, change)));
    printf("%s:\n%s", heading, text.size > 0 ? text.data : "  nothing\n");
}

int verb_explain(const struct invocation *call, char **args, struct error *err)
{
    bool as_json = false;
    const struct option_spec options[] = { { "json", .flag = &as_json }, { 0 } };
    struct profile profile;
    int r = options_parse_all(options, args, 1, 1, err);
    if (r >= 0)
        r = profile_load(call->arena, call->profile, &profile, err);
    if (r < 0)
        return r;
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    r = bundle_preview(call, &profile, args[0], &bundle, err);
    bool refused = r == -EPERM;
    if (r < 0 && !refused)
        return r;

    if (!as_json) {
        print_changes(call->arena, bundle.plan.changes, true,
                      refused ? "Refused, because it asks for more than the profile gives"
                              : "Asked for, and not given");
        print_changes(call->arena, bundle.plan.changes, false, "Changed without a notice");
        return refused;
    }
    struct json *report = json_new(call->arena, JSON_OBJECT);
    json_add_uint(report, "version", 1);
    json_add_string(report, "profile", profile.name);
    json_add_bool(report, "refused", refused);
    changes_to_json(bundle.plan.changes, json_add_array(report, "changes"));
    r = json_print(report, err);
    return r < 0 ? r : refused;
}
