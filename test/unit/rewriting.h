/* Rewrites an engine's spec, from the fuzz corpus, with a patch. JSON here takes ' for ". */
#pragma once

#include "test/unit/unit.h"

#include "base/file.h"
#include "profiles/layer.h"
#include "test/unit/fake_host.h"

static struct arena arena;
static struct error err;
static struct plan plan;
static const char *bundle_path; /* NULL for the fake host's */

static inline struct json *parse(const char *text)
{
    char *copy = arena_strdup(&arena, text);
    for (char *quote; (quote = strchr(copy, '\''));)
        *quote = '"';
    struct json *value = NULL;
    if (json_parse(&arena, span_of_text(copy), &value, &err) < 0)
        fail_msg("%s: %s", text, err.text);
    return value;
}

/* Objects merge and lists grow. A key that ends in "!" replaces. */
static inline void apply_patch(struct json *object, const struct json *patch)
{
    JSON_FOREACH(member, patch) {
        const char *key = arena_copy(&arena, member->key, strcspn(member->key, "!"));
        struct json *old = json_get(object, member->key);
        if (old && old->type == JSON_OBJECT) {
            apply_patch(old, member);
        } else if (old && old->type == JSON_ARRAY) {
            JSON_FOREACH(item, member)
                json_add_copy(old, NULL, item);
        } else {
            json_remove(object, key);
            json_add_copy(object, key, member);
        }
    }
}

/* A shipped profile's name, or what differs from the default. */
static inline struct profile *profile_of(const char *text)
{
    struct profile *profile = arena_new(&arena, struct profile);
    struct json *layer = NULL;
    const char *shipped = profile_shipped_text(text);
    if (shipped)
        assert_int_equal(profile_parse_layer(&arena, span_of_text(shipped), &layer, &err), 0);
    if (profile_restore(&arena, "test", layer ?: parse(text), profile, &err) < 0)
        fail_msg("%s", err.text);
    return profile;
}

static inline int try_rewrite(const char *engine, const char *profile, const char *patch)
{
    struct json *spec = NULL;
    const char *path = arena_printf(&arena, CORPUS "/rewrite/%s.json", engine);
    if (json_load(&arena, AT_FDCWD, path, SPEC_SIZE_MAX, &spec, &err) < 0)
        fail_msg("%s", err.text);
    apply_patch(spec, parse(patch));
    struct host_facts facts = fake_host(&arena);
    facts.bundle = bundle_path ?: facts.bundle;
    return rewrite_spec(&arena, spec, profile_of(profile), &facts, &plan, &err);
}

static inline void rewrite(const char *engine, const char *profile, const char *patch)
{
    if (try_rewrite(engine, profile, patch) < 0)
        fail_msg("%s: %s", patch, err.text);
}

/* The lines that the user would see. */
static inline const char *notices(const struct change *changes)
{
    const char *text = "";
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked)
            text = arena_printf(&arena, "%s%s\n", text, change_describe(&arena, change));
    return text;
}

static inline void assert_one_notice(const char *part)
{
    const char *text = notices(plan.changes);
    assert_contains(text, part);
    assert_string_equal(strchr(text, '\n'), "\n");
}

/* A value as one line, with ' for ". */
static inline const char *show(const struct json *value)
{
    BUFFER(out);
    assert_non_null(value);
    json_write(&out, value);
    for (char *quote; (quote = strchr(out.data, '"'));)
        *quote = '\'';
    return arena_copy(&arena, out.data, out.size - 1);
}

static inline const char *show_process(const char *key)
{
    return show(json_get(json_get(plan.spec, "process"), key));
}

static inline int free_arena(UNUSED void **state)
{
    arena_free(&arena);
    return 0;
}
