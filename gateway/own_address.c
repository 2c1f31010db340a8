#include "gateway/own_address.h"

#include <errno.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/rtnetlink.h>

#include "base/text.h"
#include "hooks/network/control.h"
#include "hooks/network/netlink.h"

struct route {
    bool local;
    int interface;
};

static int on_attribute(const struct nlattr *attribute, void *context)
{
    struct route *route = context;
    if (mnl_attr_get_type(attribute) == RTA_OIF)
        route->interface = (int)mnl_attr_get_u32(attribute);
    return MNL_CB_OK;
}

static int on_route(const struct nlmsghdr *message, void *context)
{
    struct route *route = context;
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    route->local = header->rtm_type == RTN_LOCAL || header->rtm_type == RTN_ANYCAST;
    return mnl_attr_parse(message, sizeof(*header), on_attribute, route);
}

/* In IPVS mode, kube-proxy gives the host the address of every service in the cluster. */
static bool holds_service_addresses(int netlink, int interface)
{
    struct ifreq link = { .ifr_ifindex = interface };
    return ioctl(netlink, SIOCGIFNAME, &link) == 0 && text_is(link.ifr_name, "kube-ipvs0");
}

static bool is_local(int netlink, struct address address)
{
    size_t size = address_is_ipv4(address) ? 4 : 16;
    struct netlink_request request;
    struct rtmsg header = { .rtm_family = size == 4 ? AF_INET : AF_INET6,
                            .rtm_dst_len = size * 8,
                            .rtm_flags = RTM_F_FIB_MATCH };
    struct nlmsghdr *message = netlink_begin(&request, RTM_GETROUTE, 0, &header, sizeof(header));
    mnl_attr_put(message, RTA_DST, size, address.bytes + sizeof(address.bytes) - size);

    struct route route = { .local = true };
    int r = netlink_call(netlink, message, on_route, &route);
    /* No route, or one of the types unreachable, prohibit and blackhole. */
    if (r == -ENETUNREACH || r == -EHOSTUNREACH || r == -EACCES || r == -EINVAL)
        return false;
    return r < 0 || (route.local && !holds_service_addresses(netlink, route.interface));
}

bool address_is_own(struct address address)
{
    return is_local(GATEWAY_FD_HOST_ROUTES, address) || is_local(GATEWAY_FD_OUTER_ROUTES, address);
}
