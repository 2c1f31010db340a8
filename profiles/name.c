#include "profiles/name.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum {
    LABEL_LENGTH_MAX = 63
};

static const char *const metadata_names[] = {
    "api.metadata.cloud.ibm.com",
    "instance-data.ec2.internal",
    "metadata.goog",
    "metadata.google.internal",
    "metadata.packet.net",
    "metadata.tencentyun.com",
    NULL,
};

static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");
    return hex ? !hex[strspn(hex, "0123456789abcdef")] : !label[strspn(label, "0123456789")];
}

bool name_parse(struct span text, struct name *ret)
{
    if (text.size > 0 && text.data[text.size - 1] == '.')
        text.size--;
    if (text.size > NAME_LENGTH_MAX)
        return false;
    struct name name = { "" };
    size_t label = 0; /* where the current one starts */
    for (size_t i = 0; i < text.size; i++) {
        int letter = text.data[i];
        if (letter == '.' && i > label)
            label = i + 1;
        else if (!(isalnum(letter) || letter == '-' || letter == '_') ||
                 i - label >= LABEL_LENGTH_MAX)
            return false;
        name.text[i] = (char)tolower(letter);
    }
    if (is_number(name.text + label)) /* or empty */
        return false;
    *ret = name;
    return true;
}

unsigned name_labels_above(const char *name, const char *domain)
{
    unsigned labels = 1;
    for (const char *dot = name; (dot = strchr(dot, '.')); labels++)
        if (text_is(++dot, domain))
            return labels;
    return 0;
}

bool name_is_metadata(const char *name)
{
    return text_in(name, metadata_names);
}

bool port_parse(struct span text, uint16_t *ret)
{
    uint64_t port;
    if (!span_take_decimal(&text, &port) || text.size > 0 || port == 0 || port > UINT16_MAX)
        return false;
    *ret = (uint16_t)port;
    return true;
}

bool host_port_split(struct span text, struct span *ret_host, struct span *ret_port)
{
    bool has_port;
    if (span_accept(&text, "[")) {
        if (!span_take_until(&text, ']', ret_host) || !memchr(ret_host->data, ':', ret_host->size))
            return false;
        has_port = span_accept(&text, ":");
    } else {
        has_port = span_take_until(&text, ':', ret_host);
        if (!has_port && !span_take(&text, text.size, ret_host))
            return false;
    }
    *ret_port = text;
    return has_port == (text.size > 0);
}

bool endpoint_parse(struct span text, uint16_t default_port, struct endpoint *ret)
{
    struct endpoint endpoint = { .port = default_port };
    struct span host, port;
    if (!host_port_split(text, &host, &port) ||
        ((port.size > 0 || default_port == 0) && !port_parse(port, &endpoint.port)) ||
        !(address_parse(host, &endpoint.address) || name_parse(host, &endpoint.name)))
        return false;
    *ret = endpoint;
    return true;
}

struct endpoint_text endpoint_format(const struct endpoint *endpoint, uint16_t default_port)
{
    struct endpoint_text result;
    if (endpoint_has_name(endpoint))
        snprintf(result.text, sizeof(result.text), "%s:%u", endpoint->name.text, endpoint->port);
    else
        snprintf(result.text, sizeof(result.text), "%s",
                 address_format_port(endpoint->address, endpoint->port).text);
    if (endpoint->port == default_port)
        *strrchr(result.text, ':') = '\0';
    return result;
}

bool endpoint_is(const struct endpoint *one, const struct endpoint *other)
{
    return one->port == other->port && text_is(one->name.text, other->name.text) &&
           (endpoint_has_name(one) ||
            memcmp(&one->address, &other->address, sizeof(one->address)) == 0);
}

bool endpoint_is_metadata(const struct endpoint *endpoint)
{
    return endpoint_has_name(endpoint) ? name_is_metadata(endpoint->name.text)
                                       : address_classify(endpoint->address) == ADDRESS_METADATA;
}

bool url_parse(struct span text, struct url *ret)
{
    struct url url = { .tls = span_accept(&text, "https://") };
    if (!url.tls && !span_accept(&text, "http://"))
        return false;
    const uint8_t *slash = memchr(text.data, '/', text.size);
    struct span authority;
    if (!span_take(&text, slash ? (size_t)(slash - text.data) : text.size, &authority) ||
        !endpoint_parse(authority, url.tls ? 443 : 80, &url.origin))
        return false;
    url.rest = text;
    *ret = url;
    return true;
}
