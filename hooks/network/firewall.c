#include "hooks/network/firewall.h"

#include <ifaddrs.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "hooks/network/layout.h"
#include "hooks/network/netlink.h"

#define REMOVE_TABLE "table inet runmoat\ndelete table inet runmoat\n"
#define FROM_SANDBOX "iifname \"" OUTER_LINK "\""

enum {
    NFT_TIMEOUT_MS = 60000
};

static const struct port_range all_ports = { 1, UINT16_MAX };

/* All that goes into the rules is printed from numbers, never copied from a profile's text. */
static void add_match(struct buffer *out, const char *which, struct address_range range)
{
    buffer_printf(out, "%s %s %s ", address_is_ipv4(range.base) ? "ip" : "ip6", which,
                  range_format(range).text);
}

static void add_redirect(struct buffer *out, struct port_range ports, int listener)
{
    buffer_printf(out, "tcp dport %u", ports.first);
    if (ports.last > ports.first)
        buffer_printf(out, "-%u", ports.last);
    buffer_printf(out, " redirect to :%d\n", listener);
}

static void add_names(struct buffer *out, const struct profile *profile, bool asking)
{
    const struct network_policy *policy = &profile->network;
    buffer_append_text(out, "chain to_names {\n");
    for (size_t i = 0; i < policy->allow_count; i++)
        if (policy->allow[i].host.kind != HOST_RANGE)
            add_redirect(out, policy->allow[i].ports, PORT_OUTBOUND);
    if (profile->brokers.count > 0)
        add_redirect(out, (struct port_range){ BROKER_PORT, BROKER_PORT }, PORT_OUTBOUND);
    if (asking)
        add_redirect(out, all_ports, PORT_OUTBOUND);
    buffer_append_text(out, "}\n");
}

static void add_address_rules(struct buffer *out, const struct network_policy *policy, bool public)
{
    for (size_t i = 0; i < policy->allow_count; i++) {
        const struct egress_rule *rule = &policy->allow[i];
        if (rule->host.kind != HOST_RANGE ||
            public != (range_classify(rule->host.range) == ADDRESS_PUBLIC))
            continue;
        add_match(out, "daddr", rule->host.range);
        add_redirect(out, rule->ports, PORT_OUTBOUND);
    }
}

/* The gateway would refuse these too, but only after connect() had seemed to succeed. */
static void add_exclusions(struct buffer *out, bool private)
{
    struct address_range block;
    for (size_t i = 0; address_block(i, &block); i++) {
        bool is_private = range_classify(block) == ADDRESS_PRIVATE;
        if (is_private != private || (is_private && !address_is_ipv4(block.base)))
            continue;
        add_match(out, "daddr", block);
        buffer_append_text(out, "return\n");
    }
}

static void add_addresses(struct buffer *out, const struct network_policy *policy, bool asking)
{
    bool any = asking;
    for (size_t i = 0; i < policy->allow_count; i++)
        any |= policy->allow[i].host.kind == HOST_RANGE;

    buffer_append_text(out, "chain to_peers {\n}\nchain to_addresses {\njump to_peers\n");
    if (any)
        add_exclusions(out, false);
    add_address_rules(out, policy, false);
    if (any && policy->private.count == 0)
        add_exclusions(out, true);
    add_address_rules(out, policy, true);
    if (asking)
        add_redirect(out, all_ports, PORT_OUTBOUND);
    buffer_append_text(out, "}\n");
}

static void add_inbound(struct buffer *out, const struct network_policy *policy)
{
    buffer_append_text(out, "chain inbound {\n");
    for (size_t i = 0; i < policy->inbound_count; i++) {
        const struct inbound_rule *rule = &policy->inbound[i];
        for (size_t j = 0; j < LARGER(rule->sources.count, 1); j++) {
            if (rule->sources.count > 0)
                add_match(out, "saddr", rule->sources.items[j]);
            add_redirect(out, rule->ports, PORT_INBOUND);
        }
    }
    buffer_append_text(out, "}\n");
}

/* `kubectl port-forward` has the engine dial loopback in this namespace, which skips prerouting.
 * The dialler is not root, so a rule of its own for loopback is not led back into the sandbox. */
