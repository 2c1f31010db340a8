#include "jobs/protocol/order.h"

#include <string.h>

#include "base/text.h"
#include "jobs/protocol/wire.h"

static const char *const kinds[] = { "job",   "session", "call", "stop", "status",
                                     "sleep", "wake",    "fork", "list", "network" };

#define MEMBER(name, type)                        \
    {                                             \
#name, type, offsetof(struct order, name) \
    }
static const struct order_key {
    const char *key;
    enum json_type type;
    size_t offset;
} members[] = {
    MEMBER(profile, JSON_STRING),  MEMBER(rootfs, JSON_STRING), MEMBER(image, JSON_STRING),
    MEMBER(command, JSON_ARRAY),   MEMBER(env, JSON_ARRAY),     MEMBER(secrets, JSON_ARRAY),
    MEMBER(wanted, JSON_ARRAY),    MEMBER(time, JSON_NUMBER),   MEMBER(output, JSON_NUMBER),
    MEMBER(idle, JSON_NUMBER),     MEMBER(captured, JSON_BOOL), MEMBER(collect, JSON_BOOL),
    MEMBER(ask, JSON_BOOL),        MEMBER(workdir, JSON_BOOL),  MEMBER(session, JSON_STRING),
    MEMBER(allow, JSON_STRING),    MEMBER(label, JSON_STRING),  MEMBER(cwd, JSON_STRING),
    MEMBER(terminal, JSON_STRING), MEMBER(to, JSON_STRING),     MEMBER(list, JSON_STRING),
    MEMBER(levels, JSON_NUMBER),   MEMBER(anywhere, JSON_BOOL), MEMBER(one, JSON_BOOL),
    MEMBER(changed, JSON_BOOL),    MEMBER(attended, JSON_BOOL), MEMBER(steered, JSON_BOOL),
    MEMBER(receipts, JSON_BOOL),
};

static bool write_member(struct json *message, const struct order_key *member, const void *value)
{
    bool valid = true;
    if (member->type == JSON_BOOL) {
        json_add_bool(message, member->key, *(const bool *)value);
    } else if (member->type == JSON_NUMBER) {
        json_add_uint(message, member->key, *(const uint64_t *)value);
    } else if (member->type == JSON_STRING) {
        const char *text = *(const char *const *)value;
        json_add_string(message, member->key, text);
        valid = !text || utf8_is_valid(span_of_text(text));
    } else {
        const char *const *list = *(const char *const *const *)value;
        json_add_strings(message, member->key, list);
        for (; valid && list && *list; list++)
            valid = utf8_is_valid(span_of_text(*list));
    }
    return valid;
}

int order_write(struct arena *arena, const struct order *order, struct json **ret,
                struct error *err)
{
    struct json *message = json_new(arena, JSON_OBJECT);
    json_add_uint(message, "version", ORDER_VERSION);
    json_add_string(message, "order", kinds[order->kind]);
    for (size_t i = 0; i < LENGTH(members); i++)
        if (!write_member(message, &members[i], (const char *)order + members[i].offset))
            return fail(err, -EILSEQ, "the %s must be valid UTF-8", members[i].key);
    *ret = message;
    return 0;
}

static bool read_member(struct arena *arena, const struct order_key *member,
                        const struct json *given, void *value)
{
    if (given && given->type != member->type)
        return false;
    if (member->type == JSON_ARRAY) {
        JSON_FOREACH(item, given)
            if (item->type != JSON_STRING)
                return false;
        *(const char ***)value = json_as_strings(arena, given);
    } else if (member->type == JSON_STRING) {
        *(const char **)value = json_as_string(given);
    } else if (member->type == JSON_BOOL) {
        *(bool *)value = given && given->boolean;
    }
    return member->type != JSON_NUMBER || !given || json_as_uint(given, value);
}

static bool is_label(const char *label)
{
    struct span rest = span_of_text(label);
    if (rest.size > ORDER_LABEL_MAX)
        return false;
    for (uint32_t c; rest.size > 0;)
        if (!utf8_take(&rest, &c) || codepoint_is_control(c))
            return false;
    return true;
}

int order_read(struct arena *arena, const struct json *message, struct order *ret,
               struct error *err)
{
    struct order order = { 0 };
    while (order.kind < LENGTH(kinds) &&
           !text_is(kinds[order.kind], json_get_string(message, "order")))
        order.kind++;
    if (json_get_uint(message, "version", 0) != ORDER_VERSION || order.kind == LENGTH(kinds))
        return fail(err, -EPROTO, "the request is not one that this release of runmoat takes");
    for (size_t i = 0; i < LENGTH(members); i++)
        if (!read_member(arena, &members[i], json_get(message, members[i].key),
                         (char *)&order + members[i].offset))
            return fail(err, -EPROTO, "the request's \"%s\" is malformed", members[i].key);
    if (order.kind == ORDER_JOB && !order.command[0])
        return fail(err, -EPROTO, "the request names no command");
    if (order.label && !is_label(order.label))
        return fail(err, -EINVAL, "a label is one line of at most %d bytes", ORDER_LABEL_MAX);
    if (order.kind != ORDER_CALL && (order.to || order.list || order.anywhere || order.one))
        return fail(err, -EPROTO, "that request is for a session");
    if (order.one && !order.anywhere)
        return fail(err, -EPROTO, "the request's \"one\" is malformed");
    for (const char *const *secret = order.secrets; *secret; secret++)
        if (!strchr(*secret, '='))
            return fail(err, -EPROTO, "the request has a secret for no broker");
    *ret = order;
    return 0;
}

const char *order_find_revised(const struct order *order)
{
    const struct {
        bool asked;
        const char *name;
    } additions[] = {
        { order->ask && order->kind != ORDER_JOB, "--ask" },
        { order->label, "--label" },
        { order->cwd, "--cwd" },
        { order->terminal, "-t" },
        { order->steered, "--control" },
        { order->to, "--to" },
        { order->list, "ls" },
        { order->anywhere, "get outside " WORKSPACE_OUT },
        { order->changed && order->collect, "--changed" },
        { order->allow, "--allow" },
    };
    for (size_t i = 0; i < LENGTH(additions); i++)
        if (additions[i].asked)
            return additions[i].name;
    return NULL;
}

const char *order_home(const struct order *order)
{
    const char *home = NULL;
    for (const char *const *variable = order->env; variable && *variable; variable++)
        home = text_after(*variable, "HOME=") ?: home;
    return home;
}

bool order_is_for_store(const struct order *order)
{
    return order->kind == ORDER_STOP || order->kind == ORDER_SLEEP || order->kind == ORDER_WAKE ||
           order->kind == ORDER_FORK || order->kind == ORDER_LIST;
}

bool order_fits_parked(const struct order *order)
{
    return (order->kind == ORDER_JOB || order->kind == ORDER_SESSION) && !order->workdir &&
           !order_home(order);
}

static bool is_same(const char *one, const char *other)
{
    return one == other || text_is(one, other);
}

int order_check_offered(const struct order *order, const struct json *status, struct error *err)
{
    const char *profile = json_get_string(status, "profile") ?: "";
    const char *rootfs = json_get_string(status, "rootfs");
    const char *image = json_get_string(status, "image");
    if (text_is(order->profile, profile) && is_same(order->rootfs, rootfs) &&
        is_same(order->image, image))
        return 0;
    const char *flag = rootfs ? " --rootfs " : " --image ", *root = rootfs ?: image;
    return fail(err, NOT_OFFERED, "the pool %s offers --profile %s%s%s",
                json_get_string(status, "name") ?: "", profile, root ? flag : "", root ?: "");
}
