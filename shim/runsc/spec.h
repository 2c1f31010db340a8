#pragma once

#include "oci/rewrite.h"

/* What runsc calls every sandbox. It never sees two. */
#define RUNSC_SANDBOX_ID "sandbox"

/* Fails if that release of runsc cannot run the plan. */
MUST_CHECK int runsc_check_plan(unsigned release, const struct plan *plan, struct error *err);

/* Adds to the plan's spec what only runsc needs: its namespaces, its cgroup (which may be NULL) and
 * its place in a pod. */
void runsc_complete_spec(const struct plan *plan, const char *cgroup_path);
