/* What an image's layer does to a root. This only decides: every effect goes through a tree. */
#pragma once

#include "jobs/unpack/member.h"

enum {
    LAYER_DEPTH_MAX = 128,
    LAYER_ENTRY_COST = 4096 /* in bytes, so that an image's size also bounds its files */
};

/* Paths are clean. Links on the way are followed, as they would be in the container. */
struct tree {
    void *context;
    /* The S_IFMT bits, or 0 if nothing is there. `follow` is for the last component. */
    mode_t (*type_of)(void *context, const char *path, bool follow);
    /* With `keep`, only what the directory holds. Absent is fine. */
    int (*remove)(void *context, const char *path, bool keep);
    entry_visitor *write;
    /* A layer's last entry has been written. */
    int (*settle)(void *context, struct error *err);
};

/* Takes the layer's size from `room`. */
MUST_CHECK int layer_apply(int archive, const char *name, const struct tree *tree, uint64_t *room,
                           struct error *err);
