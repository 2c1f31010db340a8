/* Which variables a process gets. A change names a variable, and never holds its value. */
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "oci/pass.h"
#include "oci/secrets.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define KEEP_REMEDY "an operator can list it in env.keep"

const char *caller_variable(const struct rewrite *rw, const char *name)
{
    const char *found = NULL;
    JSON_FOREACH(entry, json_get(rw->process, "env")) {
        const char *rest = text_after(entry->text, name);
        if (rest && rest[0] == '=')
            found = rest + 1;
    }
    return found;
}

static bool matches(const char *const *patterns, const char *name)
{
    for (; *patterns; patterns++)
        if (fnmatch(*patterns, name, 0) == 0)
            return true;
    return false;
}

/* A spec does not tell the caller's variables from others. These are Podman's, those that
 * Kubernetes makes for services, and the notes that images keep on how they were built. */
static enum origin origin_of(const char *name, const char *value)
{
    static const char *const usual[] = {
        "container",     "*_SERVICE_HOST", "*_SERVICE_PORT",     "*_SERVICE_PORT_*",
        "*_PORT_[0-9]*", "*_VERSION",      "*_SHA256",           "*_SHA512",
        "GPG_KEY",       "GPG_KEYS",       "PYTHON_GET_PIP_URL", NULL,
    };
    bool service_link = text_ends_with(name, "_PORT") && strstr(value, "://");
    return service_link || matches(usual, name) ? BY_DEFAULT : ASKED;
}

static bool may_pass(struct rewrite *rw, const char *name, const char *value)
{
    static const char *const basic[] = { "PATH", "HOSTNAME", "TERM", "LANG", "LC_*", "TZ", NULL };
    const struct env_policy *policy = &rw->profile->env;
    const char *shown = secret_mask(rw->arena, name);
    if (matches(policy->drop, name)) {
        note(rw, ASKED, shown, NULL, "dropped variable %s: the profile's env.drop lists it", shown);
        return false;
    }
    if (matches(policy->keep, name))
        return true;
    if (value[0] && secret_is_name(span_of_text(name))) {
        note(rw, ASKED, shown, KEEP_REMEDY, "dropped variable %s: its name suggests a secret",
             shown);
        return false;
    }
    const char *kind = secret_kind(span_of_text(value)) ?: secret_kind(span_of_text(name));
    if (kind) {
        note(rw, ASKED, shown, KEEP_REMEDY, "dropped variable %s: it holds %s", shown, kind);
        return false;
    }
    if (policy->only_listed && !matches(basic, name)) {
        note(rw, origin_of(name, value), shown, KEEP_REMEDY,
             "dropped variable %s: it is not listed", shown);
        return false;
    }
    return true;
}

/* The profile's own, so they are not judged: a dummy key is meant to look like a secret. */
static struct json *broker_variables(const struct rewrite *rw)
{
    struct json *all = json_new(rw->arena, JSON_OBJECT);
    for (size_t i = 0; i < rw->profile->brokers.count; i++)
        JSON_FOREACH(variable, rw->profile->brokers.items[i].env)
            if (!json_get(all, variable->key))
                json_add_copy(all, variable->key, variable);
    return all;
}

int pass_env(struct rewrite *rw)
{
    const struct json *given = json_get(rw->process, "env");
    if (given && given->count > VARIABLES_MAX)
        return fail(rw->err, -E2BIG, "process.env has more than %d variables", VARIABLES_MAX);
    struct json *env = json_add_array(rw->new_process, "env");
    const struct json *brokered = broker_variables(rw);
    bool has_path = false;
    size_t index = 0;
    JSON_FOREACH(entry, given) {
        const char *equals = strchr(entry->text, '=');
        if (!equals || equals == entry->text)
            return fail(rw->err, -EINVAL, "process.env[%zu] must be NAME=VALUE", index);
        index++;
        const char *name = arena_copy(rw->arena, entry->text, (size_t)(equals - entry->text));
        if (text_is(name, "HOME") || !may_pass(rw, name, equals + 1))
            continue;
        if (json_get(brokered, name)) {
            note(rw, BY_DEFAULT, name, NULL, "replaced variable %s: a broker sets it", name);
            continue;
        }
        has_path = has_path || text_is(name, "PATH");
        json_add_string(env, NULL, entry->text);
    }
    JSON_FOREACH(variable, brokered)
        json_add_printf(env, NULL, "%s=%s", variable->key, variable->text);
    if (!has_path)
        json_add_string(env, NULL, DEFAULT_PATH);
    json_add_printf(env, NULL, "HOME=%s", rw->plan.home);
    return 0;
}
