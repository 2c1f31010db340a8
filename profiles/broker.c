#include "profiles/broker.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "profiles/url_path.h"

#define AT(member) offsetof(struct broker, member)
#define CAPITALS "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A list has nothing to inherit from, so these defaults are not in shipped/default.json. */
static const struct broker_limits default_limits = {
    .calls_per_minute = 600,
    .request = 16 * MIB,
    .response = 256 * MIB,
    /* Longer than the ten minutes that model SDKs wait, so that their own time-out decides. */
    .silence = 900 * USEC_PER_SEC,
};

/* An ordinary npm project has a thousand packages, and fetches them all at once. */
#define NPM_CALLS_PER_MINUTE 6000

static int read_name(const struct reader *reader, const struct field *field,
                     const struct json *value, void *target)
{
    struct endpoint endpoint = { 0 };
    int r = read_string(reader, field, value, target);
    if (r < 0)
        return r;
    if (!name_parse(span_of_text(value->text), &endpoint.name))
        return reader_fail(reader, value, "\"%.300s\" is not a host name", value->text);
    *(const char **)target = arena_strdup(reader->arena, endpoint.name.text);
    return reader_check_endpoint(reader, value, &endpoint);
}

static int read_url(const struct reader *reader, const struct field *field,
                    const struct json *value, void *target)
{
    struct url *url = target;
    const char *text;
    BUFFER(path);
    int r = read_string(reader, field, value, &text);
    if (r < 0)
        return r;
    /* The value is not shown, since it may hold a password. */
    if (!url_parse(span_of_text(text), url) || strpbrk(text, "?#") ||
        (url->rest.size > 0 && !url_path_canonical(url->rest, &path)))
        return reader_fail(reader, value,
                           "must be https://HOST[:PORT][/PATH], with no user, password or query");
    size_t size = path.size - text_ends_with(buffer_text(&path), "/");
    url->rest = span_of(arena_copy(reader->arena, buffer_text(&path), size), size);
    return reader_check_endpoint(reader, value, &url->origin);
}

static int read_file_origins(const struct reader *reader, UNUSED const struct field *field,
                             const struct json *value, void *target)
{
    static const struct field item = { .read = read_url };
    struct broker *broker = target;
    return reader_list(reader, &item, value, sizeof(*broker->file_origins), &broker->file_origins,
                       &broker->file_origin_count);
}

static int read_rule(const struct reader *reader, const struct field *field,
                     const struct json *value, void *target)
{
    struct broker_rule *rule = target;
    BUFFER(path);
    int r = read_string(reader, field, value, &rule->text);
    if (r < 0)
        return r;
    struct span rest = span_of_text(rule->text), method;
    if (span_take_until(&rest, ' ', &method))
        rule->method = arena_copy(reader->arena, method.data, method.size);
    if (!rule->method || !rule->method[0] || rule->method[strspn(rule->method, CAPITALS)] ||
        strpbrk(rule->text, "?#") || !url_path_canonical(rest, &path))
        return reader_fail(reader, value,
                           "\"%.300s\" is not a method and a path, such as \"GET /v1/rates/*\"",
                           rule->text);
    if (text_is(rule->method, "CONNECT") || text_is(rule->method, "TRACE"))
        return reader_fail(reader, value, "%s cannot be allowed", rule->method);
    if (!url_path_is_pattern(path.data))
        return reader_fail(reader, value,
                           "a segment of the path can have one \"*\", and a \"*\" at the path's "
                           "end must be a whole segment");
    rule->path = arena_strdup(reader->arena, path.data);
    return 0;
}

static int read_rules(const struct reader *reader, UNUSED const struct field *field,
                      const struct json *value, void *target)
{
    static const struct field item = { .read = read_rule };
    struct broker *broker = target;
    return reader_list(reader, &item, value, sizeof(*broker->allow), &broker->allow,
                       &broker->allow_count);
}

