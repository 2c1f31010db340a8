#include "profiles/requirements.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

static bool is_separator(int letter)
{
    return letter == '-' || letter == '_' || letter == '.';
}

const char *project_normalise(struct arena *arena, struct span name)
{
    if (name.size == 0 || !isalnum(name.data[0]) || !isalnum(name.data[name.size - 1]))
        return NULL;
    char *result = arena_array(arena, name.size + 1, 1), *end = result;
    for (size_t i = 0; i < name.size; i++) {
        if (isalnum(name.data[i]))
            *end++ = (char)tolower(name.data[i]);
        else if (!is_separator(name.data[i]))
            return NULL;
        else if (!is_separator(name.data[i - 1]))
            *end++ = '-';
    }
    return result;
}

const char *sha256_normalise(struct arena *arena, struct span digits)
{
    if (digits.size != SHA256_DIGITS)
        return NULL;
    char *result = arena_array(arena, SHA256_DIGITS + 1, 1);
    for (size_t i = 0; i < SHA256_DIGITS; i++) {
        if (!isxdigit(digits.data[i]))
            return NULL;
        result[i] = (char)tolower(digits.data[i]);
    }
    return result;
}

/* Also takes the spaces after it. */
static struct span take_run(struct span *text, const char *others)
{
    struct span run = span_take_alnum(text, others);
    *text = span_trim(*text);
    return run;
}

/* NAME[EXTRAS]==VERSION. Markers are passed over: the gate offers the files of every platform. */
static int parse_project(struct arena *arena, struct span *line, struct pin *ret, struct error *err)
{
    struct span extras;
    ret->project = project_normalise(arena, take_run(line, "-_."));
    if (ret->project && span_accept(line, "[") && span_take_until(line, ']', &extras))
        *line = span_trim(*line);
    if (!ret->project || !span_accept(line, "=="))
        return fail(err, -EINVAL, "it is not NAME==VERSION");
    span_accept(line, "=");
    *line = span_trim(*line);
    struct span version = take_run(line, "._+!-");
    if (version.size == 0 || span_accept(line, "*") || span_accept(line, ","))
        return fail(err, -EINVAL, "%.100s is not pinned to one version", ret->project);
    ret->version = arena_copy(arena, version.data, version.size);
    return 0;
}

static int parse_requirement(struct arena *arena, struct span line, struct pin **list,
                             struct error *err)
{
    struct pin pin = { 0 };
    int r = parse_project(arena, &line, &pin, err);
    if (r < 0)
        return r;
    for (struct span word; span_take_word(&line, &word);) {
        /* Its hashes would count for this project, and it would be missing itself. */
        if (pin.sha256 && memmem(word.data, word.size, "==", 2))
            return fail(
                err, -EINVAL,
                "another requirement follows the hashes of %.100s (is there a \\ too many?)",
                pin.project);
        bool is_hash =
            span_is(word, "--hash") ? span_take_word(&line, &word) : span_accept(&word, "--hash=");
        if (!is_hash || !span_accept(&word, "sha256:"))
            continue;
        pin.sha256 = sha256_normalise(arena, word);
        if (!pin.sha256)
            return fail(err, -EINVAL, "a hash of %.100s is not 64 hexadecimal digits", pin.project);
        pin.next = *list;
        *list = arena_new(arena, struct pin);
        **list = pin;
    }
    if (!pin.sha256)
        return fail(err, -EINVAL, "%.100s has no --hash=sha256: (compile with --generate-hashes)",
                    pin.project);
    return 0;
}

/* Options say where and how pip looks, which is the profile's to say. Those that add requirements
 * are refused, since passing over them would leave packages out in silence. */
static int parse_line(struct arena *arena, struct span line, struct pin **list, struct error *err)
{
    static const char *const adding[] = { "-r", "--requirement ", "--requirement=",
                                          "-e", "--editable",     "--hash" };
    line = span_trim(line);
    for (size_t i = 0; i < LENGTH(adding); i++)
        if (span_accept(&line, adding[i]))
            return fail(err, -EINVAL, "a line cannot start with %s here", adding[i]);
    return line.size == 0 || span_accept(&line, "-") ? 0
                                                     : parse_requirement(arena, line, list, err);
}

static struct span strip_comment(struct span line)
{
    size_t size = 0;
    while (size < line.size &&
           !(line.data[size] == '#' && (size == 0 || isspace(line.data[size - 1]))))
        size++;
    return span_trim(span_of(line.data, size));
}

/* A line ends with LF, CRLF or CR, as it does for pip. */
static bool take_line(struct span *text, struct span *ret)
{
    size_t size = 0;
    while (size < text->size && text->data[size] != '\r' && text->data[size] != '\n')
        size++;
    if (text->size == 0 || !span_take(text, size, ret))
        return false;
    span_accept(text, "\r");
    span_accept(text, "\n");
    return true;
}

int requirements_parse(struct arena *arena, struct span text, struct pin **ret, struct error *err)
{
    BUFFER(joined);
    struct pin *list = NULL;
    struct span line;
    if (text_begin_file(&text, err) < 0)
        return -EINVAL;
    for (unsigned number = 1, first = 1; take_line(&text, &line); number++) {
        line = strip_comment(line);
        bool continues = line.size > 0 && line.data[line.size - 1] == '\\';
        buffer_append(&joined, line.data, line.size - continues);
        buffer_append_text(&joined, " ");
        if (continues && text.size > 0)
            continue;
        int r = parse_line(arena, span_of(joined.data, joined.size), &list, err);
        if (r < 0)
            return fail_within(err, r, "line %u", first);
        buffer_free(&joined);
        first = number + 1;
    }
    *ret = list;
    return 0;
}