static void add_port_forward(struct buffer *out, const struct network_policy *policy)
{
    if (policy->inbound_count > 0)
        buffer_append_text(out, "chain port_forward {\n"
                                "  type nat hook output priority -100\n"
                                "  ip daddr 127.0.0.1 meta skuid 0 goto inbound\n"
                                "}\n");
}

/* A redirect to the port that a connection has already leaves no trace on it. */
static void add_inbound_to_listener(struct buffer *out, const struct network_policy *policy)
{
    buffer_append_text(out, "chain inbound_to_listener {\n");
    for (size_t i = 0; i < policy->inbound_count; i++) {
        const struct inbound_rule *rule = &policy->inbound[i];
        if (rule->ports.first > PORT_INBOUND || rule->ports.last < PORT_INBOUND)
            continue;
        for (size_t j = 0; j < LARGER(rule->sources.count, 1); j++) {
            if (rule->sources.count > 0)
                add_match(out, "saddr", rule->sources.items[j]);
            buffer_printf(out, "iifname != \"lo\" tcp dport %d accept\n", PORT_INBOUND);
        }
    }
    buffer_append_text(out, "}\n");
}

/* Packets are rejected before routing, which would drop them in silence where there is no route. */
static void add_hooks(struct buffer *out)
{
    /* clang-format off */
    buffer_printf(out,
        "chain divert {\n"
        "  type nat hook prerouting priority -100\n"
        "  " FROM_SANDBOX " ip daddr " SYNTHETIC_RANGE " goto to_names\n"
        "  " FROM_SANDBOX " goto to_addresses\n"
        "  goto inbound\n"
        "}\n"
        "chain from_sandbox {\n"
        "  meta pkttype != host drop\n"
        "  ip saddr != " SANDBOX_ADDRESS " drop\n"
        "  ip6 saddr != " SANDBOX_ADDRESS6 " drop\n"
        "  ct status dnat tcp dport %d accept\n"
        "  ct direction reply meta l4proto tcp accept\n"
        "  ip daddr " GATEWAY_ADDRESS " tcp dport %d accept\n"
        "  ip daddr " GATEWAY_ADDRESS " udp dport %d accept\n"
        "  ct state related drop\n"
        "  tcp flags & (syn | ack) != syn reject with tcp reset\n"
        "  log group %d snaplen 128 queue-threshold 1\n"
        "  meta l4proto tcp reject with tcp reset\n"
        "  reject\n"
        "}\n"
        "chain guard {\n"
        "  type filter hook prerouting priority 0\n"
        "  " FROM_SANDBOX " goto from_sandbox\n"
        "  ip daddr " GATEWAY_ADDRESS " drop\n"
        "  ct status dnat accept\n"
        "  ct direction reply accept\n"
        "  jump inbound_to_listener\n"
        /* The kernel refuses it. The rate keeps outsiders from using up the budget of denials. */
        "  iifname != \"lo\" tcp flags & (syn | ack) == syn limit rate 1/second burst 20 packets"
        " log prefix \"" INBOUND_LOG_PREFIX "\" group %d snaplen 128 queue-threshold 1\n"
        "  tcp dport %d-%d reject with tcp reset\n"
        "}\n"
        /* The one socket on which the gateway may choose where to send. */
        "chain dns_replies {\n"
        "  type filter hook output priority -300\n"
        "  meta mark %d ip daddr != " SANDBOX_ADDRESS " drop\n"
        "}\n"
        "chain no_forwarding {\n"
        "  type filter hook forward priority 0; policy drop\n"
        "}\n",
        PORT_OUTBOUND, PORT_DNS, PORT_DNS, REJECT_LOG_GROUP, REJECT_LOG_GROUP, PORT_OUTBOUND, PORT_INBOUND,
        DNS_REPLY_MARK);
    /* clang-format on */
}

static int run_nft(const char *rules, struct error *err)
{
    ARENA(arena);
    const char *nft = program_find(&arena, "nft");
    if (!nft)
        return fail(err, -ENOPKG, "nft is not installed (it is in the package nftables)");
    CLOSED int input = fd_from_bytes("rules", rules, span_of_text(rules).size);
    if (input < 0)
        return fail_code(err, input, "cannot store the rules");
    struct spawn spawn = { .argv = (const char *[]){ nft, "-f", "-", NULL },
                           .fds = &input,
                           .fd_count = 1 };
    return process_run(&spawn, NFT_TIMEOUT_MS, NULL, err);
}

