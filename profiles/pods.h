/* The "pods" part of a profile: which profile the pods of each Kubernetes namespace get. Pure. */
#pragma once

#include "profiles/reader.h"

struct pod_policy {
    const struct json *namespaces; /* an object: a profile's name for each pattern */
};

extern const struct field pod_fields[]; /* struct pod_policy */

/* The profile of the most specific pattern that matches, or NULL if none does. Their order plays no
 * part, since tools that write JSON sort keys. */
MUST_CHECK int pods_find_profile(const struct pod_policy *policy, const char *namespace,
                                 const char **ret, struct error *err);
