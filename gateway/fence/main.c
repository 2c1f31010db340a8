/* runmoat-fence GATEWAY [DIALLER]: starts the gateway so that it can never connect by itself.
 *
 *   monitor ── runs ──> fence ── forks, if the profile lets anything through ──> dialler
 *                         └───── loads a filter, and executes ─────> gateway ── asks ──┘
 *
 * Nothing here depends on what the gateway's program does. It stays in the outer network namespace,
 * and every socket that it will hold is a listener that it inherits or one that the dialler has
 * connected. The filter denies each call that could make another, or give one a new peer. */
#include <fcntl.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fd.h"
#include "gateway/settings.h"
#include "hooks/network/control.h"
#include "hooks/network/netlink.h"

#define DENY SCMP_ACT_ERRNO(EPERM)

/* clang-format off */
static const int denied_calls[] = {
    SCMP_SYS(socket), SCMP_SYS(connect), SCMP_SYS(bind), SCMP_SYS(listen), SCMP_SYS(sendmmsg),
    SCMP_SYS(io_uring_setup), SCMP_SYS(setns), SCMP_SYS(pidfd_getfd), SCMP_SYS(close_range),
};
/* clang-format on */

static const struct {
    int call;
    unsigned count;
    struct scmp_arg_cmp conditions[2];
} denied_uses[] = {
    /* An address would override a UDP socket's peer. The firewall keeps this one to the sandbox. */
    { SCMP_SYS(sendto), 2, { { 0, SCMP_CMP_NE, GATEWAY_FD_DNS_UDP }, { 4, SCMP_CMP_NE, 0 } } },
    /* Fast Open connects. */
    { SCMP_SYS(sendto), 1, { { 3, SCMP_CMP_MASKED_EQ, MSG_FASTOPEN, MSG_FASTOPEN } } },
    /* A filter cannot see this call's address, so it is only for the two Unix sockets. */
    { SCMP_SYS(sendmsg), 1, { { 0, SCMP_CMP_LT, GATEWAY_FD_CONTROL } } },
    { SCMP_SYS(sendmsg), 1, { { 0, SCMP_CMP_GT, GATEWAY_FD_DIALLER } } },
    /* Some options choose a route or a link. */
    { SCMP_SYS(setsockopt), 1, { { 1, SCMP_CMP_NE, SOL_SOCKET } } },
    { SCMP_SYS(setsockopt), 1, { { 2, SCMP_CMP_NE, SO_LINGER } } },
};
_Static_assert(GATEWAY_FD_DIALLER == GATEWAY_FD_CONTROL + 1, "sendmsg's range holds no other");

/* The rules above trust three descriptors by number, so no other socket may get those numbers. */
static int pin(scmp_filter_ctx filter, int fd)
{
    static const struct {
        int call;
        unsigned argument;
    } ways[] = {
        { SCMP_SYS(close), 0 }, { SCMP_SYS(dup2), 1 },    { SCMP_SYS(dup3), 1 },
        { SCMP_SYS(fcntl), 0 }, { SCMP_SYS(fcntl64), 0 }, { SCMP_SYS(ioctl), 0 },
    };
    int r = 0;
    /* The kernel ignores a descriptor's high bits. */
    for (size_t i = 0; r >= 0 && i < LENGTH(ways); i++)
        r = seccomp_rule_add(filter, DENY, ways[i].call, 1,
                             SCMP_CMP(ways[i].argument, SCMP_CMP_MASKED_EQ, UINT32_MAX, fd));
    return r;
}

static int load_filter(struct error *err)
{
    static const int pinned[] = { GATEWAY_FD_CONTROL, GATEWAY_FD_DIALLER, GATEWAY_FD_DNS_UDP };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int r = filter ? 0 : -ENOMEM;
    for (size_t i = 0; r >= 0 && i < LENGTH(denied_calls); i++)
        r = seccomp_rule_add(filter, DENY, denied_calls[i], 0);
    for (size_t i = 0; r >= 0 && i < LENGTH(denied_uses); i++)
        r = seccomp_rule_add_array(filter, DENY, denied_uses[i].call, denied_uses[i].count,
                                   denied_uses[i].conditions);
    for (size_t i = 0; r >= 0 && i < LENGTH(pinned); i++)
        r = pin(filter, pinned[i]);
    if (r >= 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot load its fence") : 0;
}

static bool open_routes_as(int target)
{
    CLOSED int fd = netlink_open(NETLINK_ROUTE);
    return fd >= 0 && dup2(fd, target) >= 0;
}

/* Each process opens its own, or the gateway could take the kernel's answers to the dialler. */
static int open_routes(struct error *err)
{
    CLOSED int outer = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (outer < 0 || !open_routes_as(GATEWAY_FD_OUTER_ROUTES) ||
        setns(FENCE_FD_HOST_NAMESPACE, CLONE_NEWNET) < 0 ||
        !open_routes_as(GATEWAY_FD_HOST_ROUTES) || setns(outer, CLONE_NEWNET) < 0)
        return fail_errno(err, "cannot read the host's routes");
    return 0;
}

/* Returns 1 in the new process, which is the monitor's child, since the gateway reaps none. */
static int fork_dialler(struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start its dialler");
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
    if (pid < 0 || dup2(ends[pid == 0], GATEWAY_FD_DIALLER) < 0)
        return fail_errno(err, "cannot start its dialler");
    close(ends[0]);
    close(ends[1]);
    int r = open_routes(err);
    return r < 0 ? r : pid == 0;
}

static int become(char *program, struct error *err)
{
    execv(program, (char *[]){ program, NULL });
    return fail_errno(err, "cannot run %s", program);
}

/* Returns only if it fails. */
static int run(char *gateway, char *dialler, struct error *err)
{
    int r = dialler ? fork_dialler(err) : 0;
    if (r < 0)
        return r;
    if (r > 0) {
        for (int fd = GATEWAY_FD_DNS_UDP; fd <= GATEWAY_FD_INBOUND; fd++)
            close(fd);
        return become(dialler, err);
    }
    close(FENCE_FD_MONITOR);
    close(FENCE_FD_HOST_NAMESPACE);
    r = load_filter(err);
    if (r >= 0 && dialler && recv(GATEWAY_FD_DIALLER, &(char){ 0 }, 1, 0) != 1)
        return fail(err, -EIO, "its dialler has ended");
    return r < 0 ? r : become(gateway, err);
}

int main(int argc, char **argv)
{
    struct error err;
    if (!settings_begin() || argc < 2)
        return 2;
    run(argv[1], argv[2], &err);
    settings_report_failure(&err);
    return 1;
}
