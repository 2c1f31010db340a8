#include "profiles/mount_rule.h"

#include <fnmatch.h>

#include "base/path.h"
#include "base/text.h"

/* Whether the two agree for as many components as both have. */
static bool overlaps(const struct mount_rule *rule, const char *path)
{
    ARENA(arena);
    struct span rule_rest = span_of_text(rule->source + 1), rest = span_of_text(path + 1), a, b;
    while (span_take_field(&rule_rest, '/', &a) && span_take_field(&rest, '/', &b)) {
        const char *wanted = arena_copy(&arena, a.data, a.size);
        const char *name = arena_copy(&arena, b.data, b.size);
        if (rule->pattern ? fnmatch(wanted, name, FNM_PERIOD) != 0 : !text_is(wanted, name))
            return false;
    }
    return true;
}

bool mount_rule_covers(const struct mount_rule *rule, const char *path)
{
    return path_depth(path) >= path_depth(rule->source) && overlaps(rule, path);
}

bool mount_rule_lies_in(const struct mount_rule *rule, const char *path)
{
    return path_depth(path) <= path_depth(rule->source) && overlaps(rule, path);
}
