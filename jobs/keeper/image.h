/* --image: unpacked once, by a confined helper, and kept by its identity. */
#pragma once

#include "profiles/job.h"

#define IMAGE_CACHE "/var/lib/runmoat/cache"

/* Also appends the image's variables to the array `env`. */
MUST_CHECK int image_provide(struct arena *arena, const char *name, const struct job_policy *policy,
                             const char **ret_rootfs, struct json *env, struct error *err);
