/* The filters are compiled during the build, by seccomp_generate.c, which saves every start from
 * it. */
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "profiles/seccomp.h"

static const struct sock_filter workload[] = {
#include "profiles/seccomp_program.h"
};

static const struct sock_filter with_ptrace[] = {
#include "profiles/seccomp_ptrace.h"
};

static const struct sock_filter set_id[] = {
#include "profiles/seccomp_set_id.h"
};

void seccomp_workload_filter(struct buffer *out, bool writes_host, bool ptrace)
{
    /* The two become one program: where the first would allow, it goes on to the second. */
    for (size_t i = 0; writes_host && i < LENGTH(set_id); i++) {
        struct sock_filter step = set_id[i];
        if (step.code == (BPF_RET | BPF_K) && step.k == SECCOMP_RET_ALLOW)
            step = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, LENGTH(set_id) - i - 1);
        buffer_append(out, &step, sizeof(step));
    }
    if (ptrace)
        buffer_append(out, with_ptrace, sizeof(with_ptrace));
    else
        buffer_append(out, workload, sizeof(workload));
}
