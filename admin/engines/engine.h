/* The runtimes in an engine's configuration, and edits to them that keep every other byte. Pure. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"

struct runtime_entry {
    const char *name;
    const char *program;          /* a path, or a name on the engine's PATH; NULL if it has none */
    const char *const *arguments; /* Docker only; ends with NULL, or is NULL */
    /* gVisor's own shim runs it, and this file (or "") may name another program. */
    const char *shim_config;
    bool systemd_cgroup; /* containerd only */
    struct runtime_entry *next;
};

struct engine_config {
    struct runtime_entry *entries;
    const char *default_runtime; /* or NULL */
    const char *socket;          /* where the engine listens */
    const char *caveat;          /* why its entries may have no effect, or NULL */
    /* The rest are containerd's. */
    unsigned version;     /* 0 if it does not say */
    bool imports;         /* it names other files */
    const char *drop_ins; /* a directory whose *.toml it imports, as written; or NULL */
};

struct engine_type {
    const char *name;
    const char *path; /* of its configuration */
    bool takes_arguments;
    const char *after_install, *after_uninstall; /* the command that applies the change */
    /* For a containerd that is part of k3s or RKE2, which write its configuration at each start. */
    const char *distribution, *programs;

    int (*read)(struct arena *arena, struct span text, struct engine_config *ret,
                struct error *err);
    /* These append the edited text to `out`. The entry must be absent, and present. */
    int (*add)(struct span text, const struct runtime_entry *entry, struct buffer *out,
               struct error *err);
    int (*remove)(struct span text, const char *name, struct buffer *out, struct error *err);
};

extern const struct engine_type docker_engine, containerd_engine;

/* The tables of one containerd runtime in that version's format, and the line above each. */
void containerd_format_entry(unsigned version, const struct runtime_entry *entry,
                             struct buffer *out);
#define CONTAINERD_MARK "# Added by runmoat install."
/* The entry whose cgroup driver is kubelet's, or NULL if that cannot be told. */
const struct runtime_entry *containerd_usual_entry(const struct engine_config *config);

/* NULL if there is none. */
const struct engine_type *engine_find(const char *name);
const struct runtime_entry *engine_find_entry(const struct engine_config *config, const char *name);

/* These three allow for a byte order mark. The two edits change `text` only if they succeed, and
 * read the result back first. */
MUST_CHECK int engine_read(struct arena *arena, const struct engine_type *engine,
                           const struct buffer *text, struct engine_config *ret, struct error *err);
MUST_CHECK int engine_add(const struct engine_type *engine, struct buffer *text,
                          const struct runtime_entry *entry, struct error *err);
MUST_CHECK int engine_remove(const struct engine_type *engine, struct buffer *text,
                             const char *name, struct error *err);
/* Whether `text` is `original` but for what adding entries and removing them again leaves. */
bool engine_is_undone(const struct engine_type *engine, const struct buffer *original,
                      const struct buffer *text);

/* "runmoat" for the default profile, else "runmoat-PROFILE". */
const char *runtime_name(struct arena *arena, const char *profile);
/* The reverse, or NULL for a name that is not of that form. */
const char *runtime_profile(const char *name);
/* The value of the entry's last --FLAG, or NULL. */
const char *runtime_flag(const struct runtime_entry *entry, const char *flag);

/* What ends a line of this text: "\n" or "\r\n". */
const char *newline_of(struct span text);
