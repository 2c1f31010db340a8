/* The list of what the rewriter changed. */
#include <string.h>

#include "base/text.h"
#include "oci/pass.h"

enum {
    SUBJECT_MAX = 200,
    MESSAGE_MAX = 600,
    REFUSAL_MAX = 3600
};

static const char *shorten(struct arena *arena, const char *text, int most)
{
    return strlen(text) > (size_t)most ? arena_printf(arena, "%.*s...", most, text) : text;
}

static const char *identify(struct arena *arena, const char *rule, const char *subject)
{
    return arena_printf(arena, "%s:%s", rule, subject);
}

void note(struct rewrite *rw, enum origin origin, const char *subject, const char *remedy,
          const char *format, ...)
{
    subject = shorten(rw->arena, subject, SUBJECT_MAX);
    bool asked = origin == ASKED &&
                 !list_has(json_get(rw->container, "told"), identify(rw->arena, rw->rule, subject));
    size_t count = ++rw->change_counts[asked];
    if (count > CHANGES_MAX + 1)
        return;

    struct change *change = arena_new(rw->arena, struct change);
    *change = (struct change){ rw->rule, subject, .remedy = remedy, .asked = asked };
    if (count > CHANGES_MAX) {
        change->subject = "...";
        change->message = "made more changes than can be listed";
        change->remedy = NULL;
    } else {
        va_list args;
        va_start(args, format);
        change->message = shorten(rw->arena, arena_vprintf(rw->arena, format, args), MESSAGE_MAX);
        va_end(args);
    }
    *rw->changes_end = change;
    rw->changes_end = &change->next;
}

void changes_remember(const struct change *changes, struct json *exec_context)
{
    static const char *const repeated[] = { "env", "capabilities", "kernel", NULL };
    struct json *told = json_add_array(exec_context, "told");
    for (const struct change *change = changes; change; change = change->next)
        if (change->asked && text_in(change->rule, repeated))
            json_add_string(told, NULL, identify(told->arena, change->rule, change->subject));
}

int changes_enforce(const struct rewrite *rw)
{
    if (!rw->profile->refuse || rw->change_counts[true] == 0)
        return 0;
    BUFFER(reasons);
    size_t shown = 0;
    for (const struct change *change = rw->plan.changes; change; change = change->next)
        if (change->asked && reasons.size + strlen(change->message) < REFUSAL_MAX)
            buffer_printf(&reasons, "%s%s", shown++ > 0 ? "; " : "", change->message);
    if (shown < rw->change_counts[true])
        buffer_printf(&reasons, "; and %zu more", rw->change_counts[true] - shown);
    return fail(rw->err, -EPERM, "refused by profile %.200s, since it would have: %s",
                rw->profile->name, buffer_text(&reasons));
}

static bool is_listed(const struct change *changes, const struct change *change)
{
    for (; changes; changes = changes->next)
        if (text_is(changes->message, change->message))
            return true;
    return false;
}

struct change *changes_join(struct arena *arena, const struct change *first,
                            const struct change *second)
{
    struct change *all = NULL, **end = &all;
    const struct change *lists[] = { first, second };
    for (size_t i = 0; i < LENGTH(lists); i++) {
        for (const struct change *change = lists[i]; change; change = change->next) {
            if (i > 0 && is_listed(first, change))
                continue;
            struct change *copy = *end = arena_new(arena, struct change);
            *copy = *change;
            copy->next = NULL;
            end = &copy->next;
        }
    }
    return all;
}

const char *change_describe(struct arena *arena, const struct change *change)
{
    if (!change->remedy)
        return change->message;
    return arena_printf(arena, "%s (%s)", change->message, change->remedy);
}

void changes_to_json(const struct change *changes, struct json *array)
{
    for (const struct change *change = changes; change; change = change->next) {
        struct json *entry = json_add_object(array, NULL);
        json_add_string(entry, "rule", change->rule);
        json_add_string(entry, "subject", change->subject);
        json_add_string(entry, "message", change->message);
        json_add_string(entry, "remedy", change->remedy);
        json_add_bool(entry, "asked", change->asked);
    }
}