int firewall_load(const struct profile *profile, bool asking, struct error *err)
{
    /* Otherwise only the first few UDP packets would be refused at once, and the rest time out. */
    file_set(AT_FDCWD, "/proc/sys/net/ipv4/icmp_ratemask", "0");

    BUFFER(rules);
    buffer_append_text(&rules, REMOVE_TABLE "table inet runmoat {\n");
    add_names(&rules, profile, asking);
    add_addresses(&rules, &profile->network, asking);
    add_inbound(&rules, &profile->network);
    add_port_forward(&rules, &profile->network);
    add_inbound_to_listener(&rules, &profile->network);
    add_hooks(&rules);
    buffer_append_text(&rules, "}\n");
    int r = run_nft(rules.data, err);
    return r < 0 ? fail_within(err, r, "cannot load the sandbox's firewall") : 0;
}

static void add_subnet(struct buffer *out, const struct ifaddrs *link)
{
    if (!link->ifa_addr || link->ifa_addr->sa_family != AF_INET || !link->ifa_netmask ||
        text_is(link->ifa_name, "lo") || text_is(link->ifa_name, OUTER_LINK))
        return;
    uint32_t address = ntohl(((const struct sockaddr_in *)link->ifa_addr)->sin_addr.s_addr);
    uint32_t mask = ntohl(((const struct sockaddr_in *)link->ifa_netmask)->sin_addr.s_addr);
    buffer_append_text(out, "add rule inet runmoat to_peers ");
    add_match(out, "daddr",
              (struct address_range){ address_of_ipv4(address & mask),
                                      96 + (unsigned)__builtin_popcount(mask) });
    add_redirect(out, all_ports, PORT_OUTBOUND);
}

int firewall_open_subnets(struct buffer *loaded, struct error *err)
{
    BUFFER(rules);
    struct ifaddrs *links;
    if (getifaddrs(&links) < 0)
        return fail_errno(err, "cannot list the engine's interfaces");
    buffer_append_text(&rules, "flush chain inet runmoat to_peers\n");
    for (const struct ifaddrs *link = links; link; link = link->ifa_next)
        add_subnet(&rules, link);
    freeifaddrs(links);
    if (text_is(rules.data, buffer_text(loaded)))
        return 0;
    int r = run_nft(rules.data, err);
    if (r < 0)
        return fail_within(err, r, "cannot open the firewall to the sandbox's peers");
    buffer_free(loaded);
    buffer_append_text(loaded, rules.data);
    return 0;
}

/* A NULL `chain` makes one of the marks around a transaction. */
static void add_to_batch(struct buffer *batch, uint16_t type, const char *chain, bool confirm)
{
    struct netlink_request request;
    struct nfgenmsg header = { chain ? NFPROTO_INET : AF_UNSPEC, NFNETLINK_V0,
                               htons(NFNL_SUBSYS_NFTABLES) };
    struct nlmsghdr *message = netlink_begin(&request, type, 0, &header, sizeof(header));
    message->nlmsg_flags = NLM_F_REQUEST | (confirm ? NLM_F_ACK : 0);
    if (chain) {
        mnl_attr_put_strz(message, NFTA_RULE_TABLE, "runmoat");
        mnl_attr_put_strz(message, NFTA_RULE_CHAIN, chain);
    }
    buffer_append(batch, message, message->nlmsg_len);
}

/* Deleting a rule that is not named empties its chain. Any error comes before the confirmation. */
int firewall_seal(int socket)
{
    BUFFER(batch);
    const uint16_t flush = NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_DELRULE;
    add_to_batch(&batch, NFNL_MSG_BATCH_BEGIN, NULL, false);
    add_to_batch(&batch, flush, "to_names", false);
    add_to_batch(&batch, flush, "to_addresses", true);
    add_to_batch(&batch, NFNL_MSG_BATCH_END, NULL, false);
    if (send(socket, batch.data, batch.size, 0) < 0)
        return negative_errno();
    return netlink_await(socket, NULL, NULL);
}

void firewall_remove(void)
{
    struct error ignored;
    run_nft(REMOVE_TABLE, &ignored);
}
