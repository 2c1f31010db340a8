#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Appends the workload's filter, as the array of struct sock_filter that the launcher loads. */
MUST_CHECK int seccomp_compile_workload(struct buffer *out, struct error *err);
