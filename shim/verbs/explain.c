/* explain, rewrite, check-egress and features: what runmoat would do. None changes anything. */
#include <stdio.h>

#include "base/text.h"
#include "profiles/egress.h"
#include "profiles/profile.h"
#include "shim/bundle.h"
#include "shim/container/tenant.h"
#include "shim/runsc/spec.h"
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

/* Prints each change that a profile makes to a bundle. Exits 1 if the profile would refuse it. */
int verb_explain(const struct invocation *call, char **args, struct error *err)
{
    bool as_json = false;
    const struct option_spec options[] = { { "json", .flag = &as_json }, { 0 } };
    struct profile profile;
    int r = options_parse_all(options, args, 1, 1, err);
    if (r >= 0)
        r = profile_load(call->arena, call->profile, &profile, err);
    if (r >= 0)
        r = tenant_choose_profile(call, NULL, args[0], &profile, err);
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

/* Prints the config.json that runsc would get. */
int verb_rewrite(const struct invocation *call, char **args, struct error *err)
{
    struct profile profile;
    CLEANUP(bundle_close) struct bundle bundle = { 0 };
    int r = options_parse_all(NULL, args, 1, 1, err);
    if (r >= 0)
        r = profile_load(call->arena, call->profile, &profile, err);
    if (r >= 0)
        r = tenant_choose_profile(call, NULL, args[0], &profile, err);
    if (r >= 0)
        r = bundle_preview(call, &profile, args[0], &bundle, err);
    if (r < 0)
        return r;
    runsc_complete_spec(&bundle.plan, bundle.plan.cgroups_path);
    return json_print(bundle.plan.spec, err);
}

static int print_verdict(const struct profile *profile, const struct endpoint *to)
{
    struct endpoint_text shown = endpoint_format(to, 0);
    const char *when = profile->network.opt_in ? ", once a caller picks it" : "";
    if (to->port == BROKER_PORT && broker_find(&profile->brokers, to->name.text)) {
        printf("allowed %s: it is a broker%s\n", shown.text, when);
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
    printf("allowed %s: by the rule \"%s\", as %s%s\n", shown.text, decision.rule->text,
           protocol_names[egress_protocol(decision.rule, to->port)], when);
    return 0;
}

/* What the profile says of a destination. Sends no packet and resolves nothing. */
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

/* What engines may ask of this runtime. "rro" is left out on purpose: runsc ignores it. */
int verb_features(const struct invocation *call, char **args, struct error *err)
{
    static const char *const hooks[] = { "prestart", "createRuntime", NULL };
    static const char *const mount_options[] = { "bind",     "nodev", "noexec", "nosuid", "private",
                                                 "rprivate", "rbind", "ro",     "rw",     NULL };
    static const char *const namespaces[] = { "ipc", "mount", "network", "pid", "uts", NULL };
    int r = options_parse_all(NULL, args, 0, 0, err);
    if (r < 0)
        return r;

    struct json *features = json_new(call->arena, JSON_OBJECT);
    json_add_string(features, "ociVersionMin", "1.0.0");
    json_add_string(features, "ociVersionMax", "1.2.0");
    json_add_strings(features, "hooks", hooks);
    json_add_strings(features, "mountOptions", mount_options);
    struct json *platform = json_add_object(features, "linux");
    json_add_strings(platform, "namespaces", namespaces);
    struct json *cgroup = json_add_object(platform, "cgroup");
    json_add_bool(cgroup, "v1", true);
    json_add_bool(cgroup, "v2", true);
    json_add_bool(cgroup, "systemd", true);
    json_add_bool(json_add_object(platform, "apparmor"), "enabled", false);
    json_add_bool(json_add_object(platform, "selinux"), "enabled", false);
    json_add_string(json_add_object(features, "annotations"), "runmoat.version", RUNMOAT_VERSION);
    return json_print(features, err);
}
