/* A profile: all that the operator lets a sandbox have, with inheritance already resolved. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/json.h"
#include "profiles/network.h"

#define PROFILE_DIRECTORY "/etc/runmoat/profiles"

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
    uint64_t execs;        /* running at once */
};

struct mount_rule {
    const char *source;
    bool write;
};

struct profile {
    const char *name;
    /* Every key, and no "extends": what `profile show` prints and a sandbox's state keeps. */
    const struct json *resolved;

    struct limits limits;
    bool notices;             /* "notices": print the "runmoat: ..." lines */
    bool refuse;              /* "on_violation": "refuse" rather than "rewrite" */
    bool end_on_output_limit; /* "on_output_limit": "end" rather than "discard" */
    bool writable_root;       /* "filesystem": {"writable_root"} */
    bool scratch_on_disk;     /* "filesystem": {"scratch": "disk"} rather than "memory" */

    const struct mount_rule *mounts;
    size_t mount_count;
    struct network_policy network;
};

/* Loads a profile by name or, if it holds a slash, by path, with those that it extends. */
MUST_CHECK int profile_load(struct arena *arena, const char *name, struct profile *ret,
                            struct error *err);

/* Reads back a `resolved` tree, perhaps an earlier release's: a key that it lacks takes the shipped
 * default. Pure. */
MUST_CHECK int profile_restore(struct arena *arena, const char *name, const struct json *resolved,
                               struct profile *ret, struct error *err);
