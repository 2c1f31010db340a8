#include "gateway/brokers/index_page.h"

#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "gateway/brokers/requirements.h"
#include "profiles/url_path.h"

enum {
    ATTRIBUTE_MAX = 4096,
    FILE_NAME_MAX = 255
};

static void skip_spaces(struct span *text)
{
    while (text->size > 0 && (isspace(text->data[0]) || !text->data[0]) && span_skip(text, 1))
        continue;
}

/* False at the tag's end. */
static bool take_attribute(struct span *page, struct span *ret_name, struct span *ret_value)
{
    skip_spaces(page);
    if (page->size == 0 || span_accept(page, ">"))
        return false;
    *ret_name = span_take_before(page, "=> \t\r\n\v\f");
    *ret_value = span_of_text("");
    skip_spaces(page);
    if (!span_accept(page, "="))
        return true;
    skip_spaces(page);
    if (span_accept(page, "\""))
        return span_take_field(page, '"', ret_value);
    if (span_accept(page, "'"))
        return span_take_field(page, '\'', ret_value);
    *ret_value = span_take_before(page, "> \t\r\n\v\f");
    return true;
}

static char *unescape(struct arena *arena, struct span text)
{
    char *result = arena_array(arena, text.size + 1, 1);
    struct span byte;
    for (char *end = result; text.size > 0; end++) {
        if (span_accept(&text, "&amp;"))
            *end = '&';
        else if (span_accept(&text, "&#43;") || span_accept(&text, "&#x2B;"))
            *end = '+';
        else if (span_take(&text, 1, &byte))
            *end = (char)byte.data[0];
    }
    return result;
}

static bool resolve(struct arena *arena, const struct url *base, const char *href, struct url *ret)
{
    if (text_after(href, "//"))
        href = arena_printf(arena, "%s%s", base->tls ? "https:" : "http:", href);
    if (href[strcspn(href, ":/?")] == ':')
        return url_parse(span_of_text(href), ret);
    *ret = *base;
    ret->rest = span_of_text(href[0] == '/' ? href
                                            : arena_printf(arena, "%.*s/%s", (int)base->rest.size,
                                                           base->rest.data, href));
    return true;
}

static bool parse_href(struct arena *arena, const struct url *base, struct span text,
                       struct index_link *link)
{
    if (text.size > ATTRIBUTE_MAX || !span_is_alnum(text, "-._~:/?#[]@!$&'()*+,;=%"))
        return false;
    char *href = unescape(arena, text), *fragment = strchr(href, '#');
    if (fragment) {
        *fragment++ = '\0';
        const char *digits = text_after(fragment, "sha256=");
        link->sha256 = digits ? sha256_normalise(arena, span_of_text(digits)) : NULL;
    }
    if (!resolve(arena, base, href, &link->url))
        return false;

    BUFFER(file);
    struct span query = link->url.rest, raw = span_take_before(&query, "?");
    const char *path = path_clean(arena, arena_copy(arena, raw.data, raw.size));
    link->url.rest = span_of_text(arena_printf(arena, "%s%.*s", path, (int)query.size, query.data));
    if (!url_decode(span_of_text(path_name(path)), &file) || file.size > FILE_NAME_MAX ||
        !span_is_alnum(span_of(file.data, file.size), "-_.+!"))
        return false;
    link->file = arena_strdup(arena, file.data);
    return true;
}

bool index_page_next(struct span *page, const struct url *base, struct arena *scratch,
                     struct index_link *ret)
{
    for (struct span before; span_take_until(page, '<', &before);) {
        if (!span_is_nocase(span_take_before(page, "<> \t\r\n"), "a"))
            continue;
        struct span name, value, href = { 0 }, python = { 0 };
        while (take_attribute(page, &name, &value)) {
            if (span_is_nocase(name, "href"))
                href = value;
            else if (span_is_nocase(name, "data-requires-python"))
                python = value;
        }
        arena_free(scratch);
        *ret = (struct index_link){ 0 };
        if (python.size <= FILE_NAME_MAX && span_is_alnum(python, " &#;<>=!~.,*+-"))
            ret->requires_python = arena_copy(scratch, python.data, python.size);
        if (parse_href(scratch, base, href, ret))
            return true;
    }
    return false;
}
