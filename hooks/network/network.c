#include "hooks/network/network.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "hooks/network/control.h"
#include "hooks/network/firewall.h"
#include "hooks/network/link.h"
#include "hooks/network/mesh.h"
#include "hooks/network/netlink.h"
#include "hooks/network/peers.h"
#include "hooks/network/supervisor.h"
#include "profiles/egress.h"

/* Above the ranges of people, services, subordinate ids and systemd's containers. */
#define GATEWAY_USER_BASE 0x70000000U
#define DIALLER_USER_BASE 0x78000000U
#define GATEWAY_USER_MASK 0x07ffffffU

struct network {
    const struct profile *profile;
    int host_namespace, outer_namespace, inner_namespace;
    int outer_netlink, inner_netlink;
    int netfilter; /* once it is sealed */
    bool use_host;
    bool borrowed; /* the outer namespace is the engine's, and outlives us */
    bool has_firewall;
    int names; /* START_FD_NAMES */
    struct secrets secrets;
    struct supervisor supervisor;
};

static int open_own_namespace(void)
{
    return file_open(AT_FDCWD, "/proc/thread-self/ns/net", O_RDONLY, 0, 0);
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
    int r = network->host_namespace;
    if (r < 0)
        return fail_code(err, r, "cannot open the host's network namespace");
    if (engine_namespace >= 0 && same_namespace(engine_namespace, network->host_namespace))
        network->use_host = true;
    network->borrowed = engine_namespace >= 0 && !network->use_host;
    if ((network->borrowed ? setns(engine_namespace, CLONE_NEWNET) : unshare(CLONE_NEWNET)) < 0)
        return fail_errno(err, "cannot enter the sandbox's outer network namespace");

    network->outer_namespace = open_own_namespace();
    network->outer_netlink = netlink_open(NETLINK_ROUTE);
    r = SMALLER(network->outer_namespace, network->outer_netlink);
    return r < 0 ? fail_code(err, r, "cannot open the sandbox's outer network namespace") : 0;
}

int network_enter(const struct profile *profile, int engine_namespace, bool use_host,
                  struct network **ret, struct error *err)
{
    struct network *network = must_calloc(1, sizeof(*network));
    *network = (struct network){
        .profile = profile,
        .use_host = use_host,
        .names = -1,
        .outer_namespace = -1,
        .inner_namespace = -1,
        .outer_netlink = -1,
        .inner_netlink = -1,
        .netfilter = -1,
        .secrets = { profile },
        .supervisor = { { profile, &network->secrets },
                        .control = -1,
                        .errors = -1,
                        .dialler = -1,
                        .pidfd = -1,
                        .containers = -1 },
    };
    int r = enter_outer(network, engine_namespace, err);
    if (r >= 0 && network->borrowed)
        r = mesh_check_absent(err);
    if (r < 0) {
        network_close(network, NULL);
        return r;
    }
    *ret = network;
    return 0;
}

