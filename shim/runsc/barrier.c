#include "shim/runsc/barrier.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/membarrier.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/macro.h"

/* gVisor runs on these two, and on both an argument's low half comes first. */
#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(value, steps) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, steps)

/* It loosens none of gVisor's own filters: of several answers, the kernel takes the strictest. */
void barrier_skip_registration(void)
{
    struct sock_filter steps[] = {
        LOAD(arch),
        SKIP_UNLESS(OWN_ARCH, 5),
        LOAD(nr),
        SKIP_UNLESS(SYS_membarrier, 3),
        LOAD(args[0]),
        SKIP_UNLESS(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 1),
        /* An errno of 0. With any other, runsc would print a warning on the workload's stderr. */
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &(struct sock_fprog){ LENGTH(steps), steps });
}
