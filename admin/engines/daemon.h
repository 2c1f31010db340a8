/* The containerd of this host: whose it is, where its programs are, and what it makes of a
 * configuration. Imports merge differently in each release, so only it can say. */
#pragma once

#include "admin/engines/engine.h"

/* `engine` itself, unless it is containerd and `path` is the configuration of k3s or RKE2. With a
 * NULL `path`, one of those is taken if the host has it, since only CRI reads runtime entries. */
const struct engine_type *daemon_choose(struct arena *arena, const struct engine_type *engine,
                                        const char *path);
/* Such as "containerd" or "ctr". NULL if it is not installed. */
const char *daemon_find_program(struct arena *arena, const struct engine_type *engine,
                                const char *name);
/* Runs `containerd config dump`, which needs no running daemon and no privilege. */
MUST_CHECK int daemon_dump(struct arena *arena, const char *program, const char *path,
                           struct engine_config *ret, struct error *err);