static int read_header(const struct reader *reader, const struct field *field,
                       const struct json *value, void *target)
{
    static const char *const framing[] = { "Host", "Connection", "Content-Length",
                                           "Transfer-Encoding", "Accept-Encoding" };
    int r = read_string(reader, field, value, target);
    if (r < 0)
        return r;
    bool usable = span_is_alnum(span_of_text(value->text), "-_");
    for (size_t i = 0; i < LENGTH(framing); i++)
        usable = usable && strcasecmp(value->text, framing[i]) != 0;
    return usable ? 0 : reader_fail(reader, value, "must name a header, such as Authorization");
}

static int read_prefix(const struct reader *reader, UNUSED const struct field *field,
                       const struct json *value, void *target)
{
    int r = reader_expect(reader, value, JSON_STRING);
    for (const char *letter = value->text; r >= 0 && *letter; letter++)
        if (!isprint((unsigned char)*letter))
            return reader_fail(reader, value, "must be printable ASCII");
    *(const char **)target = value->text;
    return r;
}

static int read_env(const struct reader *reader, UNUSED const struct field *field,
                    const struct json *value, void *target)
{
    int r = reader_expect(reader, value, JSON_OBJECT);
    if (r < 0)
        return r;
    JSON_FOREACH(variable, value)
        if (!span_is_alnum(span_of_text(variable->key), "_") || variable->type != JSON_STRING)
            return reader_fail(reader, variable,
                               "\"%.80s\" must be a variable's name with a string", variable->key);
    if (json_get(value, "HOME") || json_get(value, "PATH"))
        return reader_fail(reader, value, "a broker cannot set HOME or PATH");
    *(const struct json **)target = value;
    return 0;
}

static const struct field limit_fields[] = {
    { "calls_per_minute", read_count, AT(limits.calls_per_minute), .least = 1, .most = 1000000 },
    { "request", read_size, AT(limits.request), .most = 1024 * GIB },
    { "response", read_size, AT(limits.response), .most = 1024 * GIB },
    { "silence", read_duration, AT(limits.silence), .least = USEC_PER_MS,
      .most = 86400 * USEC_PER_SEC },
    { 0 },
};

static const struct field broker_fields[] = {
    { "name", read_name, AT(name), .required = true },
    { "upstream", read_url, AT(upstream), .required = true },
    { "ca_file", read_path, AT(ca_file) },
    { "allow", read_rules },
    { "header", read_header, AT(header) },
    { "prefix", read_prefix, AT(prefix) },
    { "secret_file", read_path, AT(secret_file) },
    { "requirements", read_path, AT(requirements) },
    { "package_lock", read_path, AT(package_lock) },
    { "file_origins", read_file_origins },
    { "env", read_env, AT(env) },
    { "limits", read_object, .fields = limit_fields },
    { 0 },
};

static const char *find_contradiction(const struct broker *broker)
{
    const struct endpoint *origin = &broker->upstream.origin;
    bool is_gate = broker_pin_file(broker);
    if (broker->requirements && broker->package_lock)
        return "a package gate takes \"requirements\" or \"package_lock\": use two brokers for "
               "both";
    if (is_gate && broker->allow_count > 0)
        return "a package gate takes no \"allow\": its pins are the rules";
    if (!is_gate && broker->allow_count == 0)
        return "needs rules in \"allow\", or \"requirements\" or \"package_lock\" to be a package "
               "gate";
    if (!is_gate && broker->file_origin_count > 0)
        return "\"file_origins\" is only for a package gate";
    if (!broker->header && (broker->secret_file || broker->prefix[0]))
        return "needs the \"header\" that carries its secret";
    if (broker->header && !broker->upstream.tls &&
        (endpoint_has_name(origin) || address_classify(origin->address) == ADDRESS_PUBLIC))
        return "a secret goes over plain http only to a private or loopback address: use https";
    return NULL;
}

/* Points pip and uv, or npm, at a package gate, unless the operator's own variables say otherwise.
 * The time-outs are long because a gate is silent until it has all of a file. */
