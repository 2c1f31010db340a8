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
#define OLD_OFFICE "application/x-ole-storage"
#define OFFICE "application/vnd.openxmlformats-officedocument."
#define OPEN_DOCUMENT "application/vnd.oasis.opendocument."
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
    { OLD_OFFICE, 0, "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" },
    { ZIP, 0, "PK\3\4" },
};

/* Zip files, whose members' names are not compressed. */
static const struct {
    const char *type, *extension, *member;
} documents[] = {
    { OFFICE "spreadsheetml.sheet", "xlsx", "xl/workbook.xml" },
    { OFFICE "wordprocessingml.document", "docx", "word/document" },
    { OFFICE "presentationml.presentation", "pptx", "ppt/presentation.xml" },
    { OPEN_DOCUMENT "spreadsheet", "ods", "mimetype" OPEN_DOCUMENT "spreadsheet" },
    { OPEN_DOCUMENT "text", "odt", "mimetype" OPEN_DOCUMENT "text" },
    { OPEN_DOCUMENT "presentation", "odp", "mimetype" OPEN_DOCUMENT "presentation" },
};
static const char *const macro_members[] = { "vbaProject", "/activeX", "/oleObject",
                                             "Basic/",     "Scripts/", NULL };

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

/* Programs open these as text, so a tag at the start does not make one a page. */
#define TEXT_EXTENSIONS "csv tsv tab txt text log md markdown rst json jsonl ndjson yaml yml"

static const char *const other_types[] = { "text/plain", "text/csv", "application/json", UNKNOWN,
                                           NULL };

struct encoding {
    const char *name;
    struct span mark;
    size_t width;
    bool little_endian;
};

/* UTF-32LE's mark starts with UTF-16LE's, and so comes first. */
static const struct encoding wide_encodings[] = {
    { "utf-32le", { (const uint8_t *)"\xff\xfe\0", 4 }, 4, true },
    { "utf-32be", { (const uint8_t *)"\0\0\xfe\xff", 4 }, 4, false },
    { "utf-16le", { (const uint8_t *)"\xff\xfe", 2 }, 2, true },
    { "utf-16be", { (const uint8_t *)"\xfe\xff", 2 }, 2, false },
};
static const struct encoding narrow = { NULL, { (const uint8_t *)"\xef\xbb\xbf", 3 }, 1 };

bool file_type_is_active(const char *type)
{
    for (size_t i = 0; i < LENGTH(active_names); i++)
        if (text_is(type, active_names[i].type))
            return true;
    /* An archive or an old document can hold any of those. */
    return text_in(
        type, (const char *[]){ ZIP, "application/gzip", "application/x-tar", OLD_OFFICE, NULL });
}

bool file_type_is_known(const char *type)
{
    for (size_t i = 0; i < LENGTH(signatures); i++)
        if (text_is(type, signatures[i].type))
            return true;
    for (size_t i = 0; i < LENGTH(documents); i++)
        if (text_is(type, documents[i].type))
            return true;
    return file_type_is_active(type) || text_in(type, other_types);
}

static bool is_among(struct span word, const char *words)
{
    for (struct span rest = span_of_text(words), one; span_take_word(&rest, &one);)
        if (one.size == word.size &&
            strncasecmp((const char *)one.data, (const char *)word.data, one.size) == 0)
            return true;
    return false;
}

static const char *type_by_extension(const char *extension)
{
    for (size_t i = 0; i < LENGTH(active_names); i++)
        if (is_among(span_of_text(extension), active_names[i].extensions))
            return active_names[i].type;
    return NULL;
}

static bool holds(struct span content, const char *part)
{
    return memmem(content.data, content.size, part, strlen(part));
}

static bool take_unit(struct span *content, const struct encoding *encoding, uint32_t *ret)
{
    if (!span_take_uint(content, encoding->width, ret))
        return false;
    if (encoding->little_endian)
        *ret = __builtin_bswap32(*ret) >> (32 - 8 * encoding->width);
    return true;
}

static bool take_mark(struct span *content, const struct encoding *encoding)
{
    return content->size >= encoding->mark.size &&
           memcmp(content->data, encoding->mark.data, encoding->mark.size) == 0 &&
           span_skip(content, encoding->mark.size);
}

/* Logs and old exports have these: the bell to shift-in, DOS's end of file, escape, and the
 * separators of fields, Hive's among them. */
static bool is_text_unit(uint32_t c)
{
    return c == 1 || (c >= '\a' && c <= 0x0f) || (c >= 0x1a && c <= 0x10ffff);
}

/* Without a mark, only text that is mostly Latin can be told from other data. */
static bool is_text(struct span content, const struct encoding *encoding)
{
    bool marked = take_mark(&content, encoding) || encoding->width == 1;
    size_t units = 0, printable = 0;
    for (uint32_t c; content.size > 0; units++) {
        if (!take_unit(&content, encoding, &c) || !is_text_unit(c))
            return false;
        printable += c >= ' ' && c <= '~';
    }
    return marked || printable > units / 2;
}

