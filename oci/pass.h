/* What the rewriter's passes share. Each reads the caller's spec and adds to the plan. */
#pragma once

#include "oci/rewrite.h"

#define POD_MEMORY "io.kubernetes.cri.sandbox-memory" /* an annotation */
/* What examples/kubernetes/withhold-secrets.yaml puts in a Secret's place. Everyone knows it, so it
 * must never become a server's password. */
#define WITHHELD_MARK "runmoat-withheld-this-secret"

enum {
    MOUNTS_MAX = 100, /* runsc passes one descriptor for each, and at most 128 in a message */
    VARIABLES_MAX = 16384,
    CHANGES_MAX = 100, /* of those that were asked for, and again of the others */
    NOBODY = 65534
};

struct rewrite {
    struct arena *arena;
    struct error *err;
    const struct profile *profile;
    const struct host_facts *facts; /* NULL for an exec or an update */
    const struct json *container;   /* for an exec, its container's exec_context */

    /* The caller's, already checked against the schema. Any may be NULL. */
    const struct json *spec, *process, *platform, *annotations, *resources;

    struct plan plan;
    struct json *new_process;

    const char *rule; /* the pass that is running */
    struct change **changes_end;
    size_t change_counts[2]; /* by `asked` */

    const char *engine_id;    /* the engine's name for this container */
    bool podman;              /* also with --rootfs, where plan.engine is ENGINE_NONE */
    const char *podman_store; /* or NULL */
    bool privileged;          /* one line has said so, for all that it implies */
    const char *init_mount;   /* where the engine would put its own init, or NULL */
    struct protected_path *protected_paths; /* looked up once */
    bool reachable;                         /* from outside, so a withheld secret gets a stand-in */
    const char *stand_in_key;               /* for those; NULL in a preview */
    struct json *dropped_mounts;            /* their destinations, as the caller gave them */
};

typedef int pass_function(struct rewrite *rw);

pass_function pass_engine, pass_annotations, pass_hostname, pass_hooks;    /* engine.c */
pass_function pass_privileged, pass_devices, pass_namespaces, pass_kernel; /* isolation.c */
pass_function pass_command, pass_user, pass_capabilities;                  /* process.c */
pass_function pass_id_maps;                                                /* id_map.c */
pass_function pass_env;                                                    /* env.c */
pass_function pass_limits, pass_update, pass_rlimits, pass_exec_rlimits;   /* limits.c */
pass_function pass_root;                                                   /* host_paths.c */
pass_function pass_mounts;                                                 /* mounts.c */
pass_function pass_scratch, pass_layout, pass_emit_mounts;                 /* layout.c */
pass_function pass_network;                                                /* network.c */
pass_function pass_restrictions;                                           /* restrictions.c */
pass_function pass_process_settings, pass_platform_settings;               /* unenforced.c */
pass_function pass_resource_settings;                                      /* unenforced.c */

enum origin {
    BY_DEFAULT, /* the engine or the image put it there */
    ASKED
};

/* Records a change. `remedy` may be NULL. */
void note(struct rewrite *rw, enum origin origin, const char *subject, const char *remedy,
          const char *format, ...) PRINTF(5, 6);
/* What an exec need not be told again. */
void changes_remember(const struct change *changes, struct json *exec_context);
/* Gives -EPERM and the reasons if the profile refuses and anything was asked for. */
MUST_CHECK int changes_enforce(const struct rewrite *rw);

/* Keeps what gives an exec the same stand-ins as its container. */
void env_remember(const struct rewrite *rw, struct json *exec_context);

/* A system call that a linux.seccomp refuses and engines' defaults allow, or NULL. */
const char *seccomp_find_own_refusal(struct arena *arena, const struct json *profile);

/* The value of the caller's last variable of that name, or NULL. */
const char *caller_variable(const struct rewrite *rw, const char *name);
/* The caller's entry in linux.namespaces, or NULL. */
const struct json *caller_namespace(const struct rewrite *rw, const char *type);
/* Whether an array has that string. */
bool list_has(const struct json *array, const char *text);
/* Whether `text` is a container's or an anonymous volume's id: 64 hex digits. */
bool is_long_id(const char *text);