void network_find_peers(struct network *network, const char *id, const char *engines_file)
{
    network->supervisor.id = id;
    if (network->profile->network.peers && !network->use_host)
        network->supervisor.containers = peers_open_directory(id, engines_file);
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

static int spawn_gateway(struct network *network, struct error *err)
{
    /* No two live namespaces have the same inode, so no two gateways have the same user. */
    struct stat inner;
    if (fstat(network->inner_namespace, &inner) < 0)
        return fail_errno(err, "cannot choose the gateway's user");
    struct gateway_setup setup = {
        .user = GATEWAY_USER_BASE + (inner.st_ino & GATEWAY_USER_MASK),
        .dialler_user = DIALLER_USER_BASE + (inner.st_ino & GATEWAY_USER_MASK),
        .host_namespace = network->host_namespace,
        .dial_from_host = network->use_host,
    };
    return supervisor_spawn(&network->supervisor, &setup, err);
}

int network_prepare(struct network *network, sd_event *event,
                    const struct network_reporter *reporter, struct error *err)
{
    network->supervisor.reports.reporter = *reporter;
    int r = spawn_gateway(network, err);
    return r < 0 ? r : supervisor_watch(&network->supervisor, event, err);
}

int network_add_link(struct network *network, struct error *err)
{
    network->has_firewall = true;
    return link_create(network->outer_netlink, network->inner_netlink, network->inner_namespace,
                       egress_names_ipv6(&network->profile->network), err);
}

/* A copy, so that the gateway holds no file of the host's. An unreadable one counts as empty. */
static int copy_file(const char *path)
{
    BUFFER(text);
    if (path && file_read(AT_FDCWD, path, RESOLVER_FILE_MAX, &text) < 0)
        buffer_free(&text);
    return fd_from_bytes("copy", text.data, text.size);
}

/* Any other pick leaves the firewall as the profile has it, since a later one may be wider. */
static int close_if_sealed(struct network *network, const struct pick *pick)
{
    if (!pick->sealed || network->netfilter >= 0)
        return 0;
    network->netfilter = netlink_open(NETLINK_NETFILTER);
    return network->netfilter < 0 ? network->netfilter : firewall_seal(network->netfilter);
}

int network_set_names(struct network *network, struct span names, struct error *err)
{
    int file = network->names = memfd_create("names", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || ftruncate(file, NAMES_FILE_SIZE) < 0 ||
        fcntl(file, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 ||
        fd_write_all(file, names.data, names.size) < 0)
        return fail_errno(err, "cannot make the gateway's table of names");
    return 0;
}

void network_get_names(const struct network *network, struct buffer *out)
{
    char piece[4096];
    for (size_t size = sizeof(piece); size == sizeof(piece);) {
        ssize_t got = pread(network->names, piece, sizeof(piece), (off_t)out->size);
        size = strnlen(piece, (size_t)LARGER(got, 0));
        buffer_append(out, piece, size);
    }
}

int network_start(struct network *network, sd_event *event, const char *hostname,
                  const char *resolv_source, const char *hosts_source, const struct pick *pick,
                  struct error *err)
{
    int r = close_if_sealed(network, pick);
    if (r < 0)
        return fail_code(err, r, "cannot seal the sandbox's firewall");
    CLEANUP(fd_list_close) struct fd_list files = { .count = START_FD_COUNT };
    const char *resolv_conf = resolv_source ?: "/etc/resolv.conf";
    /* The dialler has its own copy, since the gateway could change a shared one. */
    CLOSED int diallers = network->supervisor.dialler >= 0 ? copy_file(resolv_conf) : -1;
    files.fds[START_FD_RESOLV] = copy_file(resolv_conf);
    files.fds[START_FD_CALLER_HOSTS] = copy_file(hosts_source);
    files.fds[START_FD_OWN_HOSTS] = copy_file(network->use_host ? "/etc/hosts" : NULL);
    files.fds[START_FD_NAMES] =
        network->names < 0 ? copy_file(NULL) : fcntl(network->names, F_DUPFD_CLOEXEC, 0);
    return supervisor_start(&network->supervisor, event, hostname, pick, &files, diallers, err);
}

enum network_change network_change(struct network *network, const struct pick *pick)
{
    if (close_if_sealed(network, pick) < 0)
        return network_give_up(network);
    return supervisor_change(&network->supervisor, pick);
}

enum network_change network_give_up(struct network *network)
{
    return supervisor_give_up(&network->supervisor);
}

int network_enable_asking(struct network *network, struct error *err)
{
    network->supervisor.reports.asking = true;
    int r = supervisor_tell(&network->supervisor, "asking");
    return r < 0 ? fail_code(err, r, "cannot reach the gateway") : 0;
}

void network_answer(struct network *network, bool allow)
{
    if (network->supervisor.reports.question_open)
        supervisor_answer(&network->supervisor, allow);
    network->supervisor.reports.question_open = false;
}

void network_leave_unanswered(struct network *network)
{
    struct reports *reports = &network->supervisor.reports;
    if (!reports->question_open)
        return;
    reports->question_open = false;
    reports->questions--;
    supervisor_leave_unanswered(&network->supervisor);
}

void network_begin_exec(struct network *network, bool call)
{
    if (!network || !network->supervisor.source)
        return;
    network->supervisor.reports.exec_notices = 0;
    supervisor_tell(&network->supervisor, call ? "call" : "exec");
}

int network_set_secret(struct network *network, const char *broker, struct span secret,
                       struct error *err)
{
    return secrets_give(&network->secrets, broker, secret, err);
}

void network_withhold_secret(struct network *network, const char *broker)
{
    const struct broker *found = broker_find(&network->profile->brokers, broker);
    if (found)
        network->secrets.withheld[found - network->profile->brokers.items] = true;
}

void network_close(struct network *network, struct json *totals)
{
    if (!network)
        return;
    supervisor_stop(&network->supervisor, totals);
    secrets_free(&network->secrets);
    /* The firewall stays for as long as the link does. */
    if (network->borrowed && network->has_firewall && link_remove(network->outer_netlink) >= 0)
        firewall_remove();
    fd_close(&network->names);
    fd_close(&network->host_namespace);
    fd_close(&network->outer_namespace);
    fd_close(&network->inner_namespace);
    fd_close(&network->outer_netlink);
    fd_close(&network->inner_netlink);
    fd_close(&network->netfilter);
    free(network);
}
