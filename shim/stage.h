/* The stage: all that runsc is given, laid out in the monitor's own mount namespace. The host never
 * sees these mounts, and the kernel removes them with the monitor.
 *
 *     runsc/                    runsc's state
 *     network                   the inner network namespace
 *     scratch/                  the capped filesystem: each root's changes, and shared directories
 *     containers/ID/            a private bundle: config.json, image/, rootfs/, guest/, mounts/N,
 *                               and behind some of those, a mask (empty-N) or a tmpfs (sized-N).
 *                               With filesystem.keep, changes/ shows the root's upper directory */
#pragma once

#include "shim/bundle.h"

#define STAGE_INNER_NETWORK STAGE_DIRECTORY "/network"
#define STAGE_SCRATCH STAGE_DIRECTORY "/scratch"
#define STAGE_SHARED STAGE_SCRATCH "/shared"

/* Detached copies of the host objects that a plan names. They must be made in the host's mount
 * namespace, and are then carried into the sandbox's. */
struct stage_sources {
    int image, launcher;
    int *mounts; /* for each of the plan's; -1 unless it is MOUNT_HOST */
    size_t count;
    bool restored; /* scratch has the workload's files already */
};
MUST_CHECK int stage_take_sources(struct arena *arena, const struct bundle *bundle,
                                  struct stage_sources *ret, struct error *err);
void stage_sources_close(struct stage_sources *sources);

/* The rest run inside the sandbox's namespaces. */
MUST_CHECK int stage_create(const struct limits *limits, bool on_disk, int inner_network,
                            struct error *err);
MUST_CHECK int stage_add_container(const char *id, const struct plan *plan,
                                   const struct stage_sources *sources, struct error *err);
/* Writes /etc/hosts, /etc/hostname and /etc/resolv.conf. */
MUST_CHECK int stage_write_names(const char *id, const struct plan *plan,
                                 const struct profile *profile, struct error *err);
/* Frees a member's mounts and its share of scratch. */
void stage_remove_container(const char *id);

/* `name` within a container's bundle; "" for the bundle itself. */
const char *stage_path(struct arena *arena, const char *id, const char *name);
/* Where the changes to a container's root land. */
const char *stage_upper_path(struct arena *arena, const char *id);
/* From outside, where `monitor` is the pid of the sandbox's monitor. */
const char *stage_path_through(struct arena *arena, pid_t monitor, const char *path);
