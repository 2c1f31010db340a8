#include <string.h>

#include "base/path.h"
#include "base/span.h"
#include "base/text.h"
#include "hooks/cgroup/cgroup.h"

static bool is_plain(const char *text, const char *punctuation)
{
    for (const char *c = text; *c; c++)
        if (!(*c >= '0' && *c <= '9') && !((*c | 0x20) >= 'a' && (*c | 0x20) <= 'z') &&
            !strchr(punctuation, *c))
            return false;
    return strlen(text) < 1024;
}

/* systemd keeps "a-b.slice" in /a.slice/a-b.slice. */
static const char *slice_path(struct arena *arena, const char *slice)
{
    BUFFER(path);
    if (text_is(slice, "-.slice"))
        return "";
    for (const char *dash = strchr(slice, '-'); dash; dash = strchr(dash + 1, '-'))
        buffer_printf(&path, "/%.*s.slice", (int)(dash - slice), slice);
    return arena_printf(arena, "%s/%s", buffer_text(&path), slice);
}

static bool name_scope(struct arena *arena, const char *text, struct cgroup *ret)
{
    struct span name = span_of_text(text), slice, prefix;
    if (!is_plain(text, "-_.:\\") || !span_take_until(&name, ':', &slice) ||
        !span_take_until(&name, ':', &prefix) || name.size == 0)
        return false;
    struct cgroup cgroup = {
        .slice = slice.size > 0 ? arena_copy(arena, slice.data, slice.size) : "system.slice",
        .unit = arena_printf(arena, "%.*s%s%.*s.scope", (int)prefix.size, prefix.data,
                             prefix.size > 0 ? "-" : "", (int)name.size, name.data),
    };
    if (!text_ends_with(cgroup.slice, ".slice"))
        return false;
    cgroup.path = arena_printf(arena, "%s/%s", slice_path(arena, cgroup.slice), cgroup.unit);
    *ret = cgroup;
    return true;
}

int cgroup_name(struct arena *arena, const char *cgroups_path, bool systemd, struct cgroup *ret,
                struct error *err)
{
    if (systemd && !name_scope(arena, cgroups_path, ret))
        return fail(err, -EINVAL, "linux.cgroupsPath \"%.200s\" is not NAME.slice:prefix:name",
                    cgroups_path);
    if (systemd)
        return 0;

    const char *path = path_clean(arena, cgroups_path);
    if (!is_plain(cgroups_path, "-_.:\\/@+") || text_is(path, "/"))
        return fail(err, -EINVAL, "linux.cgroupsPath \"%.200s\" does not name a cgroup to create",
                    cgroups_path);
    *ret = (struct cgroup){ .path = path };
    return 0;
}
