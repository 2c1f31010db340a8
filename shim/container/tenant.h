/* pods.namespaces: one RuntimeClass, and a profile for each tenant. */
#pragma once

#include "cli/invocation.h"

/* Replaces `profile`, which is the one that the engine named, with the one that this bundle's pod
 * gets. It stays for anything that is not a pod's, and for a namespace that no pattern matches.
 * `id` is NULL for a preview, which takes the bundle's word. */
MUST_CHECK int tenant_choose_profile(const struct invocation *call, const char *id,
                                     const char *bundle, struct profile *profile,
                                     struct error *err);

/* Whether every profile that pods.namespaces names loads, with its brokers' files. */
MUST_CHECK int tenant_check_profiles(const struct profile *profile, struct error *err);
