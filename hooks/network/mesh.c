#include "hooks/network/mesh.h"

#include <netinet/in.h>
#include <string.h>

#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4/ip_tables.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/span.h"
#include "base/units.h"
#include "hooks/network/netlink.h"

/* The chains that lead to each one's sidecar. Those of iptables are in nftables' "ip nat", unless
 * the node has legacy iptables. Istio's ambient mode has no sidecar, and none of these. */
static const struct mesh {
    const char *name;
    uint8_t family;
    const char *table, *chain;
} meshes[] = {
    { "Istio", NFPROTO_IPV4, "nat", "ISTIO_REDIRECT" },
    { "Istio", NFPROTO_INET, "istio-proxy-nat", "output" },
    { "Linkerd", NFPROTO_IPV4, "nat", "PROXY_INIT_OUTPUT" },
    { "Consul", NFPROTO_IPV4, "nat", "CONSUL_PROXY_REDIRECT" },
};

static bool nft_has_chain(int socket, const struct mesh *mesh)
{
    struct netlink_request request;
    const struct nfgenmsg header = { mesh->family, NFNETLINK_V0 };
    struct nlmsghdr *message = netlink_begin(&request, NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_GETCHAIN,
                                             0, &header, sizeof(header));
    mnl_attr_put_strz(message, NFTA_CHAIN_TABLE, mesh->table);
    mnl_attr_put_strz(message, NFTA_CHAIN_NAME, mesh->chain);
    return netlink_call(socket, message, NULL, NULL) >= 0;
}

/* The nat table of legacy iptables, as the kernel stores it, or nothing if there is none. */
static int read_legacy_table(struct arena *arena, struct span *ret)
{
    BUFFER(tables);
    *ret = span_of("", 0);
    /* Asking for a table would create it. */
    if (file_read(AT_FDCWD, "/proc/thread-self/net/ip_tables_names", KIB, &tables) < 0 ||
        !strstr(buffer_text(&tables), "nat\n"))
        return 0;
    CLOSED int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct ipt_getinfo info = { "nat" };
    socklen_t size = sizeof(info);
    if (fd < 0 || getsockopt(fd, IPPROTO_IP, IPT_SO_GET_INFO, &info, &size) < 0)
        return negative_errno();
    size = (socklen_t)sizeof(struct ipt_get_entries) + info.size;
    struct ipt_get_entries *entries = arena_array(arena, size, 1);
    memcpy(entries->name, info.name, sizeof(entries->name));
    entries->size = info.size;
    if (getsockopt(fd, IPPROTO_IP, IPT_SO_GET_ENTRIES, entries, &size) < 0)
        return negative_errno();
    *ret = span_of(entries->entrytable, info.size);
    return 0;
}

int mesh_check_absent(struct error *err)
{
    ARENA(arena);
    struct span legacy;
    CLOSED int socket = netlink_open(NETLINK_NETFILTER);
    int r = socket < 0 ? socket : read_legacy_table(&arena, &legacy);
    if (r < 0)
        return fail_code(err, r, "cannot read the rules of the engine's network namespace");
    for (const struct mesh *mesh = meshes; mesh < meshes + LENGTH(meshes); mesh++)
        if (nft_has_chain(socket, mesh) ||
            (mesh->family == NFPROTO_IPV4 &&
             memmem(legacy.data, legacy.size, mesh->chain, strlen(mesh->chain) + 1)))
            return fail(err, -ENOTSUP,
                        "the service mesh %s is not supported: it redirects this pod's connections "
                        "to a sidecar, which cannot take them from inside a sandbox (turn off "
                        "sidecar injection for the pod)",
                        mesh->name);
    return 0;
}