/* The start, as ASCII with a question mark for all else, and with no white space before it. */
static struct span read_start(struct span content, const struct encoding *encoding,
                              char window[MARKUP_WINDOW])
{
    size_t size = 0;
    take_mark(&content, encoding);
    for (uint32_t c; size < MARKUP_WINDOW && take_unit(&content, encoding, &c);)
        if (size > 0 || c > ' ')
            window[size++] = (char)(c <= '~' ? c : '?');
    return span_of(window, size);
}

/* The name of the first element or doctype, past any comment and declaration. */
static struct span first_tag(struct span text)
{
    for (struct span skipped;; text = span_trim(text)) {
        const char *end = span_accept(&text, "<!--") ? "-->" : span_accept(&text, "<?") ? "?>" : "";
        if (!end[0])
            break;
        const uint8_t *found = memmem(text.data, text.size, end, strlen(end));
        if (!found || !span_take(&text, (size_t)(found - text.data) + strlen(end), &skipped))
            return span_of_text("");
    }
    if (!span_accept(&text, "<"))
        return span_of_text("");
    struct span name = span_take_alnum(&text, "!");
    text = span_trim(text);
    return span_is_nocase(name, "!doctype") ? span_take_alnum(&text, "") : name;
}

/* A browser guesses from the start alone, and not at all under a name that says it is text. So
 * text that only holds tags is text. */
static const char *type_of_text(const char *extension, struct span start, bool utf8)
{
    struct span tag = first_tag(start), rest = start;
    uint32_t next;
    if (span_accept(&rest, "#!"))
        return SCRIPT;
    if (span_is_nocase(tag, "svg"))
        return SVG;
    if (is_among(tag, "html head body script iframe"))
        return HTML;
    if (span_accept(&rest, "<?"))
        return XML;
    if (!is_among(span_of_text(extension), TEXT_EXTENSIONS) && span_accept(&rest, "<") &&
        span_take_uint(&rest, 1, &next) && (isalpha((int)next) || next == '!'))
        return HTML;
    if (strcasecmp(extension, "json") == 0 && utf8 &&
        (span_accept(&start, "{") || span_accept(&start, "[")))
        return "application/json";
    return strcasecmp(extension, "csv") == 0 ? "text/csv" : "text/plain";
}

/* Text can start with a signature that is all letters, as "MZ,b" does. */
static const char *type_by_signature(struct span content, bool even_letters)
{
    for (size_t i = 0; i < LENGTH(signatures); i++) {
        struct span start = content, rest = content;
        if (span_accept(&start, signatures[i].start ?: "") &&
            span_skip(&rest, signatures[i].offset) && span_accept(&rest, signatures[i].bytes) &&
            (even_letters || !span_is_alnum(span_of_text(signatures[i].bytes), " ")))
            return signatures[i].type;
    }
    return NULL;
}

static const char *type_of_zip(const char *extension, struct span content)
{
    for (const char *const *member = macro_members; *member; member++)
        if (holds(content, *member))
            return ZIP;
    for (size_t i = 0; i < LENGTH(documents); i++)
        if (strcasecmp(extension, documents[i].extension) == 0 &&
            holds(content, documents[i].member))
            return documents[i].type;
    return ZIP;
}

static const struct encoding *find_encoding(struct span content)
{
    for (size_t i = 0; i < LENGTH(wide_encodings); i++) {
        struct span rest = content;
        if (take_mark(&rest, &wide_encodings[i]) && is_text(content, &wide_encodings[i]))
            return &wide_encodings[i];
    }
    if (is_text(content, &narrow))
        return &narrow;
    for (size_t i = 0; i < LENGTH(wide_encodings); i++)
        if (wide_encodings[i].width == 2 && is_text(content, &wide_encodings[i]))
            return &wide_encodings[i];
    return NULL;
}

struct file_kind file_kind_of(const char *name, struct span content)
{
    const char *dot = strrchr(name, '.'), *extension = dot ? dot + 1 : "";
    struct span start = content;
    const char *by_name = type_by_extension(extension);
    const char *type = span_accept(&start, "%PDF-") ? PDF : type_by_signature(content, false);
    const struct encoding *encoding = type ? NULL : find_encoding(content);
    if (!encoding) {
        type = by_name ?: type ?: type_by_signature(content, true) ?: UNKNOWN;
        return (struct file_kind){ text_is(type, ZIP) ? type_of_zip(extension, content) : type };
    }
    char window[MARKUP_WINDOW];
    bool utf8 = !encoding->name && utf8_is_valid(content);
    return (struct file_kind){
        by_name ?: type_of_text(extension, read_start(content, encoding, window), utf8),
        utf8 ? "utf-8" : encoding->name ?: "unknown-8bit",
    };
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
