/* The workload's entry in its /etc/passwd. */
#pragma once

#include "oci/rewrite.h"

/* Gives the plan's uid an entry with the plan's home, unless it has one: ssh and others look there
 * and not at HOME. `root` is the container's root on the stage. */
MUST_CHECK int accounts_add_workload(int root, const struct plan *plan, struct error *err);

/* Appends /etc/passwd or /etc/group of a hostile root: a regular file of at most 1 MiB. */
MUST_CHECK int accounts_read(int root, const char *path, struct buffer *out);
