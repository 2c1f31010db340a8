/* The sandbox's own hosts and resolv.conf. They hold no search domain and no outside address: the
 * gateway applies the engine's, so a denied name is one lookup, under the name that was typed. */
#include "base/file.h"
#include "base/text.h"
#include "hooks/network/control.h"
#include "hooks/network/layout.h"
#include "hooks/network/network.h"
#include "hooks/network/resolver_files.h"
#include "profiles/egress.h"

enum {
    ALIASES_MAX = 256
};

static bool goes_to_gateway(const struct profile *profile, const char *name)
{
    struct decision decision = egress_check_name(&profile->network, name, 0);
    return broker_find(&profile->brokers, name) ||
           (decision.rule && decision.rule->host.kind != HOST_ANY_NAME);
}

/* Names that the engine gave to loopback stay inside the sandbox, and so need no rule. */
static void add_aliases(const struct profile *profile, struct span source, struct buffer *out)
{
    static const char *const standard[] = { "localhost", "ip6-localhost", "ip6-loopback", NULL };
    struct hosts_cursor entry = { .rest = source };
    for (size_t count = 0; count < ALIASES_MAX && hosts_next(&entry);) {
        if (address_classify(entry.address) != ADDRESS_LOOPBACK ||
            text_in(entry.name.text, standard) || goes_to_gateway(profile, entry.name.text))
            continue;
        buffer_printf(out, "%s\t%s\n", address_format(entry.address).text, entry.name.text);
        count++;
    }
}

void network_guest_files(const struct profile *profile, const char *hostname,
                         UNUSED const char *resolv_source, const char *hosts_source,
                         struct buffer *ret_hosts, struct buffer *ret_resolv)
{
    BUFFER(source);
    struct name checked;
    buffer_append_text(ret_hosts, "127.0.0.1\tlocalhost\n"
                                  "::1\tlocalhost ip6-localhost ip6-loopback\n");
    /* The suffix lets a container's id pass even if it is all digits. */
    buffer_printf(&source, "%s.local", hostname ? hostname : "");
    if (name_parse(span_of(source.data, source.size), &checked))
        buffer_printf(ret_hosts, SANDBOX_ADDRESS "\t%s\n", hostname);

    buffer_free(&source);
    if (hosts_source && file_read(AT_FDCWD, hosts_source, RESOLVER_FILE_MAX, &source) >= 0)
        add_aliases(profile, span_of(source.data, source.size), ret_hosts);
    buffer_append_text(ret_resolv, "nameserver " GATEWAY_ADDRESS "\noptions ndots:0\n");
}
