/* A container's state, in <root>/<id>/:
 *
 *     runmoat.json   what `create` decided; never changed
 *     ledger         see shim/ledger.h
 *     lock           held by the monitor for as long as it lives. It has a copy of the record's
 *                    summary, from which `delete --force` works if the record is damaged
 *     pick           what its caller last picked from the network, if anything
 *     control        the monitor's socket
 *     figures        of a pod: the id of the member that has its figures */
#pragma once

#include "hooks/cgroup/cgroup.h"
#include "shim/bundle.h"
#include "shim/ledger.h"
#include "shim/runsc/runsc.h"

#define STATE_CONTROL "control"
#define STATE_PICK "pick"
#define PICK_FILE_VERSION 1
#define STATE_DAMAGED (-EUCLEAN)

struct state {
    struct arena *arena;
    const char *root, *id;
    int directory;
    struct ledger *ledger;

    const char *bundle, *rootfs, *created, *audit_log;
    /* The profile as it was at `create`. Editing its file changes no running sandbox. */
    const char *profile_name;
    const struct json *profile;
    const char *class_profile; /* the one that the engine named, if pods.namespaces chose another */
    struct runsc runsc;
    struct cgroup cgroup;
    bool stands_aside; /* a member whose `cgroup` is not its pod's: see shim/container/pod.h */
    enum role role;
    const char *pod_id, *pod_uid;
    const char *name; /* its engine's for it, or NULL */
    struct pod_name pod;
    bool stdio_at_start;
    const struct json *exec_context;
    const struct json *process; /* the defaults of an exec that has no process file */
};
#define NO_STATE ((struct state){ .directory = -1 })
#define STATE(name) CLEANUP(state_close) struct state name = NO_STATE

MUST_CHECK int state_check_id(const char *id, struct error *err);

/* Stores a new container, from the fields of `state` but `directory` and `ledger`. */
MUST_CHECK int state_create(struct state *state, struct error *err);
/* -ENOENT if there is no such container. STATE_DAMAGED if its record or its ledger is missing,
 * unreadable or of a later release. */
MUST_CHECK int state_open(struct arena *arena, const char *root, const char *id, struct state *ret,
                          struct error *err);
/* Opens what can be read of a container that state_open refused. `rootfs` is NULL if nothing of the
 * record can, and else at least its strings and role are set. `ledger` may be NULL. Returns false
 * if there is no directory of runmoat's. */
bool state_salvage(struct arena *arena, const char *root, const char *id, struct state *ret);
/* The state of the container that owns the sandbox: a member's pod, or else the same one. */
MUST_CHECK int state_open_sandbox(const struct state *state, struct state *ret, struct error *err);
/* Every container's id, sorted and ended by NULL. Some may be half made or half removed. */
const char **state_list(struct arena *arena, const char *root);
/* Also what a killed `create` left. Leaves another runtime's container of that id alone. */
MUST_CHECK int state_remove(const char *root, const char *id, struct error *err);
void state_close(struct state *state);

/* Marks the calling process as the monitor until it ends. */
MUST_CHECK int state_claim(const struct state *state, struct error *err);
/* A pidfd of the monitor, or -ESRCH. Never call it in that monitor: it would drop the lock. */
MUST_CHECK int state_open_monitor(const struct state *state);
/* The same holds for these two. This is the `monitor` of hooks/namespace.h. */
MUST_CHECK int state_open_stage(const struct state *sandbox);
enum status state_status(const struct state *state);
/* Whether the clock of this sandbox has run out. */
bool state_has_expired(const struct state *sandbox);
/* Of a stopped container. */
int state_exit_status(const struct state *state);

const char *status_name(enum status status);
/* The state as the OCI specification prints it, and gives it to hooks. */
struct json *state_to_oci(const struct state *state, enum status status);
