/* A thread that moves a disk scratch's ballast, so that some free space, the reserve, stays ahead
 * of the workload. A late move can make a write fail, but never loses one.
 *
 *     busy ── a quiet second ──> watching ── another ──> idle
 *       ^                            │                     │
 *       └────── a file is opened or otherwise used ────────┘
 *
 * A busy sandbox has a large reserve, and the thread looks at it often. An idle one has a small
 * reserve, and the thread sleeps. The open that wakes it waits until the reserve is large again.
 * Both are shares of the host's free space, so neighbours always find some left.
 *
 * A process has at most one. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "hooks/ballast.h"

#define RESERVE_FAILURE "scratch failed, and its files are lost: check the disk of /var/lib/runmoat"

/* `path` is where the image is mounted, and its parent holds every overlay on it. `counters` is its
 * directory in /sys/fs/ext4. Once this succeeds, the thread owns the descriptors. */
MUST_CHECK int reserve_start(const struct ballast *ballast, const char *path, int counters,
                             struct error *err);

/* Whether the image has lost a write or is damaged. From then on, all that uses it gets EIO. */
bool reserve_disk_failed(void);
/* Stops the image that holds the open `file`: nothing more is written, and all use gets EIO. */
void reserve_shut_down(int file);
/* A descriptor that becomes readable when that is found, or -1 if there is no thread. */
int reserve_failure_event(void);
