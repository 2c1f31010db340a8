#include "hooks/network/link.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include <linux/if_ether.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>

#include "hooks/network/layout.h"
#include "hooks/network/netlink.h"

/* The link is memory, and gVisor pays by the packet. */
enum {
    LINK_MTU = 65000
};

struct end {
    const char *name;
    const char *ipv4, *ipv6;
    uint8_t hardware[ETH_ALEN];
    bool has_default_route;
};

static const struct end outer_end = {
    OUTER_LINK, GATEWAY_ADDRESS, GATEWAY_ADDRESS6, { 2, 0, 198, 18, 0, 1 }, false,
};
static const struct end inner_end = {
    INNER_LINK, SANDBOX_ADDRESS, SANDBOX_ADDRESS6, { 2, 0, 198, 18, 0, 2 }, true,
};

static struct nlmsghdr *begin_link(struct netlink_request *request, uint16_t type, uint16_t flags,
                                   const char *name, unsigned raised)
{
    struct ifinfomsg header = { .ifi_flags = raised, .ifi_change = raised };
    struct nlmsghdr *message = netlink_begin(request, type, flags, &header, sizeof(header));
    mnl_attr_put_strz(message, IFLA_IFNAME, name);
    return message;
}

static int raise_link(int netlink, const char *name)
{
    struct netlink_request request;
    return netlink_call(netlink, begin_link(&request, RTM_SETLINK, 0, name, IFF_UP), NULL, NULL);
}

int link_raise_loopback(int netlink)
{
    return raise_link(netlink, "lo");
}

int link_remove(int outer)
{
    struct netlink_request request;
    int r = netlink_call(outer, begin_link(&request, RTM_DELLINK, 0, OUTER_LINK, 0), NULL, NULL);
    return r == -ENODEV ? 0 : r;
}

