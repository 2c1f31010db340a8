#include "admin/log/reader.h"

#include <string.h>

#include "base/text.h"

enum {
    CHUNK_SIZE = 64 * 1024
};

static bool is_wanted(const struct log_reader *reader, const struct event *event)
{
    uint64_t time;
    if (reader->id && !text_after(event->id, reader->id) &&
        !text_after(event_get(event, "pod"), reader->id))
        return false;
    return reader->since == 0 || !parse_timestamp(event->time, &time) || time >= reader->since;
}

/* Whether it was an event. */
static bool take_line(struct log_reader *reader, struct event *event, struct span line)
{
    if (!event_parse(event, line))
        return false;
    if (is_wanted(reader, event))
        reader->handle(reader->context, event);
    return true;
}

/* A crash leaves a line with no end, and perhaps zeros. The next event then shares that line. */
static void salvage(struct log_reader *reader, struct event *event, struct span line)
{
    static const char opening[] = "{\"version\":";
    struct span last = { 0 };
    for (const uint8_t *found;
         span_skip(&line, 1) && (found = memmem(line.data, line.size, opening, strlen(opening)));)
        last = line = span_of(found, line.size - (size_t)(found - line.data));
    reader->damaged++;
    if (last.size > 0)
        take_line(reader, event, last);
}

static void take_whole_line(struct log_reader *reader, struct event *event, struct span line)
{
    if (reader->id && !memmem(line.data, line.size, reader->id, strlen(reader->id)))
        return;
    if (!take_line(reader, event, line) && span_trim(line).size > 0)
        salvage(reader, event, line);
}

static void finish_file(struct log_reader *reader, const struct log_file *file,
                        struct log_cursor *cursor)
{
    int code;
    gzerror(file->stream, &code);
    if (code != Z_OK)
        error_set(&reader->warning, "%s is cut short or damaged; read what comes before that",
                  file->path);
    cursor->finished = code == Z_OK && !gzdirect(file->stream);
}

static void read_file(struct log_reader *reader, const struct log_file *file,
                      struct log_cursor *cursor)
{
    EVENT(event);
    BUFFER(pending);
    char chunk[CHUNK_SIZE];
    bool overlong = false;
    gzseek(file->stream, (z_off_t)cursor->offset, SEEK_SET);
    for (int size; (size = gzread(file->stream, chunk, sizeof(chunk))) > 0;) {
        buffer_append(&pending, chunk, (size_t)size);
        if (pending.size <= LOG_LINE_MAX && !memchr(chunk, '\n', (size_t)size))
            continue;
        struct span rest = span_of(pending.data, pending.size), line;
        for (; span_take_until(&rest, '\n', &line); overlong = false)
            if (overlong)
                salvage(reader, &event, line);
            else
                take_whole_line(reader, &event, line);
        if (rest.size > LOG_LINE_MAX) {
            overlong = true;
            rest.size = 0;
        }
        cursor->offset += pending.size - rest.size;
        buffer_consume(&pending, pending.size - rest.size);
    }
    /* What has no newline yet may still be being written. */
    if (pending.size > 0 && take_line(reader, &event, span_of(pending.data, pending.size)))
        cursor->offset += pending.size;
    finish_file(reader, file, cursor);
}

/* Moves it to the front, so that it is the cursors of files long gone that drop off the end. */
static struct log_cursor *find_cursor(struct log_reader *reader, uint64_t identity)
{
    struct log_cursor cursor = { identity };
    size_t index = 0;
    while (index < reader->cursor_count && reader->cursors[index].identity != identity)
        index++;
    if (index < reader->cursor_count)
        cursor = reader->cursors[index];
    else if (reader->cursor_count < LOG_CURSORS_MAX)
        reader->cursor_count++;
    else
        index--;
    memmove(reader->cursors + 1, reader->cursors, index * sizeof(cursor));
    reader->cursors[0] = cursor;
    return reader->cursors;
}

int log_read(struct log_reader *reader, struct error *err)
{
    LOG_FILES(files);
    int r = log_files_open(reader->path, &files, err);
    if (r < 0)
        return r;
    reader->found = files.found > 0;
    if (files.skipped)
        error_set(&reader->warning, "skipped %s: only plain and gzip files are read",
                  files.skipped);
    for (size_t i = 0; i < files.count; i++) {
        struct log_file *file = &files.items[i];
        struct log_cursor *cursor = find_cursor(reader, file->identity);
        if (!cursor->finished && file->modified >= reader->since)
            read_file(reader, file, cursor);
        gzclose(file->stream);
        file->stream = NULL;
    }
    return 0;
}
