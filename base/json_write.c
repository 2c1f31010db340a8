#include <stdio.h>
#include <string.h>
#include <yajl/yajl_gen.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/text.h"

/* yajl escapes only the ASCII controls. The others would reach the terminal of whoever reads a
 * log, and it prints a string's plain runs whole, so they can be escaped here. */
static void append_output(void *out, const char *text, size_t size)
{
    struct span rest = span_of(text, size);
    const uint8_t *start = rest.data;
    for (uint32_t codepoint; rest.size > 0;) {
        const uint8_t *here = rest.data;
        if (!utf8_take(&rest, &codepoint))
            break;
        if (codepoint >= 0x7f && codepoint_is_control(codepoint)) {
            buffer_append(out, start, (size_t)(here - start));
            buffer_printf(out, "\\u%04x", codepoint);
            start = rest.data;
        }
    }
    buffer_append(out, start, (size_t)(rest.data - start) + rest.size);
}

static void generate_string(yajl_gen generator, const char *text)
{
    BUFFER(repaired);
    if (!utf8_is_valid(span_of_text(text))) {
        text_append_repaired(&repaired, span_of_text(text));
        text = buffer_text(&repaired);
    }
    yajl_gen_string(generator, (const unsigned char *)text, strlen(text));
}

static void generate(yajl_gen generator, const struct json *value)
{
    switch (value->type) {
    case JSON_NULL:
        yajl_gen_null(generator);
        break;
    case JSON_BOOL:
        yajl_gen_bool(generator, value->boolean);
        break;
    case JSON_NUMBER:
        yajl_gen_number(generator, value->text, strlen(value->text));
        break;
    case JSON_STRING:
        generate_string(generator, value->text);
        break;
    case JSON_ARRAY:
        if (value->count == 0) { /* yajl would indent a blank line inside it */
            yajl_gen_number(generator, "[]", 2);
            break;
        }
        yajl_gen_array_open(generator);
        JSON_FOREACH(item, value)
            generate(generator, item);
        yajl_gen_array_close(generator);
        break;
    case JSON_OBJECT:
        if (value->count == 0) {
            yajl_gen_number(generator, "{}", 2);
            break;
        }
        yajl_gen_map_open(generator);
        JSON_FOREACH(member, value) {
            generate_string(generator, member->key);
            generate(generator, member);
        }
        yajl_gen_map_close(generator);
        break;
    }
}

static void write_value(struct buffer *out, const struct json *value, bool pretty)
{
    yajl_gen generator = yajl_gen_alloc(NULL);
    if (!generator)
        abort();
    yajl_gen_config(generator, yajl_gen_print_callback, append_output, out);
    yajl_gen_config(generator, yajl_gen_beautify, pretty);
    yajl_gen_config(generator, yajl_gen_indent_string, "  ");
    generate(generator, value);
    yajl_gen_free(generator);
    if (!pretty)
        buffer_append_text(out, "\n");
}

void json_write(struct buffer *out, const struct json *value)
{
    write_value(out, value, false);
}

void json_write_pretty(struct buffer *out, const struct json *value)
{
    write_value(out, value, true);
}

int json_print(const struct json *value, struct error *err)
{
    BUFFER(text);
    json_write_pretty(&text, value);
    if (fputs(buffer_text(&text), stdout) < 0 || fflush(stdout) != 0)
        return fail_errno(err, "cannot write to stdout");
    return 0;
}

int json_to_file(const struct json *value, struct error *err)
{
    BUFFER(text);
    json_write(&text, value);
    int file = fd_from_bytes("json", text.data, text.size);
    return file < 0 ? fail_code(err, file, "cannot make a file in memory") : file;
}
