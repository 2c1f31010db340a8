/* The rewriter: a pure function from a caller's spec, a profile and facts about the host to a plan.
 * The plan's spec is built afresh from known keys. Nothing of the caller's is edited and forwarded.
 */
#pragma once

#include <sys/types.h>

#include "oci/id_map.h"
#include "profiles/profile.h"

#define SPEC_SIZE_MAX ((size_t)4 * 1024 * 1024)

/* Inside every container: a read-only directory with the launcher and its filter. */
#define GUEST_DIRECTORY "/.runmoat"
#define GUEST_LAUNCHER GUEST_DIRECTORY "/launcher"
#define STAND_IN_PREFIX "stand-in." /* of the files there that take a secret file's place */

/* Inside a job or a session. The inputs are the MOUNT_SHARED of that name. */
#define WORKSPACE "/workspace"
#define WORKSPACE_IN WORKSPACE "/in"
#define WORKSPACE_OUT WORKSPACE "/out"
#define INPUT_NAME "inputs"

/* A host object that a mount names, after every link in its path was followed. */
struct source_facts {
    const char *path;
    mode_t type; /* S_IFDIR, S_IFREG, S_IFSOCK... */
    int handle;  /* pins the object, so that what is mounted is what was judged */
    uint64_t mount_id;
    bool mount_root; /* something is mounted at exactly this path */
    uint64_t size;   /* if that is a tmpfs, its size; else 0 */
    uid_t uid;
    gid_t gid;
    mode_t mode; /* its permissions */
};

struct plan;

/* All that the rewriter may ask of the host. */
struct host_facts {
    const char *id;
    const char *bundle;
    const char *state_root;
    /* The new spec's root is <stage>/rootfs, GUEST_DIRECTORY comes from <stage>/guest, and the
     * source of plan->mounts[N] is <stage>/mounts/N. */
    const char *stage;
    uint64_t open_files_max; /* our own hard RLIMIT_NOFILE */
    bool workspace;          /* it is a job or a session, which no bundle can claim */
    /* Fresh random text. NULL for a preview, which shows a placeholder for each stand-in. */
    const char *random;

    void *context;
    int (*resolve_source)(void *context, const char *path, struct source_facts *ret);
    /* `path` with the links of the image at `rootfs` followed, as far as it exists. */
    int (*resolve_destination)(void *context, const char *rootfs, const char *path,
                               const char **ret);
    /* The same as the workload will see it: in a host mount of the plan, the links are that
     * mount's. */
    int (*resolve_through_mounts)(void *context, const struct plan *plan, const char *path,
                                  const char **ret);
    /* The home that the image's /etc/passwd gives `uid`, or NULL. */
    const char *(*find_home)(void *context, const char *rootfs, uid_t uid);
    /* Whether the image's /etc/group lists the user `uid` as a member of `gid`. */
    bool (*in_image_group)(void *context, const char *rootfs, uid_t uid, gid_t gid);
    /* Like resolve_source, but pins nothing. */
    int (*inspect)(void *context, const char *path, struct source_facts *ret);
    /* "/DEVICE/PATH" within its filesystem, which is the same through any bind mount, or NULL. */
    const char *(*locate)(void *context, const struct source_facts *source);
    bool (*is_host_network)(void *context, const char *namespace_path);
    /* Whether a mount of it can show its owner's files as this user's. */
    bool (*can_swap_owner)(void *context, const struct source_facts *source, uid_t uid, gid_t gid);
    /* The exec_context of a pod's pause container, or NULL. */
    const struct json *(*find_pod_context)(void *context, const char *pod_id);
};

enum engine {
    ENGINE_NONE,
    ENGINE_DOCKER,
    ENGINE_PODMAN,
    ENGINE_CRI
};

enum role {
    ROLE_ALONE,
    ROLE_POD,    /* a pod's pause container, which owns the sandbox */
    ROLE_MEMBER, /* any other container of a pod */
};

enum mount_kind {
    MOUNT_SCRATCH,         /* the image's directory at `destination`, made writable */
    MOUNT_SHARED,          /* an empty directory on scratch, shared within a pod by `name` */
    MOUNT_HOST,            /* the object that `handle` pins */
    MOUNT_TERMINATION_LOG, /* a file on scratch, whose start is copied to `handle` at the end */
    MOUNT_EMPTY_FILE,      /* a mask */
    MOUNT_EMPTY_DIRECTORY, /* a mask, or a read-only tmpfs */
    MOUNT_PART, /* what is at `destination` already: read-only, or only kept from being renamed */
};

struct ownership {
    uid_t uid;
    gid_t gid;
    mode_t mode;
};

struct planned_mount {
    enum mount_kind kind;
    const char *destination; /* clean, and free of the image's links */
    const char *name;        /* one path component */
    const char *source;      /* with MOUNT_HOST, where the handle was found */
    int handle;              /* with MOUNT_SHARED, kubelet's own directory on disk, or -1 */
    bool write;
    bool sticky; /* mode 1777, like /tmp, rather than owned by the workload */
    /* The spec binds it from <stage>/mounts/N. False only for a MOUNT_SCRATCH that is writable
     * already, whose directory must still be made and owned. */
    bool bound;
    /* The spec leaves it out after all: the stage lays it over the host mount that it is in. */
    bool inner;
    bool provided; /* scratch that the caller did not ask for */
    bool tmpfs;    /* the caller asked for one, so its files are never kept */
    bool mask;     /* it is for one of the caller's maskedPaths */
    bool as_is;    /* a kept root has the directory, and its owner and mode would be saved */
    bool noexec;
    bool swap_owner; /* with MOUNT_HOST: what its top's owner has shows as the workload's */
    uint64_t size;   /* its own limit in bytes, within scratch's; or 0 */
    const struct ownership *ownership; /* from a tmpfs's options or an fsGroup, or NULL */
};

