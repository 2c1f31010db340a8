#include "gateway/confine.h"

#include <grp.h>
#include <seccomp.h>
#include <sys/capability.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"

/* clang-format off */
static const int plain_calls[] = {
    SCMP_SYS(read), SCMP_SYS(write), SCMP_SYS(writev), SCMP_SYS(splice), SCMP_SYS(pipe2),
    SCMP_SYS(close), SCMP_SYS(dup3), SCMP_SYS(fcntl), SCMP_SYS(pread64), SCMP_SYS(memfd_create),

    SCMP_SYS(accept4), SCMP_SYS(shutdown), SCMP_SYS(recvfrom),
    SCMP_SYS(recvmsg), SCMP_SYS(sendto), SCMP_SYS(sendmsg), SCMP_SYS(getsockopt),
    SCMP_SYS(setsockopt), SCMP_SYS(getsockname), SCMP_SYS(getpeername),

    SCMP_SYS(epoll_ctl), SCMP_SYS(epoll_wait), SCMP_SYS(epoll_pwait), SCMP_SYS(epoll_pwait2),
    SCMP_SYS(poll), SCMP_SYS(ppoll), SCMP_SYS(timerfd_create), SCMP_SYS(timerfd_settime),
    SCMP_SYS(clock_gettime), SCMP_SYS(gettimeofday), SCMP_SYS(time),

    SCMP_SYS(brk), SCMP_SYS(munmap), SCMP_SYS(mremap), SCMP_SYS(madvise), SCMP_SYS(futex),
    SCMP_SYS(getrandom), SCMP_SYS(getpid), SCMP_SYS(gettid), SCMP_SYS(rt_sigprocmask),
    SCMP_SYS(rt_sigreturn), SCMP_SYS(restart_syscall), SCMP_SYS(exit), SCMP_SYS(exit_group),
};
/* clang-format on */

/* No new code. */
static const struct {
    int call;
    struct scmp_arg_cmp condition;
} narrowed_calls[] = {
    { SCMP_SYS(mmap), { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
    { SCMP_SYS(mprotect), { 2, SCMP_CMP_MASKED_EQ, PROT_EXEC, 0 } },
    { SCMP_SYS(ioctl), { 1, SCMP_CMP_EQ, FIONREAD } },
    { SCMP_SYS(ioctl), { 1, SCMP_CMP_EQ, TIOCOUTQ } },
    { SCMP_SYS(ioctl), { 1, SCMP_CMP_EQ, SIOCGIFNAME } },
};

static int set_limits(struct error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) < 0 ||
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max }) < 0 ||
        setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 }) < 0)
        return fail_errno(err, "cannot set its limits");
    return 0;
}

/* The new root is an empty, read-only filesystem that is mounted nowhere, so it has no parent. */
static int leave_files(struct error *err)
{
    CLOSED int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    CLOSED int root =
        context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0
            ? -1
            : fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOEXEC);
    if (root < 0 || fchdir(root) < 0 || chroot(".") < 0)
        return fail_errno(err, "cannot leave the host's files");
    return 0;
}

static int drop_privilege(uid_t user, struct error *err)
{
    for (cap_value_t capability = 0; capability < cap_max_bits(); capability++)
        if (cap_drop_bound(capability) < 0)
            return fail_errno(err, "cannot drop its capabilities");
    if (setgroups(0, NULL) < 0 || setresgid(user, user, user) < 0 ||
        setresuid(user, user, user) < 0)
        return fail_errno(err, "cannot become user %u", user);

    cap_t none = cap_init();
    int r = none ? cap_set_proc(none) : -1;
    cap_free(none);
    if (r < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return fail_errno(err, "cannot drop its capabilities");
    if (setuid(0) == 0 || setgid(0) == 0)
        return fail(err, -EPERM, "it could become root again");
    return 0;
}

/* Only TCP and UDP. In the host's namespace a Unix socket would reach the host's services, and a
 * rarer protocol would load its kernel module. */
static int allow_sockets(scmp_filter_ctx filter, int family)
{
    static const int types[] = { SOCK_STREAM, SOCK_DGRAM };
    int r = 0;
    for (size_t i = 0; r >= 0 && i < LENGTH(types); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socket), 3,
                             SCMP_A0(SCMP_CMP_EQ, family),
                             SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, types[i]), SCMP_A2(SCMP_CMP_EQ, 0));
    return r;
}

static int allow_dialling(scmp_filter_ctx filter)
{
    int r = allow_sockets(filter, AF_INET);
    if (r >= 0)
        r = allow_sockets(filter, AF_INET6);
    if (r >= 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(connect), 0);
    if (r >= 0)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, SCMP_SYS(socketpair), 2,
                             SCMP_A0(SCMP_CMP_EQ, AF_UNIX),
                             SCMP_A1(SCMP_CMP_MASKED_EQ, 0xf, SOCK_SEQPACKET));
    return r;
}

/* libseccomp also sets no_new_privs. */
static int load_filter(enum confinement role, struct error *err)
{
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int r = filter ? 0 : -ENOMEM;
    for (size_t i = 0; r >= 0 && i < LENGTH(plain_calls); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, plain_calls[i], 0);
    for (size_t i = 0; r >= 0 && i < LENGTH(narrowed_calls); i++)
        r = seccomp_rule_add_array(filter, SCMP_ACT_ALLOW, narrowed_calls[i].call, 1,
                                   &narrowed_calls[i].condition);
    if (r >= 0 && role == CONFINE_DIALLER)
        r = allow_dialling(filter);
    if (r >= 0)
        r = seccomp_load(filter);
    seccomp_release(filter);
    return r < 0 ? fail_code(err, r, "cannot load its seccomp filter") : 0;
}

int confine(uid_t user, enum confinement role, struct error *err)
{
    int r = set_limits(err);
    if (r >= 0)
        r = leave_files(err);
    if (r >= 0)
        r = drop_privilege(user, err);
    return r < 0 ? r : load_filter(role, err);
}
