#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* Appends the workload's filter, as the array of struct sock_filter that the launcher loads.
 *
 * A sandbox that `writes_host` can make no file setuid or setgid. Our own mounts ignore those bits,
 * but the host's view of the same directory would honour them. */
void seccomp_workload_filter(struct buffer *out, bool writes_host, bool ptrace);
