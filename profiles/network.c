#include "profiles/network.h"

#include "base/text.h"
#include "base/units.h"

#define AT(member) offsetof(struct network_policy, member)
#define NEVER_METADATA "\"%.300s\" is a cloud's metadata service, which no profile can name"

const char *const protocol_names[] = { "auto", "tls", "http", "tcp", NULL };

static int check_range(const struct reader *reader, const struct json *value,
                       struct address_range range)
{
    enum address_class class = range_classify(range);
    if (class == ADDRESS_METADATA)
        return reader_fail(reader, value, NEVER_METADATA, value->text);
    if (class == ADDRESS_RESERVED)
        return reader_fail(reader, value, "\"%.300s\" is a reserved address", value->text);
    return 0;
}

int reader_check_endpoint(const struct reader *reader, const struct json *value,
                          const struct endpoint *endpoint)
{
    if (!endpoint_has_name(endpoint))
        return check_range(reader, value, (struct address_range){ endpoint->address, 128 });
    if (name_is_metadata(endpoint->name.text))
        return reader_fail(reader, value, NEVER_METADATA, value->text);
    return 0;
}

bool host_pattern_parse(struct arena *arena, struct span text, struct host_pattern *ret)
{
    struct name name;
    *ret = (struct host_pattern){ span_is(text, "*") ? HOST_ANY_NAME : HOST_RANGE };
    if (ret->kind == HOST_ANY_NAME || range_parse(text, &ret->range))
        return true;
    ret->kind = span_accept(&text, "*.") ? HOST_SUBDOMAINS : HOST_NAME;
    if (!name_parse(text, &name))
        return false;
    ret->name = arena_strdup(arena, name.text);
    return true;
}

bool ports_parse(struct span text, struct port_range *ret)
{
    struct span first = text;
    *ret = (struct port_range){ 1, UINT16_MAX };
    if (span_is(text, "*"))
        return true;
    if (!span_take_until(&text, '-', &first))
        first = text;
    return port_parse(first, &ret->first) && port_parse(text, &ret->last) &&
           ret->first <= ret->last;
}

static int parse_host(const struct reader *reader, const struct json *value, struct span text,
                      struct host_pattern *ret)
{
    if (!host_pattern_parse(reader->arena, text, ret))
        return reader_fail(reader, value,
                           "\"%.300s\" has no valid host: write a name in ASCII, \"*.name\", an "
                           "address, or a range such as 10.1.0.0/16",
                           value->text);
    if (ret->name && name_is_metadata(ret->name))
        return reader_fail(reader, value, NEVER_METADATA, value->text);
    return ret->kind == HOST_RANGE ? check_range(reader, value, ret->range) : 0;
}

static int parse_ports(const struct reader *reader, const struct json *value, struct span text,
                       struct port_range *ret)
{
    if (ports_parse(text, ret))
        return 0;
    return reader_fail(reader, value,
                       "\"%.300s\" has no valid port: write 1 to 65535, FIRST-LAST or *",
                       value->text);
}

static int read_destination(const struct reader *reader, const struct field *field,
                            const struct json *value, void *target)
{
    struct egress_rule *rule = target;
    struct span host, ports;
    int r = read_string(reader, field, value, &rule->text);
    if (r < 0)
        return r;
    if (!host_port_split(span_of_text(rule->text), &host, &ports) || ports.size == 0 ||
        ports.data[0] == '/')
        return reader_fail(reader, value,
                           "\"%.300s\" is not HOST:PORT, such as example.com:443 or "
                           "[2001:db8::1]:443",
                           rule->text);
    r = parse_host(reader, value, host, &rule->host);
    if (r < 0)
        return r;
    r = parse_ports(reader, value, ports, &rule->ports);
    if (r >= 0 && rule->host.kind == HOST_RANGE &&
        range_classify(rule->host.range) == ADDRESS_LOOPBACK &&
        (rule->host.range.bits < 128 || rule->ports.first < rule->ports.last))
        return reader_fail(reader, value, "a rule for loopback must name one address and one port");
    return r;
}

static int read_egress_rule(const struct reader *reader, const struct field *field,
                            const struct json *value, void *target)
{
    static const struct field fields[] = {
        { "to", read_destination, .required = true },
        { "protocol", read_choice, offsetof(struct egress_rule, protocol),
          .choices = protocol_names },
        { 0 },
    };
    return value->type == JSON_OBJECT ? reader_fields(reader, fields, value, target)
                                      : read_destination(reader, field, value, target);
}

static int read_allow(const struct reader *reader, UNUSED const struct field *field,
                      const struct json *value, void *target)
{
    static const struct field item = { .read = read_egress_rule };
    struct network_policy *policy = target;
    return reader_list(reader, &item, value, sizeof(*policy->allow), &policy->allow,
                       &policy->allow_count);
}

static int read_range(const struct reader *reader, const struct field *field,
                      const struct json *value, void *target)
{
    const char *text;
    int r = read_string(reader, field, value, &text);
    if (r >= 0 && !range_parse(span_of_text(text), target))
        return reader_fail(reader, value,
                           "\"%.300s\" is not an address, or a range such as 10.1.0.0/16", text);
    return r;
}

static int read_private_range(const struct reader *reader, const struct field *field,
                              const struct json *value, void *target)
{
    const struct address_range *range = target;
    int r = read_range(reader, field, value, target);
    if (r < 0)
        return r;
    if (range_classify(*range) == ADDRESS_LOOPBACK)
        return reader_fail(reader, value, "loopback needs its address and port in network.allow");
    return check_range(reader, value, *range);
}

/* `field->fields` is the item. */
static int read_ranges(const struct reader *reader, const struct field *field,
                       const struct json *value, void *target)
{
    struct range_list *list = target;
    return reader_list(reader, field->fields, value, sizeof(*list->items), &list->items,
                       &list->count);
}

