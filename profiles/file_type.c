#include "profiles/file_type.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/text.h"

#define HTML "text/html"
#define SVG "image/svg+xml"
#define XML "application/xml"
#define SCRIPT "text/x-script"
#define EXECUTABLE "application/x-executable"
#define PDF "application/pdf"
#define ZIP "application/zip"
#define XLSX "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
#define UNKNOWN "application/octet-stream"

enum {
    MARKUP_WINDOW = 4096 /* more than browsers look at */
};

static const struct {
    const char *type;
    size_t offset;
    const char *bytes;
    const char *start; /* if what comes before `offset` is known too */
} signatures[] = {
    { EXECUTABLE, 0, "\177ELF" },
    { EXECUTABLE, 0, "MZ" },
    { EXECUTABLE, 0, "\xcf\xfa\xed\xfe" },
    { EXECUTABLE, 0, "\xca\xfe\xba\xbe" },
    { "image/png", 0, "\x89PNG\r\n\x1a\n" },
    { "image/jpeg", 0, "\xff\xd8\xff" },
    { "image/gif", 0, "GIF87a" },
    { "image/gif", 0, "GIF89a" },
    { "image/webp", 8, "WEBPVP8", "RIFF" },
    { "audio/wav", 8, "WAVEfmt ", "RIFF" },
    { "video/mp4", 4, "ftyp" },
    { "application/vnd.apache.parquet", 0, "PAR1" },
    { "application/vnd.sqlite3", 0, "SQLite format 3" },
    { "application/gzip", 0, "\x1f\x8b" },
    { "application/x-tar", 257, "ustar" },
    { ZIP, 0, "PK\3\4" },
};

static const struct {
    const char *type, *extensions;
} active_names[] = {
    { HTML, "html htm xhtml xht shtml mht mhtml hta" },
    { SVG, "svg svgz" },
    { XML, "xml xsl xslt" },
    { PDF, "pdf" },
    { SCRIPT, "sh bash zsh command bat cmd ps1 js mjs jse vbs vbe wsf php desktop url reg pth" },
    { EXECUTABLE, "exe com scr msi dll so dylib jar lnk pyc" },
};

static const char *const other_types[] = { "text/plain", "text/csv", "application/json",
                                           XLSX,         UNKNOWN,    NULL };

bool file_type_is_known(const char *type)
{
    for (size_t i = 0; i < LENGTH(signatures); i++)
        if (text_is(type, signatures[i].type))
            return true;
    for (size_t i = 0; i < LENGTH(active_names); i++)
        if (text_is(type, active_names[i].type))
            return true;
    return text_in(type, other_types);
}

static const char *type_by_extension(const char *extension)
{
    for (size_t i = 0; i < LENGTH(active_names); i++) {
        struct span rest = span_of_text(active_names[i].extensions), word;
        while (span_take_word(&rest, &word))
            if (span_is_nocase(word, extension))
                return active_names[i].type;
    }
    return NULL;
}

static bool holds(struct span content, const char *part)
{
    return memmem(content.data, content.size, part, strlen(part));
}

static bool has_tag(struct span text, const char *name)
{
    struct span before, word;
    text.size = SMALLER(text.size, MARKUP_WINDOW);
    while (span_take_until(&text, '<', &before)) {
        struct span rest = text;
        if (span_take(&rest, strlen(name), &word) && span_is_nocase(word, name))
            return true;
    }
    return false;
}

static bool is_text(struct span content)
{
    for (uint32_t c; content.size > 0;)
        if (!utf8_take(&content, &c) || (c < ' ' && c != '\t' && c != '\n' && c != '\r'))
            return false;
    return true;
}

static const char *type_of_text(const char *extension, struct span text)
{
    span_accept(&text, "\xef\xbb\xbf");
    text = span_trim(text);
    struct span start = text;
    uint32_t next;
    if (span_accept(&start, "#!"))
        return SCRIPT;
    if (has_tag(text, "html"))
        return HTML;
    if (has_tag(text, "svg"))
        return SVG;
    if (span_accept(&start, "<?"))
        return XML;
    if (has_tag(text, "script") || (span_accept(&start, "<") && span_take_uint(&start, 1, &next) &&
                                    (isalpha((int)next) || next == '!')))
        return HTML;
    if (strcasecmp(extension, "json") == 0 && (span_accept(&text, "{") || span_accept(&text, "[")))
        return "application/json";
    return strcasecmp(extension, "csv") == 0 ? "text/csv" : "text/plain";
}

static const char *type_by_signature(struct span content)
{
    for (size_t i = 0; i < LENGTH(signatures); i++) {
        struct span start = content, rest = content;
        if (span_accept(&start, signatures[i].start ?: "") &&
            span_skip(&rest, signatures[i].offset) && span_accept(&rest, signatures[i].bytes))
            return signatures[i].type;
    }
    return UNKNOWN;
}

const char *file_type_of(const char *name, struct span content)
{
    const char *dot = strrchr(name, '.'), *extension = dot ? dot + 1 : "";
    const char *type = type_by_extension(extension);
    struct span start = content;
    if (type)
        return type;
    if (span_accept(&start, "%PDF-"))
        return PDF;
    if (is_text(content))
        return type_of_text(extension, content);
    type = type_by_signature(content);
    /* A zip's names are not compressed, and Excel runs no macro from a file of this name. */
    if (text_is(type, ZIP) && strcasecmp(extension, "xlsx") == 0 &&
        holds(content, "xl/workbook.xml") && !holds(content, "vbaProject"))
        return XLSX;
    return type;
}

bool file_name_is_plain(struct span name)
{
    if (name.size > NAME_MAX || span_accept(&name, ".") || span_accept(&name, "-") ||
        span_accept(&name, " "))
        return false;
    uint32_t c = '.';
    while (name.size > 0)
        if (!utf8_take(&name, &c) || codepoint_is_control(c) || c == '/' || c == '\\')
            return false;
    /* Windows drops these from the end of a name, which would uncover an extension. */
    return c != '.' && c != ' ';
}
