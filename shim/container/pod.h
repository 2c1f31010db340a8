#pragma once

#include "shim/state.h"

/* Opens the pod that a member's plan names, if the member may join it. Annotations are the
 * caller's word, so the claim is checked against our own state. */
MUST_CHECK int pod_open(const struct invocation *call, const struct profile *profile,
                        const struct plan *plan, struct state *ret, struct error *err);
