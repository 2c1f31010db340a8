#include "admin/metrics/running.h"

#include <search.h>
#include <string.h>

#include "base/units.h"

/* Ending takes a moment, and the time of boot is known only as well as the clock is. */
#define SLACK (60 * USEC_PER_SEC)

enum {
    TEXT_SIZE_MAX = 256
};

struct copy {
    struct running_sandbox sandbox;
    char id[TEXT_SIZE_MAX], profile[TEXT_SIZE_MAX], space[TEXT_SIZE_MAX];
};

static int compare(const void *a, const void *b)
{
    return strncmp(((const struct running_sandbox *)a)->id, ((const struct running_sandbox *)b)->id,
                   TEXT_SIZE_MAX - 1);
}

struct running_sandbox *running_find(const struct running *running, const char *id)
{
    struct running_sandbox **found =
        tfind(&(struct running_sandbox){ id }, &running->tree, compare);
    return found ? *found : NULL;
}

void running_remove(struct running *running, const char *id)
{
    struct running_sandbox *sandbox = running_find(running, id);
    if (!sandbox)
        return;
    tdelete(sandbox, &running->tree, compare);
    free(sandbox);
    running->count--;
}

void running_add(struct running *running, const struct running_sandbox *sandbox)
{
    running_remove(running, sandbox->id);
    if (sandbox->started + SLACK < running->booted || sandbox->deadline + SLACK < running->now ||
        running->count == RUNNING_MAX)
        return;
    struct copy *copy = must_calloc(1, sizeof(*copy));
    copy->sandbox = *sandbox;
    copy->sandbox.id = memcpy(copy->id, sandbox->id, strnlen(sandbox->id, TEXT_SIZE_MAX - 1));
    copy->sandbox.profile =
        memcpy(copy->profile, sandbox->profile, strnlen(sandbox->profile, TEXT_SIZE_MAX - 1));
    if (sandbox->space)
        copy->sandbox.space =
            memcpy(copy->space, sandbox->space, strnlen(sandbox->space, TEXT_SIZE_MAX - 1));
    if (!tsearch(copy, &running->tree, compare))
        abort();
    running->count++;
}

struct running_walk {
    running_visitor *visit;
    void *context;
};

static void visit_node(const void *node, VISIT visit, void *context)
{
    const struct running_walk *walk = context;
    if (visit == postorder || visit == leaf)
        walk->visit(walk->context, *(struct running_sandbox *const *)node);
}

void running_each(const struct running *running, running_visitor *visit, void *context)
{
    twalk_r(running->tree, visit_node, &(struct running_walk){ visit, context });
}

static void store_one(void *array, const struct running_sandbox *sandbox)
{
    struct json *stored = json_add_object(array, NULL);
    json_add_string(stored, "id", sandbox->id);
    json_add_string(stored, "profile", sandbox->profile);
    json_add_uint(stored, "started", sandbox->started);
    json_add_uint(stored, "deadline", sandbox->deadline);
    json_add_uint(stored, "calls", sandbox->calls);
    json_add_string(stored, "namespace", sandbox->space);
}

void running_store(const struct running *running, struct json *array)
{
    running_each(running, store_one, array);
}

void running_restore(struct running *running, const struct json *array)
{
    JSON_FOREACH(stored, array)
        running_add(running, &(struct running_sandbox){
                                 .id = json_get_string(stored, "id") ?: "",
                                 .profile = json_get_string(stored, "profile") ?: "",
                                 .started = json_get_uint(stored, "started", 0),
                                 .deadline = json_get_uint(stored, "deadline", 0),
                                 .calls = json_get_uint(stored, "calls", 0),
                                 .space = json_get_string(stored, "namespace"),
                             });
}

void running_free(struct running *running)
{
    tdestroy(running->tree, free);
    running->tree = NULL;
    running->count = 0;
}
