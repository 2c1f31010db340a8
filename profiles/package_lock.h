/* npm's package-lock.json, in versions 2 and 3. Pure. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/span.h"

enum {
    SHA512_LETTERS = 88
};

/* One tarball that may be installed. */
struct locked_package {
    const char *name, *version;
    const char *sha512;   /* in base64 */
    const char *path;     /* where a registry keeps it, as in "/@scope/a/-/a-1.0.0.tgz" */
    const char *resolved; /* the URL that it once came from, or NULL */
    /* Of that URL, without escapes. npm asks the gate for this, whatever its registry is. */
    const char *resolved_path;
    const char *manifest; /* a JSON object: what npm needs to know before it has the tarball */
    bool is_top;          /* it is in the project's own node_modules */
    struct locked_package *next;
};

/* An error in an entry starts with "line N: ". The list may come out empty. */
MUST_CHECK int package_lock_parse(struct arena *arena, struct span text,
                                  struct locked_package **ret, struct error *err);
