#pragma once

#include "shim/state.h"

/* Opens the pod that a member's plan names, if the member may join it. Annotations are the
 * caller's word, so the claim is checked against our own state. */
MUST_CHECK int pod_open(const struct invocation *call, const struct plan *plan, struct state *ret,
                        struct error *err);

/* An engine takes a container's figures from the cgroup of its pid, and gVisor runs a whole pod in
 * one. So that a pod's containers add up to the pod, only one at a time has its monitor there. The
 * others' monitors stand aside, each in a cgroup that holds nothing else.
 *
 * Whether the member `id` is now that one, since no other that is alive is. */
bool pod_claim_figures(const struct state *pod, const char *id);
