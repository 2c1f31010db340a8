/* gVisor loads a filter only for a process that can gain no privileges, or that has CAP_SYS_ADMIN.
 * sudo must gain them. So under user.setuid the rewriter lends the launcher that capability, and
 * CAP_SETPCAP with which to give it up for good. Meanwhile no process of the workload can trace the
 * launcher or write its memory, since each lacks a capability that it has. */
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

static bool install(const struct sock_fprog *program)
{
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program) == 0;
}

static bool give_up(unsigned lent, int capability)
{
    return !(lent & CAP_TO_MASK(capability)) || prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0;
}

bool install_filter(const struct sock_fprog *program)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return false;
    /* What was lent is inheritable, and what the profile grants is not. */
    unsigned lent = CAP_TO_MASK(CAP_SYS_ADMIN) | sets[0].inheritable;
    /* Older releases give a user other than root none of it. Such a process then gains nothing, so
     * what stays in its bounding set is out of reach. */
    bool installed =
        sets[0].permitted & CAP_TO_MASK(CAP_SYS_ADMIN)
            ? install(program) && give_up(lent, CAP_SYS_ADMIN) && give_up(lent, CAP_SETPCAP)
            : prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && install(program);
    if (!installed || !((sets[0].permitted | sets[0].inheritable) & lent))
        return installed;
    sets[0].permitted &= ~lent;
    sets[0].effective &= ~lent;
    sets[0].inheritable = 0;
    return syscall(SYS_capset, &header, sets) == 0;
}