static void put_settings(struct nlmsghdr *message, const struct end *end)
{
    mnl_attr_put(message, IFLA_ADDRESS, sizeof(end->hardware), end->hardware);
    mnl_attr_put_u32(message, IFLA_MTU, LINK_MTU);
    /* The default is a queue for each CPU, and trimming those waits on the kernel. */
    mnl_attr_put_u32(message, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(message, IFLA_NUM_RX_QUEUES, 1);
}

static int add_pair(int outer, int inner_namespace)
{
    struct netlink_request request;
    struct nlmsghdr *message =
        begin_link(&request, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, outer_end.name, 0);
    put_settings(message, &outer_end);
    struct nlattr *info = mnl_attr_nest_start(message, IFLA_LINKINFO);
    mnl_attr_put_strz(message, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(message, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(message, VETH_INFO_PEER);
    mnl_nlmsg_put_extra_header(message, sizeof(struct ifinfomsg));
    mnl_attr_put_strz(message, IFLA_IFNAME, inner_end.name);
    mnl_attr_put_u32(message, IFLA_NET_NS_FD, (uint32_t)inner_namespace);
    put_settings(message, &inner_end);
    mnl_attr_nest_end(message, peer);
    mnl_attr_nest_end(message, data);
    mnl_attr_nest_end(message, info);
    return netlink_call(outer, message, NULL, NULL);
}

/* With a link-local address, the sandbox would believe that it has IPv6. */
static int forgo_link_local(int netlink, const char *name)
{
    struct netlink_request request;
    struct nlmsghdr *message = begin_link(&request, RTM_SETLINK, 0, name, 0);
    struct nlattr *families = mnl_attr_nest_start(message, IFLA_AF_SPEC);
    struct nlattr *ipv6 = mnl_attr_nest_start(message, AF_INET6);
    mnl_attr_put_u8(message, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(message, ipv6);
    mnl_attr_nest_end(message, families);
    int r = netlink_call(netlink, message, NULL, NULL);
    return r == -EAFNOSUPPORT ? 0 : r;
}

static void put_address(struct nlmsghdr *message, uint16_t type, int family, const struct end *end)
{
    struct in6_addr bytes;
    inet_pton(family, family == AF_INET ? end->ipv4 : end->ipv6, &bytes);
    mnl_attr_put(message, type, family == AF_INET ? sizeof(struct in_addr) : sizeof(bytes), &bytes);
}

static int add_address(int netlink, int index, int family, const struct end *end)
{
    struct netlink_request request;
    struct ifaddrmsg header = { .ifa_family = family,
                                .ifa_prefixlen = family == AF_INET ? 30 : 126,
                                .ifa_flags = IFA_F_NODAD,
                                .ifa_index = (unsigned)index };
    struct nlmsghdr *message =
        netlink_begin(&request, RTM_NEWADDR, NLM_F_CREATE, &header, sizeof(header));
    put_address(message, IFA_LOCAL, family, end);
    return netlink_call(netlink, message, NULL, NULL);
}

/* runsc copies permanent entries, so neither side ever has to ask for the other. */
static int add_neighbour(int netlink, int index, int family, const struct end *peer)
{
    struct netlink_request request;
    struct ndmsg header = { .ndm_family = family,
                            .ndm_ifindex = index,
                            .ndm_state = NUD_PERMANENT };
    struct nlmsghdr *message = netlink_begin(&request, RTM_NEWNEIGH, NLM_F_CREATE | NLM_F_REPLACE,
                                             &header, sizeof(header));
    put_address(message, NDA_DST, family, peer);
    mnl_attr_put(message, NDA_LLADDR, sizeof(peer->hardware), peer->hardware);
    return netlink_call(netlink, message, NULL, NULL);
}

static int add_default_route(int netlink, int index, int family, const struct end *peer)
{
    struct netlink_request request;
    struct rtmsg header = { .rtm_family = family,
                            .rtm_table = RT_TABLE_MAIN,
                            .rtm_protocol = RTPROT_STATIC,
                            .rtm_type = RTN_UNICAST };
    struct nlmsghdr *message =
        netlink_begin(&request, RTM_NEWROUTE, NLM_F_CREATE, &header, sizeof(header));
    put_address(message, RTA_GATEWAY, family, peer);
    mnl_attr_put_u32(message, RTA_OIF, (uint32_t)index);
    return netlink_call(netlink, message, NULL, NULL);
}

static int add_family(int netlink, int family, const struct end *end, const struct end *peer)
{
    struct ifreq link = { 0 };
    snprintf(link.ifr_name, sizeof(link.ifr_name), "%s", end->name);
    if (ioctl(netlink, SIOCGIFINDEX, &link) < 0)
        return negative_errno();
    int r = add_address(netlink, link.ifr_ifindex, family, end);
    if (r >= 0)
        r = add_neighbour(netlink, link.ifr_ifindex, family, peer);
    if (r >= 0 && end->has_default_route)
        r = add_default_route(netlink, link.ifr_ifindex, family, peer);
    return r;
}

static int configure(int netlink, const struct end *end, const struct end *peer, bool with_ipv6,
                     struct error *err)
{
    int r = forgo_link_local(netlink, end->name);
    if (r >= 0)
        r = raise_link(netlink, end->name);
    if (r >= 0)
        r = add_family(netlink, AF_INET, end, peer);
    if (r >= 0 && with_ipv6)
        r = add_family(netlink, AF_INET6, end, peer);
    return r < 0 ? fail_code(err, r, "cannot configure the sandbox's link %s", end->name) : 0;
}

int link_create(int outer, int inner, int inner_namespace, bool with_ipv6, struct error *err)
{
    int r = link_remove(outer);
    if (r >= 0)
        r = add_pair(outer, inner_namespace);
    if (r < 0)
        return fail_code(err, r, "cannot create the sandbox's veth pair");
    r = configure(outer, &outer_end, &inner_end, with_ipv6, err);
    return r < 0 ? r : configure(inner, &inner_end, &outer_end, with_ipv6, err);
}
