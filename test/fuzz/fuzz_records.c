/* What a client makes of a cell's records, and of output that it passes on as events. */
#include <string.h>

#include "base/text.h"
#include "jobs/client/records.h"
#include "profiles/file_type.h"
#include "test/fuzz/fuzz.h"

enum {
    TEXT_LIMIT = 40
};

static void require_clean(const char *text)
{
    struct span rest = span_of_text(text);
    for (uint32_t c; rest.size > 0;)
        REQUIRE(utf8_take(&rest, &c) && (c == '\n' || c == '\t' || !codepoint_is_control(c)));
}

static void read_records(struct span bytes, size_t step, struct buffer *out)
{
    ARENA(arena);
    CLEANUP(records_free) struct records records = records_new(&arena, TEXT_LIMIT);
    for (struct span piece; bytes.size > 0 && span_take(&bytes, SMALLER(bytes.size, step), &piece);)
        records_add(&records, piece);
    records_break_off(&records);

    size_t values = 0;
    JSON_FOREACH(display, records.displays) {
        values += json_get_bool(display, "main");
        REQUIRE(json_get(display, "forms")->count <= RECORDS_FORMS_MAX);
        JSON_FOREACH(form, json_get(display, "forms")) {
            const char *path = json_get_string(form, "path"), *type = json_get_string(form, "type");
            REQUIRE(span_is_alnum(span_of_text(type), "/.+-_"));
            REQUIRE(!path || file_name_is_plain(span_of_text(path)));
            REQUIRE(path || strlen(json_get_string(form, "text")) <= (size_t)4 * TEXT_LIMIT);
            require_clean(path ?: json_get_string(form, "text"));
        }
    }
    REQUIRE(values <= 1 && records.displays->count <= RECORDS_DISPLAYS_MAX + 1);
    JSON_FOREACH(part, records.exception)
        require_clean(part->text);
    json_write(out, records.displays);
    if (records.exception)
        json_write(out, records.exception);
}

static void clean_pieces(struct span bytes, size_t step, struct buffer *out)
{
    BUFFER(held);
    for (struct span piece; bytes.size > 0 && span_take(&bytes, SMALLER(bytes.size, step), &piece);)
        capture_clean_piece(&held, piece, out);
    capture_clean_piece(&held, span_of_text(""), out);
    require_clean(buffer_text(out));
}

/* Neither may depend on where the pipe happened to cut the bytes. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BUFFER(whole);
    BUFFER(pieces);
    read_records(span_of(data, size), SIZE_MAX, &whole);
    read_records(span_of(data, size), 3, &pieces);

    CLEANUP(capture_free) struct capture capture = { SIZE_MAX };
    struct span start = span_of(data, SMALLER(size, 2048));
    capture_add(&capture, start);
    capture_text(&capture, &whole);
    clean_pieces(start, 1, &pieces);
    REQUIRE(strcmp(buffer_text(&whole), buffer_text(&pieces)) == 0);
    return 0;
}
