/* The sandboxes that have a start on record and no end yet. Pure. */
#pragma once

#include "base/json.h"

enum {
    RUNNING_MAX = 10000
};

struct running_sandbox {
    const char *id, *profile;
    uint64_t started, deadline; /* wall clock */
    uint64_t calls;
    const char *space; /* a pod's namespace, or NULL */
};

struct running {
    /* After a crash no end is ever written. So one that started before `booted`, or whose time
     * limit has passed by `now`, does not count. */
    uint64_t booted, now;
    void *tree;
    size_t count;
};

/* Copies it, in place of any of that id. */
void running_add(struct running *running, const struct running_sandbox *sandbox);
struct running_sandbox *running_find(const struct running *running, const char *id);
void running_remove(struct running *running, const char *id);

typedef void running_visitor(void *context, const struct running_sandbox *sandbox);
void running_each(const struct running *running, running_visitor *visit, void *context);

void running_store(const struct running *running, struct json *array);
void running_restore(struct running *running, const struct json *array);
void running_free(struct running *running);
