/* Which variables a process gets. A change names a variable, and never holds its value.
 *
 * Many servers take a missing password to mean that none is needed. So where a sandbox can be
 * reached, a withheld secret is not dropped: a random stand-in takes its place. */
#include <fnmatch.h>
#include <sha2.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/pass.h"
#include "oci/secrets.h"

#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define KEEP_REMEDY "an operator can list it in env.keep"
#define NAMESPACE_REMEDY "an operator can label the namespace runmoat-secret-variables=allowed"

enum {
    STAND_IN_SIZE = 32,
    STAND_IN_FILES_MAX = 100,
    STAND_IN_NAME_MAX = 200
};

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

void env_remember(const struct rewrite *rw, struct json *exec_context)
{
    json_add_string(exec_context, "stand_in_key", rw->stand_in_key);
    json_add_copy(exec_context, "stand_in_files", rw->plan.stand_in_files);
}

/* An exec has its container's key, and a pod's member its pod's. */
static void choose_key(struct rewrite *rw)
{
    const struct host_facts *facts = rw->facts;
    if (!facts) {
        rw->stand_in_key = json_get_string(rw->container, "stand_in_key");
        rw->reachable = rw->stand_in_key;
        return;
    }
    rw->reachable =
        rw->profile->network.inbound_count > 0 && !rw->plan.host_network && !facts->workspace;
    if (!rw->reachable || !facts->random)
        return;
    const struct json *pod = rw->plan.role == ROLE_MEMBER
                                 ? facts->find_pod_context(facts->context, rw->plan.pod_id)
                                 : NULL;
    rw->stand_in_key = json_get_string(pod, "stand_in_key") ?: facts->random;
}

/* It depends on the key and the name, and never on the secret. One tells nothing about another. */
static const char *stand_in(const struct rewrite *rw, const char *name)
{
    if (!rw->stand_in_key)
        return "RANDOM";
    char digest[SHA256_DIGEST_STRING_LENGTH];
    const char *input = arena_printf(rw->arena, "%s %s", rw->stand_in_key, name);
    return arena_copy(rw->arena, SHA256Data((const uint8_t *)input, strlen(input), digest),
                      STAND_IN_SIZE);
}

static bool is_harmless(const struct rewrite *rw, struct span name, struct span value)
{
    /* Such as REQUIRE_AUTH=1, which a stand-in could switch off. */
    if (rw->reachable && secret_is_switch(value))
        return true;
    /* A list of what may pass does not rest on a guess. */
    return !rw->profile->env.only_listed && secret_is_harmless(name, value);
}

/* Why the variable is a secret, or NULL. */
static const char *find_secret(const struct rewrite *rw, struct span name, struct span value)
{
    if (value.size > 0 && secret_is_name(name) && !is_harmless(rw, name, value))
        return "its name suggests a secret";
    const char *kind = secret_kind(value) ?: secret_kind(name) ?: secret_encoded_kind(value);
    return kind ? arena_printf(rw->arena, "it holds %s", kind) : NULL;
}

/* A proxy's address locks no server, and a random one would break every client. */
static bool needs_stand_in(const struct rewrite *rw, const char *name)
{
    return rw->reachable && !secret_kind(span_of_text(name)) && !text_ends_with(name, "_proxy") &&
           !text_ends_with(name, "_PROXY");
}

/* Such as DB_PASSWORD_FILE, when it points into a mount that was dropped. */
static bool names_withheld_file(const struct rewrite *rw, const char *name, const char *value)
{
    struct span whole = span_of_text(name);
    if (!rw->reachable || value[0] != '/' || whole.size > STAND_IN_NAME_MAX ||
        !span_is_alnum(whole, "_") || !text_ends_with(name, "_FILE") ||
        !secret_is_name(span_of(name, whole.size - strlen("_FILE"))))
        return false;
    const char *path = path_clean(rw->arena, value);
    JSON_FOREACH(mount, rw->dropped_mounts)
        if (path_within(path, mount->text))
            return true;
    return false;
}

static const char *redirect_file(struct rewrite *rw, const char *name, const char *value)
{
    if (!json_get(rw->plan.stand_in_files, name)) {
        if (!names_withheld_file(rw, name, value))
            return value;
        json_add_string(rw->plan.stand_in_files, name,
                        stand_in(rw, arena_copy(rw->arena, name, strlen(name) - strlen("_FILE"))));
        note(rw, ASKED, name, NULL,
             "pointed variable %s at a file with a random value: its own is in a dropped mount",
             name);
    }
    return arena_printf(rw->arena, GUEST_DIRECTORY "/" STAND_IN_PREFIX "%s", name);
}

/* The value that the process gets, or NULL. */
static const char *judge_variable(struct rewrite *rw, const char *name, const char *value,
                                  bool brokered)
{
    static const char *const basic[] = { "PATH", "HOSTNAME", "TERM", "LANG", "LC_*", "TZ", NULL };
    const struct env_policy *policy = &rw->profile->env;
    const char *shown = secret_mask(rw->arena, name);
    if (matches(policy->drop, name)) {
        note(rw, ASKED, shown, NULL, "dropped variable %s: the profile's env.drop lists it", shown);
        return NULL;
    }
    bool marked = strstr(value, WITHHELD_MARK);
    if (!marked && matches(policy->keep, name))
        return redirect_file(rw, name, value);
    const char *why = marked ? "it comes from a Kubernetes Secret"
                             : find_secret(rw, span_of_text(name), span_of_text(value));
    const char *remedy = marked ? NAMESPACE_REMEDY : KEEP_REMEDY;
    if (why && !brokered && needs_stand_in(rw, name)) {
        note(rw, ASKED, shown, remedy,
             "gave variable %s a random value, so that a server stays locked: %s", shown, why);
        return stand_in(rw, name);
    }
    if (why) {
        note(rw, ASKED, shown, remedy, "dropped variable %s: %s", shown, why);
        return NULL;
    }
    const char *given = redirect_file(rw, name, value);
    /* A switch or a stand-in file may be what keeps a server locked, so it needs no listing. */
    bool locks =
        given != value || (rw->reachable && value[0] && secret_is_name(span_of_text(name)));
    if (policy->only_listed && !matches(basic, name) && !locks) {
        note(rw, origin_of(name, value), shown, KEEP_REMEDY,
             "dropped variable %s: it is not listed", shown);
        return NULL;
    }
    return given;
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
    choose_key(rw);
    if (!rw->plan.stand_in_files)
        rw->plan.stand_in_files = json_new(rw->arena, JSON_OBJECT);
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
        if (text_is(name, "HOME"))
            continue;
        const char *value = judge_variable(rw, name, equals + 1, json_get(brokered, name));
        if (rw->plan.stand_in_files->count > STAND_IN_FILES_MAX)
            return fail(rw->err, -E2BIG, "more than %d variables name withheld files",
                        STAND_IN_FILES_MAX);
        if (!value)
            continue;
        if (json_get(brokered, name)) {
            note(rw, BY_DEFAULT, name, NULL, "replaced variable %s: a broker sets it", name);
            continue;
        }
        has_path = has_path || text_is(name, "PATH");
        json_add_printf(env, NULL, "%s=%s", name, value);
    }
    JSON_FOREACH(variable, brokered)
        json_add_printf(env, NULL, "%s=%s", variable->key, variable->text);
    if (!has_path)
        json_add_string(env, NULL, DEFAULT_PATH);
    json_add_printf(env, NULL, "HOME=%s", rw->plan.home);
    return 0;
}
