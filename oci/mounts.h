/* What the passes that plan mounts share. */
#pragma once

#include "oci/pass.h"

#define ALLOW_REMEDY "an operator can list it in mounts.allow"

/* One of the caller's bind mounts. */
struct bind {
    const char *shown;       /* its destination as the caller gave it */
    const char *destination; /* with the image's links followed */
    struct source_facts source;
    bool write; /* the caller did not ask for read-only */
    bool noexec;
};

/* layout.c */

/* Follows the image's links. Returns why nothing may be mounted there, or NULL. */
const char *check_destination(const struct rewrite *rw, const char *path, const char **ret);
/* Replaces an earlier mount at the same destination. */
void plan_mount(struct rewrite *rw, struct planned_mount mount);
struct planned_mount *find_planned(const struct rewrite *rw, const char *destination);
MUST_CHECK int check_mount_count(const struct rewrite *rw);
/* A tmpfs or a volume, which `mount` describes. */
void plan_scratch(struct rewrite *rw, const char *shown, struct planned_mount mount);
/* `size` if it is less than scratch's limit, else 0. */
uint64_t size_within_scratch(const struct rewrite *rw, uint64_t size);
void drop_mount(struct rewrite *rw, const char *shown, const char *remedy, const char *format, ...)
    PRINTF(4, 5);

/* host_paths.c */

/* Plans the mount if mounts.allow covers it and it is safe, and drops it if not. */
void judge_host_path(struct rewrite *rw, const struct bind *bind);
/* The same for a source that is itself a bind mount: judges what is behind it. */
void judge_alias(struct rewrite *rw, const struct bind *bind);
/* Plans it, unless it is a socket, a device or the like. */
void plan_host_mount(struct rewrite *rw, const struct bind *bind, bool write);
const struct mount_rule *find_mount_rule(const struct profile *profile, const char *path);

/* kubelet.c */

/* Returns false if the source is neither in kubelet's directory for this pod, nor an image volume
 * of it. */
bool judge_pod_path(struct rewrite *rw, const struct bind *bind);
