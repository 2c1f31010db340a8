/* What no profile can put inside a sandbox: the kernel's and the engines' directories, runmoat's
 * own, and the profile's secrets. */
#pragma once

#include "oci/pass.h"

/* These two fill `rw->protected_paths`. The second needs the plan's rootfs. */
void protect_host(struct rewrite *rw);
void protect_data_root(struct rewrite *rw);
/* Docker's data root or Podman's store, or NULL. */
const char *find_engine_data(const struct rewrite *rw);

/* These two return the rest of a sentence about the source ("holds /run/docker, which is
 * protected"), or NULL. With `through_binds`, a directory that is mounted a second time under
 * another name is seen too. */
const char *find_held(const struct rewrite *rw, const struct source_facts *source,
                      bool through_binds);
const char *find_enclosing(const struct rewrite *rw, const char *path);

/* The nearest <data>/volumes/<name>/_data at or above `path`, or NULL. In Docker's and Podman's
 * data, that holds a user's files and not the engine's. */
const char *find_volume(struct arena *arena, const char *path);
/* The part of `inner` below `outer` in their filesystem, however each is reached, or NULL. */
const char *located_within(const struct rewrite *rw, const struct source_facts *inner,
                           const struct source_facts *outer);
