#include "profiles/layer.h"

#include <string.h>

#include "base/text.h"
#include "profiles/reader.h"
#include "profiles/shipped_rows.h"

static const struct {
    const char *name, *text;
} shipped[] = { SHIPPED_ROWS };

const char *profile_shipped_name(size_t index)
{
    return index < LENGTH(shipped) ? shipped[index].name : NULL;
}

const char *profile_shipped_text(const char *name)
{
    for (size_t i = 0; i < LENGTH(shipped); i++)
        if (text_is(shipped[i].name, name))
            return shipped[i].text;
    return NULL;
}

static int check_header(struct arena *arena, const struct json *layer, struct error *err)
{
    int r = reader_expect(&(struct reader){ arena, err, "" }, layer, JSON_OBJECT);
    if (r < 0)
        return r;
    JSON_FOREACH(member, layer) {
        const struct reader reader = { arena, err, member->key };
        if (text_is(member->key, "version") && !text_is(member->text, "1") &&
            !text_is(member->text, "1.0"))
            return reader_fail(&reader, member, "must be 1, the only one that this release reads");
        const char *parent;
        if (text_is(member->key, "extends") && read_string(&reader, NULL, member, &parent) < 0)
            return -EINVAL;
    }
    return 0;
}

int profile_parse_layer(struct arena *arena, struct span text, struct json **ret, struct error *err)
{
    if (text_begin_file(&text, err) < 0)
        return -EINVAL;
    if (span_trim(text).size == 0)
        return fail(err, -EINVAL, "is empty; the least that a profile holds is {\"version\": 1}");
    int r = json_parse(arena, text, ret, err);
    return r < 0 ? r : check_header(arena, *ret, err);
}

static void forget_lines(struct json *value)
{
    value->line = 0;
    JSON_FOREACH(item, value)
        forget_lines(item);
}

/* Unlike json_get, finds a null too: that is an error here, since it might mean "no limit". */
static const struct json *find_member(const struct json *object, const char *key)
{
    JSON_FOREACH(member, object)
        if (text_is(member->key, key))
            return member;
    return NULL;
}

static void merge(struct json *out, const struct json *parent, const struct json *layer)
{
    out->line = layer->line;
    JSON_FOREACH(inherited, parent) {
        const struct json *given = find_member(layer, inherited->key);
        if (!given)
            forget_lines(json_add_copy(out, inherited->key, inherited));
        else if (given->type == JSON_OBJECT && inherited->type == JSON_OBJECT)
            merge(json_add_object(out, given->key), inherited, given);
        else
            json_add_copy(out, given->key, given);
    }
    JSON_FOREACH(given, layer)
        if (!find_member(parent, given->key))
            json_add_copy(out, given->key, given);
}

int profile_apply_layer(struct arena *arena, const struct json *parent, const struct json *layer,
                        struct profile *ret, struct error *err)
{
    struct json *resolved = json_new(arena, JSON_OBJECT);
    merge(resolved, parent, layer);
    json_remove(resolved, "extends");
    if (!find_member(layer, "description"))
        json_remove(resolved, "description");
    return profile_read(arena, resolved, ret, err);
}

int profile_restore(struct arena *arena, const char *name, const struct json *resolved,
                    struct profile *ret, struct error *err)
{
    if (!resolved || resolved->type != JSON_OBJECT)
        return fail(err, -EINVAL, "the stored profile %s is not an object", name);
    struct json *defaults;
    int r =
        profile_parse_layer(arena, span_of_text(profile_shipped_text("default")), &defaults, err);
    if (r >= 0)
        r = check_header(arena, resolved, err);
    if (r >= 0)
        r = profile_apply_layer(arena, defaults, resolved, ret, err);
    if (r < 0)
        return fail_within(err, r, "the stored profile %s", name);
    ret->name = name;
    return 0;
}
