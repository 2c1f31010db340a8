#include "base/path.h"

#include <string.h>

#include "base/span.h"
#include "base/text.h"

char *path_clean(struct arena *arena, const char *path)
{
    struct span rest = span_of_text(path), component;
    char *clean = arena_array(arena, rest.size + 2, 1);
    size_t size = 0;
    while (span_take_field(&rest, '/', &component)) {
        if (span_is(component, "..")) {
            while (size > 0 && clean[--size] != '/')
                continue;
        } else if (component.size > 0 && !span_is(component, ".")) {
            clean[size++] = '/';
            memcpy(clean + size, component.data, component.size);
            size += component.size;
        }
    }
    if (size == 0)
        clean[size++] = '/';
    clean[size] = '\0';
    return clean;
}

char *path_from(struct arena *arena, const char *directory, const char *path)
{
    if (path[0] == '/')
        return arena_strdup(arena, path);
    return arena_printf(arena, "%s%s%s", directory, text_ends_with(directory, "/") ? "" : "/",
                        path);
}

const char *path_within(const char *path, const char *directory)
{
    const char *rest = text_after(path, directory);
    if (!rest || text_is(directory, "/") || *rest == '\0')
        return rest;
    return *rest == '/' ? rest + 1 : NULL;
}

char *path_parent(struct arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return arena_strdup(arena, ".");
    return arena_copy(arena, path, slash == path ? 1 : (size_t)(slash - path));
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

size_t path_depth(const char *path)
{
    size_t depth = 0;
    for (; *path; path++)
        depth += path[0] == '/' && path[1];
    return depth;
}
