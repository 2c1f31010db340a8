/* Lists, prints and validates profiles. */
#include <stdio.h>

#include "base/text.h"
#include "profiles/broker_files.h"
#include "shim/container/tenant.h"
#include "shim/verbs/verbs.h"

static int list_profiles(const struct invocation *call, struct error *err)
{
    const char *const *names;
    int r = profile_list(call->arena, &names, err);
    for (; r >= 0 && *names; names++) {
        struct profile profile;
        struct error cause;
        const char *about =
            profile_load(call->arena, *names, &profile, &cause) < 0
                ? arena_printf(call->arena, "broken: %s", cause.text)
                : arena_printf(call->arena, "%s%s%s", profile.path ?: "shipped",
                               profile.description ? ": " : "", profile.description ?: "");
        printf("%-12s %s\n", *names, text_escape(call->arena, about));
    }
    return r;
}

static int show_profile(const struct invocation *call, const char *name, struct error *err)
{
    struct profile profile;
    int r = profile_load(call->arena, name, &profile, err);
    return r < 0 ? r : json_print(profile.resolved, err);
}

static int check_files(const struct profile *profile, struct error *err)
{
    int r = brokers_check_files(&profile->brokers, err);
    return r < 0 ? fail_within(err, r, "%s", profile->path ?: profile->name) : 0;
}

static int check_profiles(const struct invocation *call, const char *const *names)
{
    int status = 0;
    for (; *names; names++) {
        struct profile profile;
        struct error cause;
        if (profile_load(call->arena, *names, &profile, &cause) >= 0 &&
            check_files(&profile, &cause) >= 0 && tenant_check_profiles(&profile, &cause) >= 0) {
            printf("ok: %s\n", text_escape(call->arena, *names));
        } else {
            fprintf(stderr, "runmoat: %s\n", text_escape(call->arena, cause.text));
            status = 1;
        }
    }
    return status;
}

/* With no operand, checks the profile that --profile names, or else all of them. */
static int check_chosen(const struct invocation *call, const char *const *names, struct error *err)
{
    if (names[0])
        return check_profiles(call, names);
    if (!text_is(call->profile, "default"))
        return check_profiles(call, (const char *const[]){ call->profile, NULL });
    int r = profile_list(call->arena, &names, err);
    return r < 0 ? r : check_profiles(call, names);
}

int verb_profile(const struct invocation *call, char **args, struct error *err)
{
    int r = options_parse_all(NULL, args, 1, SIZE_MAX, err);
    if (r < 0)
        return r;
    if (text_is(args[0], "list") && !args[1])
        return list_profiles(call, err);
    if (text_is(args[0], "show") && (!args[1] || !args[2]))
        return show_profile(call, args[1] ?: call->profile, err);
    if (text_is(args[0], "check"))
        return check_chosen(call, (const char *const *)args + 1, err);
    return fail(err, USAGE_ERROR, "unknown action, or too many arguments");
}
