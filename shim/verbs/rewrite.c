/* Prints the config.json that runsc would get. */
#include "shim/bundle.h"
#include "shim/runsc/spec.h"
#include "shim/verbs/verbs.h"

int verb_rewrite(const struct invocation *call, char **args, struct error *err)
{
    struct profile profile;
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    int r = options_parse_all(NULL, args, 1, 1, err);
    if (r >= 0)
        r = profile_load(call->arena, call->profile, &profile, err);
    if (r >= 0)
        r = bundle_preview(call, &profile, args[0], &bundle, err);
    if (r < 0)
        return r;
    runsc_complete_spec(&bundle.plan, bundle.plan.cgroups_path);
    return json_print(bundle.plan.spec, err);
}
