#include "hooks/network/network.h"

#include <sched.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/file.h"
#include "hooks/network/firewall.h"
#include "hooks/network/layout.h"
#include "hooks/network/link.h"
#include "hooks/network/netlink.h"

struct network {
    const struct profile *profile;
    int host_namespace, outer_namespace, inner_namespace;
    int outer_netlink, inner_netlink;
    bool use_host;
    bool borrowed; /* the outer namespace is the engine's, and outlives us */
    bool prepared;
};

static int open_own_namespace(void)
{
    return file_open(AT_FDCWD, "/proc/self/ns/net", O_RDONLY, 0, 0);
}

static bool same_namespace(int one, int other)
{
    struct stat a, b;
    /* In doubt it is the host's, which is then left alone. */
    return fstat(one, &a) < 0 || fstat(other, &b) < 0 ||
           (a.st_dev == b.st_dev && a.st_ino == b.st_ino);
}

static int enter_outer(struct network *network, int engine_namespace, struct error *err)
{
    network->host_namespace = open_own_namespace();
    if (network->host_namespace < 0)
        return fail_code(err, network->host_namespace, "cannot open the host's network namespace");
    if (engine_namespace >= 0 && same_namespace(engine_namespace, network->host_namespace))
        network->use_host = true;
    network->borrowed = engine_namespace >= 0 && !network->use_host;
    if ((network->borrowed ? setns(engine_namespace, CLONE_NEWNET) : unshare(CLONE_NEWNET)) < 0)
        return fail_errno(err, "cannot enter the sandbox's outer network namespace");

    network->outer_namespace = open_own_namespace();
    network->outer_netlink = netlink_open(NETLINK_ROUTE);
    int r = SMALLER(network->outer_namespace, network->outer_netlink);
    return r < 0 ? fail_code(err, r, "cannot open the sandbox's outer network namespace") : 0;
}

int network_enter(const struct profile *profile, int engine_namespace, bool use_host,
                  struct network **ret, struct error *err)
{
    struct network *network = must_calloc(1, sizeof(*network));
    *network = (struct network){ .profile = profile,
                                 .use_host = use_host,
                                 .outer_namespace = -1,
                                 .inner_namespace = -1,
                                 .outer_netlink = -1,
                                 .inner_netlink = -1 };
    int r = enter_outer(network, engine_namespace, err);
    if (r < 0) {
        network_close(network, NULL);
        return r;
    }
    *ret = network;
    return 0;
}

int network_make_inner(struct network *network, struct error *err)
{
    if (unshare(CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot make the sandbox's network namespace");
    network->inner_namespace = open_own_namespace();
    network->inner_netlink = netlink_open(NETLINK_ROUTE);
    if (setns(network->outer_namespace, CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot return to the outer network namespace");

    int r = SMALLER(network->inner_namespace, network->inner_netlink);
    if (r >= 0)
        r = link_raise_loopback(network->inner_netlink);
    if (r < 0)
        return fail_code(err, r, "cannot set up the sandbox's network namespace");
    return network->inner_namespace;
}

int network_prepare(struct network *network, struct error *err)
{
    int r = firewall_load(network->profile, err);
    if (r < 0)
        return r;
    network->prepared = true;
    return link_create(network->outer_netlink, network->inner_netlink, network->inner_namespace,
                       false, err);
}

int network_start(UNUSED struct network *network, UNUSED sd_event *event,
                  UNUSED const char *resolv_source, UNUSED const char *hosts_source,
                  UNUSED const struct network_reporter *reporter, UNUSED struct error *err)
{
    return 0;
}

void network_close(struct network *network, UNUSED struct json *totals)
{
    if (!network)
        return;
    /* The firewall stays for as long as the link does. */
    if (network->borrowed && network->prepared && link_remove(network->outer_netlink) >= 0)
        firewall_remove();
    fd_close(&network->host_namespace);
    fd_close(&network->outer_namespace);
    fd_close(&network->inner_namespace);
    fd_close(&network->outer_netlink);
    fd_close(&network->inner_netlink);
    free(network);
}

void network_guest_files(UNUSED const struct profile *profile, const char *hostname,
                         UNUSED const char *resolv_source, UNUSED const char *hosts_source,
                         struct buffer *ret_hosts, struct buffer *ret_resolv)
{
    buffer_append_text(ret_hosts, "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n");
    if (hostname)
        buffer_printf(ret_hosts, SANDBOX_ADDRESS "\t%s\n", hostname);
    buffer_append_text(ret_resolv, "nameserver " GATEWAY_ADDRESS "\noptions ndots:0\n");
}
