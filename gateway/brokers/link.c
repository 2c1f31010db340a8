#include "gateway/brokers/link.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "profiles/url_path.h"

/* Servers do send spaces and UTF-8 as they are. */
static bool escape(struct span link, struct buffer *out)
{
    for (size_t i = 0; i < link.size && link.data[i] != '#'; i++) {
        if (iscntrl(link.data[i]) || link.data[i] == '\\' || out->size > LINK_SIZE_MAX)
            return false;
        if (isgraph(link.data[i]))
            buffer_append(out, &link.data[i], 1);
        else
            buffer_printf(out, "%%%02X", link.data[i]);
    }
    return true;
}

/* The size of what comes before the last slash. */
static size_t parent_size(const void *path, size_t size)
{
    const char *slash = memrchr(path, '/', size);
    return slash ? (size_t)(slash - (const char *)path) : 0;
}

/* `path` is empty, or starts with a slash. */
static char *remove_dots(struct arena *arena, struct span path)
{
    char *result = arena_array(arena, path.size + 2, 1);
    size_t size = 0;
    while (span_accept(&path, "/")) {
        struct span segment = span_take_before(&path, "/");
        if (span_is(segment, ".."))
            size = parent_size(result, size);
        if (span_is(segment, "..") || span_is(segment, ".")) {
            if (path.size > 0)
                continue;
            segment.size = 0;
        }
        result[size++] = '/';
        memcpy(result + size, segment.data, segment.size);
        size += segment.size;
    }
    if (size == 0)
        result[size++] = '/';
    result[size] = '\0';
    return result;
}

/* `link` has no query. */
static bool merge(struct arena *arena, const struct url *base, struct span link, struct url *ret)
{
    struct span rest = link, base_rest = base->rest, path = span_take_before(&base_rest, "?");
    struct span scheme = span_take_before(&rest, ":/");
    bool absolute = span_accept(&rest, ":");
    if (absolute && !span_is_nocase(scheme, "https") && !span_is_nocase(scheme, "http"))
        return false;
    if (absolute || (scheme.size == 0 && rest.size > 1 && rest.data[1] == '/')) {
        bool tls = absolute ? span_is_nocase(scheme, "https") : base->tls;
        const char *whole =
            arena_printf(arena, "%s:%.*s", tls ? "https" : "http", (int)rest.size, rest.data);
        return url_parse(span_of_text(whole), ret);
    }
    *ret = *base;
    ret->rest = link.size == 0 ? path : link;
    if (scheme.size > 0)
        ret->rest =
            span_of_text(arena_printf(arena, "%.*s/%.*s", (int)parent_size(path.data, path.size),
                                      path.data, (int)link.size, link.data));
    return true;
}

bool link_resolve(struct arena *arena, const struct url *base, struct span link, struct url *ret)
{
    BUFFER(escaped);
    struct url url;
    if (!escape(link, &escaped) || escaped.size == 0)
        return false;
    struct span query = span_of(escaped.data, escaped.size);
    if (!merge(arena, base, span_take_before(&query, "?"), &url))
        return false;
    url.rest = span_of_text(
        arena_printf(arena, "%s%.*s", remove_dots(arena, url.rest), (int)query.size, query.data));
    if (url.rest.size > LINK_SIZE_MAX)
        return false;
    *ret = url;
    return true;
}

bool link_is_beneath(const struct url *base, const struct url *url)
{
    BUFFER(canonical);
    struct span query = url->rest, path = span_take_before(&query, "?"), start;
    return span_take(&path, base->rest.size, &start) &&
           memcmp(start.data, base->rest.data, start.size) == 0 &&
           url_path_canonical(path, &canonical);
}
