/* filesystem.keep: a container's files last in its engine's layer, the upper directory of the
 * engine's overlay. The workload never writes there, so scratch's limits hold.
 *
 *     create    the layer is loaded into scratch, and marked as unsaved. Scratch's upper directory
 *               is mounted over it, read-only, so a commit reads the live files
 *     the end   the monitor saves scratch into the layer, which takes the mark away
 *     delete    unmounts, and saves if the mark is still there
 *
 * That mount keeps scratch alive if the monitor is killed. A mark that the next `create` finds
 * means a loss, which is reported. mirror/mirror.h does the copying. */
#pragma once

#include "shim/state.h"

/* For the creator. Sets the plan's `layer`, if the profile and the engine keep files. */
MUST_CHECK int keep_find_layer(struct arena *arena, const char *id, const struct profile *profile,
                               struct bundle *bundle, struct error *err);
/* `changes` is from keep_copy_changes. */
MUST_CHECK int keep_cover_layer(const struct state *state, const struct profile *profile,
                                const struct bundle *bundle, int changes, struct error *err);
/* For `delete`, once the engine's own mount shows at its root. Fails only if scratch stays
 * mounted. `ret_loss` is set if a save failed. `ret_scratch` may get scratch's last descriptor,
 * which takes long to close if there are many files. */
MUST_CHECK int keep_uncover_layer(const struct state *state, const char **ret_loss,
                                  int *ret_scratch, struct error *err);

/* For the monitor. */
struct keep {
    int engine_root, layer; /* detached mounts */
    bool setuid;
    bool was_unsaved;     /* the run before this one lost files */
    const char *left_out; /* of the load, or NULL */
};

/* In the host's mount namespace. */
MUST_CHECK int keep_open(const struct profile *profile, const struct bundle *bundle,
                         struct keep *ret, struct error *err);
/* Between stage_create and stage_add_container. */
MUST_CHECK int keep_load(struct keep *keep, const struct state *state, struct error *err);
/* Once the stage is built: from now on, changes are the workload's. */
MUST_CHECK int keep_begin(const char *id, struct error *err);
/* A detached, read-only mount of scratch's upper directory. */
MUST_CHECK int keep_copy_changes(const char *id, struct error *err);
/* `again` after a save that was killed. That one runs outside the sandbox's cgroup. */
MUST_CHECK int keep_start_save(const struct keep *keep, const char *id, bool again,
                               struct runsc_task *ret, struct error *err);
/* What a load or a save that succeeded has left out, or NULL. */
const char *keep_left_out(struct arena *arena, const struct runsc_task *task);
