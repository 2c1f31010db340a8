/* Runs the probe through an engine, as a careless caller would.
 *
 * The entry may turn out to be runc. So the probe is given nothing of the host's but a directory
 * and a listener that are made for it here. */
#pragma once

#include "admin/doctor/doctor.h"
#include "profiles/profile.h"

struct probe_target {
    const struct engine_type *engine;
    const struct runtime_entry *entry;
    const char *program, *socket, *audit_log;
    struct profile profile;
    const char *reinstall; /* what mends the entry */
};

struct probe {
    struct arena *arena;
    const struct probe_target *target;
    const char *client;    /* docker or ctr */
    const char *directory; /* holds root/, and host/ to mount */
    const char *name;      /* of its image and its container */
    bool has_image;
    int listener;
    const char *address, *port; /* the listener's, or NULL if the engine has no network */

    const char *id;        /* of the last run's container, or NULL */
    struct buffer printed; /* by that run */
};
#define PROBE(name) CLEANUP(probe_close) struct probe name = { .listener = -1 }

MUST_CHECK int probe_open(struct arena *arena, const struct probe_target *target,
                          struct probe *probe, struct error *err);
/* With `greedy`, asks for privileges, a host mount and a secret. */
MUST_CHECK int probe_run(struct probe *probe, bool greedy, struct error *err);
/* Has the entry's program run it with no engine and a runsc that does not exist. */
MUST_CHECK int probe_run_without_runsc(struct probe *probe, struct error *err);
/* A number that the last run printed, or UINT64_MAX. */
uint64_t probe_saw(const struct probe *probe, const char *name);
bool probe_reached_listener(const struct probe *probe);
void probe_close(struct probe *probe);

/* Runs the probe through the target, and reports a verdict on each of runmoat's promises. */
void check_promises(struct doctor *doctor, const struct probe_target *target);
