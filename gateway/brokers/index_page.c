#include "gateway/brokers/index_page.h"

#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "gateway/brokers/link.h"
#include "profiles/requirements.h"
#include "profiles/url_path.h"

enum {
    VALUES_MAX = 500000, /* a file takes about 14 */
    FILE_NAME_MAX = 255,
    ATTRIBUTES_MAX = 64, /* that are read of one anchor */
    TAGS_PER_STEP = 256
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

/* `name` is the file's, if the page gives it apart from the URL. */
static void set_url(struct arena *arena, const struct url *base, const char *href, const char *name,
                    struct index_link *link)
{
    BUFFER(file);
    const char *digits = text_after(href + strcspn(href, "#"), "#sha256=");
    if (digits && !link->sha256)
        link->sha256 = sha256_normalise(arena, span_of_text(digits));
    if (!link_resolve(arena, base, span_of_text(href), &link->url))
        return;
    struct span query = link->url.rest, path = span_take_before(&query, "?");
    if (!url_decode(span_of_text(name ?: path_name(arena_copy(arena, path.data, path.size))),
                    &file) ||
        file.size > FILE_NAME_MAX || !span_is_alnum(span_of(file.data, file.size), "-_.+!"))
        return;
    link->file = arena_strdup(arena, file.data);
}

static void set_python(struct arena *arena, struct span versions, struct index_link *link)
{
    BUFFER(escaped);
    if (versions.size > FILE_NAME_MAX || !span_is_alnum(versions, " &#;<>=!~.,*+-"))
        return;
    for (struct span byte; span_take(&versions, 1, &byte);)
        if (span_is(byte, "<") || span_is(byte, ">"))
            buffer_append_text(&escaped, span_is(byte, "<") ? "&lt;" : "&gt;");
        else
            buffer_append(&escaped, byte.data, 1);
    link->requires_python = arena_strdup(arena, escaped.data);
}

static void read_anchor(struct index_page *page, struct arena *scratch, struct index_link *link)
{
    struct span name, value, href = { 0 }, python = { 0 };
    for (int i = 0; i < ATTRIBUTES_MAX && take_attribute(&page->html, &name, &value); i++) {
        if (span_is_nocase(name, "href"))
            href = span_trim(value);
        else if (span_is_nocase(name, "data-requires-python"))
            python = value;
    }
    set_python(scratch, python, link);
    if (href.size <= LINK_SIZE_MAX)
        set_url(scratch, page->url, unescape(scratch, href), NULL, link);
}

static void read_entry(struct index_page *page, struct arena *scratch, struct index_link *link)
{
    const struct json *file = page->file;
    page->file = file->next;
    const char *sha256 = json_get_string(json_get(file, "hashes"), "sha256");
    link->sha256 = sha256_normalise(scratch, span_of_text(sha256 ?: ""));
    set_python(scratch, span_of_text(json_get_string(file, "requires-python") ?: ""), link);
    set_url(scratch, page->url, json_get_string(file, "url") ?: "",
            json_get_string(file, "filename"), link);
}

int index_page_step(struct index_page *page, struct arena *scratch, struct index_link *ret,
                    struct error *err)
{
    arena_free(scratch);
    *ret = (struct index_link){ 0 };
    if (page->file) {
        read_entry(page, scratch, ret);
        return 1;
    }
    for (int i = 0; i < TAGS_PER_STEP; i++) {
        struct span before;
        if (!span_take_until(&page->html, '<', &before))
            return 0;
        if (!span_is_nocase(span_take_before(&page->html, "<> \t\r\n"), "a"))
            continue;
        if (++page->anchors > ANCHORS_MAX)
            return fail(err, -E2BIG, "it has more than %d links", ANCHORS_MAX);
        read_anchor(page, scratch, ret);
        break;
    }
    return 1;
}

int index_page_open(struct arena *arena, struct span text, const struct url *url,
                    struct index_page *ret, struct error *err)
{
    if (text_begin_file(&text, err) < 0)
        return fail(err, -EBADMSG, "it is not UTF-8");
    struct span start = span_trim(text);
    if (!span_accept(&start, "{")) {
        *ret = (struct index_page){ url, .html = text };
        return 0;
    }
    struct json *page;
    if (json_parse_large(arena, text, VALUES_MAX, &page, err) < 0)
        return fail(err, -EBADMSG, "it is not valid JSON of at most %d values", VALUES_MAX);
    const char *version = json_get_string(json_get(page, "meta"), "api-version");
    const struct json *files = json_get(page, "files");
    if ((version && !text_after(version, "1.")) || !files || files->type != JSON_ARRAY)
        return fail(err, -EBADMSG, "it is JSON, but not version 1 of a Python index (PEP 691)");
    *ret = (struct index_page){ url, .file = json_first(files) };
    return 0;
}
