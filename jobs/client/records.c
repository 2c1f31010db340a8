#include "jobs/client/records.h"

#include "channel/cell.h"
#include "profiles/file_type.h"
#include "shim/monitor/stream.h"

struct records records_new(struct arena *arena, size_t text_limit)
{
    return (struct records){ text_limit, CELL_RECORDS_MAX, json_new(arena, JSON_ARRAY) };
}

void records_free(struct records *records)
{
    capture_free(&records->field);
    for (size_t i = 0; i < LENGTH(records->error); i++)
        buffer_free(&records->error[i]);
}

static bool is_full(const struct records *records)
{
    return records->taken >= RECORDS_DISPLAYS_MAX ||
           records->text_taken >= (uint64_t)RECORDS_TEXT_FACTOR * records->text_limit;
}

static void open_display(struct records *records, bool is_value)
{
    bool main = is_value && !records->has_value;
    records->display = NULL;
    if (!main && is_full(records)) {
        records->dropped++;
        return;
    }
    records->has_value |= main;
    records->taken++;
    records->display = json_new(records->displays->arena, JSON_OBJECT);
    json_add_bool(records->display, "main", main);
    json_add_array(records->display, "forms");
}

static bool is_media_type(struct span text)
{
    struct span first;
    return span_take_until(&text, '/', &first) && span_is_alnum(first, "") &&
           span_is_alnum(text, ".+-_");
}

static void add_form(struct records *records, bool is_path, const char *text, bool cut)
{
    struct json *forms = json_get(records->display, "forms");
    if (!forms)
        return;
    if (forms->count == RECORDS_FORMS_MAX || !records->type[0] ||
        (is_path && (cut || !file_name_is_plain(span_of_text(text))))) {
        records->dropped++;
        return;
    }
    struct json *form = json_add_object(forms, NULL);
    json_add_string(form, "type", records->type);
    json_add_string(form, is_path ? "path" : "text", text);
    if (!is_path) {
        json_add_bool(form, "cut", cut);
        records->text_taken += strlen(text);
    }
    records->type[0] = '\0';
}

/* Once, so that a flood of these costs no memory. */
static void close_exception(struct records *records)
{
    static const char *const keys[] = { "name", "message", "traceback" };
    if (records->exception)
        return;
    records->exception = json_new(records->displays->arena, JSON_OBJECT);
    for (size_t i = 0; i < LENGTH(keys); i++)
        json_add_string(records->exception, keys[i], buffer_text(&records->error[i]));
}

static void take_record(struct records *records, enum cell_record kind)
{
    BUFFER(text);
    bool cut = capture_is_cut(&records->field) || records->remaining > 0;
    capture_text(&records->field, &text);
    switch (kind) {
    case CELL_BEGIN:
        records->begun = true;
        break;
    case CELL_RESTARTED:
        records->restarted = true;
        break;
    case CELL_END:
        records->ended = true;
        break;
    case CELL_DISPLAY:
    case CELL_VALUE:
        open_display(records, kind == CELL_VALUE);
        break;
    case CELL_TYPE:
        records->type[0] = '\0';
        if (text.size <= RECORDS_WORD_MAX && is_media_type(span_of(buffer_text(&text), text.size)))
            memcpy(records->type, buffer_text(&text), text.size + 1);
        break;
    case CELL_TEXT:
    case CELL_PATH:
        add_form(records, kind == CELL_PATH, buffer_text(&text), cut);
        break;
    case CELL_SHOWN:
        json_add_copy(records->displays, NULL, records->display);
        records->display = NULL;
        break;
    case CELL_NAME:
    case CELL_MESSAGE:
    case CELL_TRACEBACK: {
        struct buffer *part = &records->error[kind == CELL_NAME ? 0 : kind == CELL_MESSAGE ? 1 : 2];
        buffer_free(part);
        buffer_append_text(part, buffer_text(&text));
        records->cut |= cut;
        if (kind == CELL_TRACEBACK)
            close_exception(records);
        break;
    }
    }
}

static void begin_record(struct records *records)
{
    struct span size = span_of(records->header + 1, sizeof(records->header) - 1);
    uint8_t kind = records->header[0];
    bool is_text = kind == CELL_TEXT || kind == CELL_MESSAGE || kind == CELL_TRACEBACK;
    if (!span_take_uint(&size, size.size, &records->remaining))
        records->remaining = 0;
    capture_free(&records->field);
    records->field = (struct capture){ is_text ? SMALLER(records->text_limit, RECORDS_TEXT_MAX)
                                               : RECORDS_WORD_MAX };
}

void records_add(struct records *records, struct span bytes)
{
    records->size += bytes.size;
    for (struct span piece; bytes.size > 0;) {
        size_t missing = sizeof(records->header) - records->header_size;
        if (!span_take(&bytes, SMALLER(bytes.size, missing ?: records->remaining), &piece))
            return;
        if (missing > 0) {
            memcpy(records->header + records->header_size, piece.data, piece.size);
            records->header_size += piece.size;
            if (piece.size < missing)
                return;
            begin_record(records);
        } else {
            capture_add(&records->field, piece);
            records->remaining -= (uint32_t)piece.size;
        }
        if (records->remaining == 0) {
            take_record(records, records->header[0]);
            records->header_size = 0;
        }
    }
}

void records_break_off(struct records *records)
{
    if (records->remaining > 0 && records->header[0] != CELL_TYPE) {
        capture_add(&records->field, span_of_text(STREAM_GAP));
        take_record(records, records->header[0]);
    }
    json_add_copy(records->displays, NULL, records->display);
    records->display = NULL;
    if (records->error[0].size > 0)
        close_exception(records);
    records->cut = true;
}