/* Something that the caller's spec had and the new one has not, or the reverse. */
struct change {
    const char *rule;    /* the pass that made it: "mounts", "env"... */
    const char *subject; /* a destination, a variable's name... never a secret's value */
    const char *message; /* "dropped mount /data: /home/me/data is a host path" */
    const char *remedy;  /* "an operator can list it in mounts.allow", or NULL if nobody can */
    bool asked;          /* the caller asked for it, as opposed to its engine's defaults */
    struct change *next;
};

struct engine_hook {
    const char *path;
    const char *const *args;
    const char *const *env;
};

/* A pod, as its engine names it. Both are NULL outside one. */
struct pod_name {
    const char *space, *name;
};

struct plan {
    struct json *spec; /* for runsc; with ROLE_MEMBER too, it has no namespaces, hooks or cgroup */
    struct change *changes;
    struct limits limits; /* the profile's, narrowed by the caller */

    enum engine engine;
    enum role role;
    const char *pod_id;  /* with ROLE_MEMBER, the id of the pod's pause container */
    const char *pod_uid; /* or NULL */
    const char *image;   /* or NULL */
    const char *name;    /* namespace/pod/container, or NULL outside a pod */
    struct pod_name pod;

    const char *rootfs; /* the engine's, absolute and checked */
    int rootfs_handle;
    bool writable_root;
    const char *layer; /* the engine's, if files are kept there; set later, by shim/keep.h */
    bool builds;       /* it is a step of an image's build; set later too */
    struct planned_mount *mounts; /* parents before children */
    size_t mount_count;
    /* gVisor must leave file operations to its gofer, which is slower. Only in the gofer's mount
     * namespace does the host refuse to rename or remove an inner mount. */
    bool through_gofer;
    bool writes_host; /* its sandbox has a writable host mount, or may get one */

    const char *const *command; /* without the launcher, and with secrets masked: for the record */
    const char *cwd;
    const char *home;
    uid_t uid;
    gid_t gid;
    struct id_map uids, gids; /* from the ids of this plan to those of the host's files */
    bool terminal;
    bool ptrace;          /* its filter allows tracing */
    const char *hostname; /* checked; never NULL */

    const char *cgroups_path; /* as the engine gave it, or NULL */
    const char *cpuset_cpus;  /* or NULL */
    uint64_t cpu_shares;      /* or 0 */

    bool host_network;                      /* the spec has no network namespace */
    const char *network_path;               /* the namespace to join, or NULL for a new one */
    bool share_pids;                        /* a member names its pod's pid namespace */
    const struct engine_hook *network_hook; /* or NULL; every other hook is dropped */
    const char *hosts_source;               /* the engine's files on the host, or NULL */
    const char *resolv_source;
    const char *allow; /* the caller's pick from the profile's network, or NULL */
    bool sealed;       /* from its start; only a keeper sets it */

    /* Each variable whose secret file is withheld, with what STAND_IN_PREFIX + its name holds. */
    struct json *stand_in_files;

    /* What rewrite_exec needs to know of this container. Kept in its state. */
    struct json *exec_context;
};

/* The mount whose files show at `path`, or NULL for the root. Never a MOUNT_PART. */
const struct planned_mount *plan_find_base(const struct plan *plan, const char *path);

/* Under a profile that refuses, gives -EPERM with every reason in `err`, and still sets `ret`. */
MUST_CHECK int rewrite_spec(struct arena *arena, const struct json *spec,
                            const struct profile *profile, const struct host_facts *facts,
                            struct plan *ret, struct error *err);

/* The pod that rewrite_spec would find, also for a spec that it refuses for another reason. Of
 * `facts` it needs only the id and the bundle. Sets only the plan's engine, role and names. */
MUST_CHECK int rewrite_identify(struct arena *arena, const struct json *spec,
                                const struct host_facts *facts, struct plan *ret,
                                struct error *err);

struct process_plan {
    struct json *process; /* for runsc exec --process */
    struct change *changes;
    const char *const *command;
    uid_t uid;
    bool terminal;
};

/* `process` is an engine's process file. What the container was already told is not `asked` again.
 */
MUST_CHECK int rewrite_exec(struct arena *arena, const struct json *process,
                            const struct profile *profile, const struct json *exec_context,
                            struct process_plan *ret, struct error *err);

struct update_plan {
    struct limits limits;
    const char *cpuset_cpus; /* or NULL */
    uint64_t cpu_shares;     /* or 0 */
    struct change *changes;
};

/* `resources` is a linux.resources object. The result is `limits` with the cpus, memory and
 * processes that it names, each clamped to the profile's. */
MUST_CHECK int rewrite_update(struct arena *arena, const struct json *resources,
                              const struct profile *profile, enum role role,
                              const struct limits *limits, struct update_plan *ret,
                              struct error *err);

/* A job's or a call's --time and --output, where 0 leaves the profile's. Refuses as rewrite_spec.
 */
MUST_CHECK int rewrite_order(struct arena *arena, const struct profile *profile, uint64_t time,
                             uint64_t size, struct update_plan *ret, struct error *err);

/* A copy of `first`, and then those of `second` that say something else. */
struct change *changes_join(struct arena *arena, const struct change *first,
                            const struct change *second);
/* The message with its remedy, as the user sees it after "runmoat: ". Not yet escaped. */
const char *change_describe(struct arena *arena, const struct change *change);
/* Appends an object for each change to `array`, for `explain --json` and the audit log. */
void changes_to_json(const struct change *changes, struct json *array);
