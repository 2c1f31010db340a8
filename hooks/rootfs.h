/* A container's root: an overlay of the image, whose changes land on scratch.
 *
 * The image is hostile, so no path here follows one of its links out of the root. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/span.h"

/* Mounts `image` at `path`, with its changes in `changes`/upper, and opens it. That directory
 * may be filled already. With `as_layer` it stays in the plain form that engines read. */
MUST_CHECK int rootfs_mount(const char *image, const char *changes, const char *path, bool as_layer,
                            struct error *err);

/* Makes `name`, whose parent is a real directory, one too, whatever the image has there. A link
 * would let the image choose where a mount lands. */
MUST_CHECK int rootfs_reserve(int root, const char *name, struct error *err);

/* Opens the directory at a clean, link-free `path`. Makes what is missing of it, and lets anyone
 * pass through its parents. */
MUST_CHECK int rootfs_open_directory(int root, const char *path, struct error *err);

/* The same, but it changes the mode of nothing that exists. */
MUST_CHECK int rootfs_make_directory(int root, const char *path, struct error *err);

/* Makes an open directory writable: for everyone, like /tmp, or for its new owner. */
MUST_CHECK int rootfs_grant(int directory, bool sticky, uid_t uid, gid_t gid);

MUST_CHECK int rootfs_write_etc(int root, const char *name, struct span content, struct error *err);