static int read_ports(const struct reader *reader, UNUSED const struct field *field,
                      const struct json *value, void *target)
{
    if (!value->text)
        return reader_fail(reader, value, "must be a port, not %s", json_type_name(value->type));
    return parse_ports(reader, value, span_of_text(reader_plain_text(reader, value)), target);
}

static int read_inbound_rule(const struct reader *reader, const struct field *field,
                             const struct json *value, void *target)
{
    static const struct field source = { .read = read_range };
    static const struct field fields[] = {
        { "port", read_ports, offsetof(struct inbound_rule, ports), .required = true },
        { "from", read_ranges, offsetof(struct inbound_rule, sources), .fields = &source },
        { 0 },
    };
    struct inbound_rule *rule = target;
    if (value->type != JSON_OBJECT)
        return read_ports(reader, field, value, &rule->ports);
    int r = reader_fields(reader, fields, value, rule);
    if (r >= 0 && json_get(value, "from") && rule->sources.count == 0)
        return reader_fail(reader, value, "\"from\" is empty: leave it out to admit any source");
    return r;
}

static int read_inbound(const struct reader *reader, UNUSED const struct field *field,
                        const struct json *value, void *target)
{
    static const struct field item = { .read = read_inbound_rule };
    struct network_policy *policy = target;
    return reader_list(reader, &item, value, sizeof(*policy->inbound), &policy->inbound,
                       &policy->inbound_count);
}

/* Some clouds' resolvers are on a metadata address, so those pass here. */
static int read_resolver(const struct reader *reader, const struct field *field,
                         const struct json *value, void *target)
{
    const char *text;
    int r = read_string(reader, field, value, &text);
    if (r >= 0 && !address_parse(span_of_text(text), target))
        return reader_fail(reader, value, "\"%.300s\" is not an address", text);
    return r;
}

static int read_resolvers(const struct reader *reader, UNUSED const struct field *field,
                          const struct json *value, void *target)
{
    static const struct field item = { .read = read_resolver };
    struct network_policy *policy = target;
    if (value->count > RESOLVERS_MAX)
        return reader_fail(reader, value, "has more than %d items", RESOLVERS_MAX);
    return reader_list(reader, &item, value, sizeof(*policy->resolvers), &policy->resolvers,
                       &policy->resolver_count);
}

static int read_proxy_address(const struct reader *reader, UNUSED const struct field *field,
                              const struct json *value, void *target)
{
    struct endpoint *address = arena_new(reader->arena, struct endpoint);
    if (text_is(json_as_string(value), ""))
        return 0;
    /* The value is not shown, since a pasted URL may hold a password. */
    if (!json_as_string(value) || !endpoint_parse(span_of_text(value->text), 0, address))
        return reader_fail(reader, value, "must be HOST:PORT, or \"\" for no proxy");
    *(const struct endpoint **)target = address;
    return reader_check_endpoint(reader, value, address);
}

static int read_host(const struct reader *reader, const struct field *field,
                     const struct json *value, void *target)
{
    const char *text;
    int r = read_string(reader, field, value, &text);
    return r < 0 ? r : parse_host(reader, value, span_of_text(text), target);
}

static int read_direct(const struct reader *reader, UNUSED const struct field *field,
                       const struct json *value, void *target)
{
    static const struct field item = { .read = read_host };
    struct proxy_policy *proxy = target;
    return reader_list(reader, &item, value, sizeof(*proxy->direct), &proxy->direct,
                       &proxy->direct_count);
}

static const struct field proxy_fields[] = {
    { "address", read_proxy_address, AT(proxy.address) },
    { "credentials_file", read_path, AT(proxy.credentials_file) },
    { "resolves_names", read_bool, AT(proxy.resolves_names) },
    { "direct", read_direct, AT(proxy) },
    { 0 },
};

static const struct field limit_fields[] = {
    { "connections", read_count, AT(limits.connections), .least = 1, .most = 8192 },
    { "lookups", read_count, AT(limits.lookups) },
    { "names", read_count, AT(limits.names), .least = 1, .most = 16384 },
    { "sent", read_size, AT(limits.sent), .most = GIB * 1024 * 1024 },
    { "refill", read_period, AT(limits.refill), .least = USEC_PER_SEC,
      .most = USEC_PER_SEC * 86400 * 3650 },
    { "audit_events", read_count, AT(limits.audit_events), .most = UINT32_MAX },
    { 0 },
};

static const struct field private_range = { .read = read_private_range };
static const char *const metadata_choices[] = { "deny", "end", NULL };

const struct field network_fields[] = {
    { "allow", read_allow },
    { "opt_in", read_bool, AT(opt_in) },
    { "private", read_ranges, AT(private), .fields = &private_range },
    { "inbound", read_inbound },
    { "peers", read_bool, AT(peers) },
    { "resolvers", read_resolvers },
    { "proxy", read_object, .fields = proxy_fields },
    { "limits", read_object, .fields = limit_fields },
    { "on_metadata", read_switch, AT(end_on_metadata), .choices = metadata_choices },
    { 0 },
};

int read_network(const struct reader *reader, UNUSED const struct field *field,
                 const struct json *value, void *target)
{
    const struct network_policy *policy = target;
    const struct proxy_policy *proxy = &policy->proxy;
    int r = reader_fields(reader, network_fields, value, target);
    if (r >= 0 && proxy->credentials_file && proxy->address && endpoint_has_name(proxy->address) &&
        policy->resolver_count == 0)
        return reader_fail(
            reader, value,
            "give a proxy with credentials by its address, or set network.resolvers: "
            "otherwise a caller's --dns would choose who gets them");
    return r;
}
