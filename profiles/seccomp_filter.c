/* The list of calls is in seccomp_generate.c. Compiling it would slow every start. */
#include <linux/filter.h>

#include "profiles/seccomp.h"

static const struct sock_filter program[] = {
#include "profiles/seccomp_program.h"
};

int seccomp_compile_workload(struct buffer *out, UNUSED struct error *err)
{
    buffer_append(out, program, sizeof(program));
    return 0;
}
