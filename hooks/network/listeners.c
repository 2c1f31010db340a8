#include "hooks/network/listeners.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_log.h>

#include "base/fd.h"
#include "hooks/network/layout.h"
#include "hooks/network/netlink.h"
#include "profiles/address.h"

static int set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof(value));
}

/* A client's own keepalive ends at the gateway, so ours must hold a NAT open and notice a peer that
 * is gone. */
void socket_tune(int fd)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, 256 * 1024);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 15);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

static int open_listener(const char *host, uint16_t port, int type)
{
    struct address address;
    union socket_address name;
    if (!address_parse(span_of_text(host), &address))
        return -EINVAL;
    socklen_t size = address_to_socket(address, port, &name);
    CLOSED int fd = socket(name.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* The link and its address come later. */
    if (fd < 0 || set_option(fd, IPPROTO_IP, IP_FREEBIND, 1) < 0 ||
        (type == SOCK_STREAM && set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) < 0) ||
        (type == SOCK_DGRAM && set_option(fd, SOL_SOCKET, SO_MARK, DNS_REPLY_MARK) < 0) ||
        (!address_is_ipv4(address) && set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) < 0) ||
        bind(fd, &name.any, size) < 0 || (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0))
        return negative_errno();
    if (type == SOCK_STREAM)
        socket_tune(fd); /* accepted sockets inherit it */
    return fd_take(&fd);
}

static int open_redirect_target(uint16_t port)
{
    int fd = open_listener("::", port, SOCK_STREAM);
    return fd == -EAFNOSUPPORT ? open_listener("0.0.0.0", port, SOCK_STREAM) : fd;
}

static int open_reject_log(void)
{
    CLOSED int fd = netlink_open(NETLINK_NETFILTER);
    if (fd < 0)
        return fd;
    struct netlink_request request;
    struct nfgenmsg header = { AF_UNSPEC, NFNETLINK_V0, htons(REJECT_LOG_GROUP) };
    struct nfulnl_msg_config_cmd command = { NFULNL_CFG_CMD_BIND };
    struct nlmsghdr *message = netlink_begin(&request, NFNL_SUBSYS_ULOG << 8 | NFULNL_MSG_CONFIG, 0,
                                             &header, sizeof(header));
    mnl_attr_put(message, NFULA_CFG_CMD, sizeof(command), &command);
    int r = netlink_call(fd, message, NULL, NULL);
    if (r >= 0)
        r = fd_set_nonblocking(fd);
    return r < 0 ? r : fd_take(&fd);
}

/* The link to the sandbox is memory. Where the host's default is BBR, pacing it would cost a timer
 * for each packet. Every kernel has Reno, and accepted sockets inherit it. */
static void forgo_pacing(int listener)
{
    setsockopt(listener, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof("reno"));
}

int listeners_open(int fds[GATEWAY_FD_COUNT], struct error *err)
{
    fds[GATEWAY_FD_DNS_UDP] = open_listener(GATEWAY_ADDRESS, PORT_DNS, SOCK_DGRAM);
    fds[GATEWAY_FD_DNS_TCP] = open_listener(GATEWAY_ADDRESS, PORT_DNS, SOCK_STREAM);
    fds[GATEWAY_FD_OUTBOUND] = open_redirect_target(PORT_OUTBOUND);
    fds[GATEWAY_FD_INBOUND] = open_redirect_target(PORT_INBOUND);
    fds[GATEWAY_FD_REJECTS] = open_reject_log();
    forgo_pacing(fds[GATEWAY_FD_OUTBOUND]);

    if (fds[GATEWAY_FD_OUTBOUND] == -EADDRINUSE)
        return fail(err, -EADDRINUSE, "another sandbox is using this network namespace");
    if (fds[GATEWAY_FD_REJECTS] < 0)
        return fail_code(err, fds[GATEWAY_FD_REJECTS],
                         "cannot log rejected packets (is the module nfnetlink_log missing?)");
    for (int i = GATEWAY_FD_DNS_UDP; i <= GATEWAY_FD_INBOUND; i++)
        if (fds[i] < 0)
            return fail_code(err, fds[i], "cannot open the gateway's sockets");
    return 0;
}