static const struct json *add_gate_variables(struct arena *arena, const struct broker *broker)
{
    const char *index = arena_printf(arena, "http://%s/simple/", broker->name);
    const char *const python[][2] = {
        { "PIP_INDEX_URL", index },
        { "PIP_TRUSTED_HOST", broker->name },
        { "PIP_DISABLE_PIP_VERSION_CHECK", "1" },
        { "UV_INDEX_URL", index },
        { "PIP_TIMEOUT", "600" },
        { "UV_HTTP_TIMEOUT", "600" },
        { 0 },
    };
    const char *const npm[][2] = {
        { "NPM_CONFIG_REGISTRY", arena_printf(arena, "http://%s/", broker->name) },
        /* Or npm would call the hosts that its lock file names. */
        { "NPM_CONFIG_REPLACE_REGISTRY_HOST", "always" },
        { "NPM_CONFIG_AUDIT", "false" },
        { "NPM_CONFIG_UPDATE_NOTIFIER", "false" },
        { "NPM_CONFIG_FETCH_TIMEOUT", "600000" },
        { 0 },
    };
    struct json *env = json_new(arena, JSON_OBJECT);
    for (const char *const(*row)[2] = broker->requirements ? python : npm; (*row)[0]; row++)
        if (!json_get(broker->env, (*row)[0]))
            json_add_string(env, (*row)[0], (*row)[1]);
    JSON_FOREACH(variable, broker->env)
        json_add_copy(env, variable->key, variable);
    return env;
}

static int read_broker(const struct reader *reader, UNUSED const struct field *field,
                       const struct json *value, void *target)
{
    struct broker *broker = target;
    *broker = (struct broker){ .prefix = "", .limits = default_limits };
    int r = reader_fields(reader, broker_fields, value, broker);
    if (r < 0)
        return r;
    if (broker->package_lock && !json_get(json_get(value, "limits"), "calls_per_minute"))
        broker->limits.calls_per_minute = NPM_CALLS_PER_MINUTE;
    const char *contradiction = find_contradiction(broker);
    if (contradiction)
        return reader_fail(reader, value, "%s", contradiction);
    if (broker_pin_file(broker))
        broker->env = add_gate_variables(reader->arena, broker);
    return 0;
}

int read_brokers(const struct reader *reader, UNUSED const struct field *field,
                 const struct json *value, void *target)
{
    static const struct field item = { .read = read_broker };
    struct broker_list *list = target;
    if (value->count > BROKERS_MAX)
        return reader_fail(reader, value, "has more than %d items", BROKERS_MAX);
    int r = reader_list(reader, &item, value, sizeof(*list->items), &list->items, &list->count);
    for (size_t i = 0; r >= 0 && i < list->count; i++)
        if (broker_find(list, list->items[i].name) != &list->items[i])
            return reader_fail(reader, value, "two are named \"%s\"", list->items[i].name);
    return r;
}

const struct broker *broker_find(const struct broker_list *brokers, const char *name)
{
    for (size_t i = 0; i < brokers->count; i++)
        if (text_is(brokers->items[i].name, name))
            return &brokers->items[i];
    return NULL;
}

const char *broker_pin_file(const struct broker *broker)
{
    return broker->requirements ?: broker->package_lock;
}

static bool is_same_origin(const struct url *one, const struct url *other)
{
    return one->tls == other->tls && endpoint_is(&one->origin, &other->origin);
}

bool broker_is_upstream(const struct broker *broker, const struct url *url)
{
    return is_same_origin(&broker->upstream, url);
}

bool broker_has_origin(const struct broker *broker, const struct url *url)
{
    for (size_t i = 0; i < broker->file_origin_count; i++)
        if (is_same_origin(&broker->file_origins[i], url))
            return true;
    return broker_is_upstream(broker, url);
}

bool broker_uses_tls(const struct broker *broker)
{
    bool tls = broker->upstream.tls;
    for (size_t i = 0; i < broker->file_origin_count; i++)
        tls |= broker->file_origins[i].tls;
    return tls;
}

const struct broker_rule *broker_find_rule(const struct broker *broker, const char *method,
                                           const char *path)
{
    for (size_t i = 0; i < broker->allow_count; i++)
        if (text_is(broker->allow[i].method, method) &&
            url_path_matches(broker->allow[i].path, path))
            return &broker->allow[i];
    return NULL;
}
