/* Bind mounts made from descriptors, so that no path is looked up twice. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

/* A detached copy of the mount at `fd`, without the mounts below it. It can be attached in any
 * mount namespace. */
MUST_CHECK int mount_copy(int fd);

/* The same, with the mounts below it. */
MUST_CHECK int mount_copy_tree(int fd);

/* Like mount_copy, but of a directory, and with no devices, no setuid and no programs. It is only
 * for reaching files, and cannot be attached. */
MUST_CHECK int mount_copy_inert(int fd);

/* Attaches a copy at `path`, which it creates: private, with no devices and no setuid. */
MUST_CHECK int mount_attach(int copy, const char *path, bool write, struct error *err);

/* mount_copy, then mount_attach. */
MUST_CHECK int mount_bind(int fd, const char *path, bool write, struct error *err);

/* A number that tells this mount from others, or 0. */
uint64_t mount_identity(int directory, const char *path);

/* Attaches a copy over what `target` names. */
MUST_CHECK int mount_cover(int copy, int target);

/* Detaches the mount at `path`, if it is still the one with that identity. */
MUST_CHECK int mount_uncover(const char *path, uint64_t identity);
