/* A profile: all that the operator lets a sandbox have, with inheritance already resolved. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "profiles/broker.h"
#include "profiles/job.h"
#include "profiles/mount_rule.h"
#include "profiles/network.h"
#include "profiles/pods.h"

#define PROFILE_DIRECTORY "/etc/runmoat/profiles"

/* Less than these, and gVisor itself cannot run. */
#define CPUS_MIN UINT64_C(10000)
#define MEMORY_MIN (UINT64_C(32) * 1024 * 1024)

struct limits {
    uint64_t cpus; /* millionths of a CPU */
    uint64_t memory;
    uint64_t processes;  /* threads count too */
    uint64_t open_files; /* for each process */
    uint64_t scratch;
    uint64_t scratch_files;
    uint64_t time;         /* microseconds */
    uint64_t output;       /* for the container, and for each exec */
    uint64_t output_total; /* for all execs together */
    uint64_t refill;       /* how often those two start afresh, in microseconds; 0 for never */
    uint64_t execs;        /* running at once */
};

/* The lists hold shell patterns for variables' names, and end with NULL. */
struct env_policy {
    bool only_listed; /* "pass": "listed" rather than "ordinary" */
    const char *const *keep;
    const char *const *drop;
};

struct profile {
    const char *name;
    const char *path;        /* its file, or NULL if it is shipped or restored */
    const char *description; /* or NULL */
    /* Every key, and no "extends": what `profile show` prints and a sandbox's state keeps. */
    const struct json *resolved;

    struct limits limits;
    bool notices;                /* "notices": print the "runmoat: ..." lines */
    bool notices_in_execs;       /* on an exec's stderr too */
    bool refuse;                 /* "on_violation": "refuse" rather than "rewrite" */
    bool end_on_output_limit;    /* "on_output_limit": "end" rather than "discard" */
    bool kill_largest_process;   /* "on_memory_limit": "process" rather than "end" */
    bool writable_root;          /* "filesystem": {"writable_root"} */
    bool scratch_on_disk;        /* "filesystem": {"scratch": "disk"} rather than "memory" */
    bool keep_files;             /* "filesystem": {"keep"} */
    const char *const *writable; /* scratch directories beside /tmp, $HOME and the working one */

    bool root;                       /* "user": {"root"}: uid and gid 0 are kept */
    const char *const *capabilities; /* the most that root may have: "CAP_CHOWN"... */
    bool ptrace;
    bool setuid;

    const struct mount_rule *mounts;
    size_t mount_count;
    bool service_account_token;
    bool secret_volumes;
    bool persistent_volumes;
    bool named_volumes;

    struct env_policy env;
    struct network_policy network;
    struct broker_list brokers;
    struct job_policy job;
    struct pod_policy pods;
};

/* Whether anything at all can pass in or out. */
static inline bool profile_uses_network(const struct profile *profile)
{
    return profile->network.allow_count > 0 || profile->network.inbound_count > 0 ||
           profile->network.peers || profile->brokers.count > 0 || profile->job.ask;
}

/* Loads a profile by name or, if it holds a slash, by path, with those that it extends. */
MUST_CHECK int profile_load(struct arena *arena, const char *name, struct profile *ret,
                            struct error *err);

/* Reads back a `resolved` tree, perhaps an earlier release's: a key that it lacks takes the shipped
 * default. Pure. */
MUST_CHECK int profile_restore(struct arena *arena, const char *name, const struct json *resolved,
                               struct profile *ret, struct error *err);

/* The names of the shipped profiles and the operator's, sorted and ended by NULL. */
MUST_CHECK int profile_list(struct arena *arena, const char *const **ret, struct error *err);

/* "chown" as "CAP_CHOWN". */
const char *profile_capability_name(struct arena *arena, const char *given);
