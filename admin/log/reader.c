#include "admin/log/reader.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"

enum {
    CHUNK_SIZE = 64 * 1024
};

/* Gives `count` if it is not there. */
static size_t find_related(const struct log_related *related, const char *id)
{
    size_t index = 0;
    while (index < related->count && !text_is(related->ids[index], id))
        index++;
    return index;
}

static void forget_related(struct log_related *related, size_t index)
{
    memmove(related->ids + index, related->ids + index + 1,
            (--related->count - index) * sizeof(related->ids[0]));
}

/* When it is full the oldest goes, which is one that a crash left without an end. */
static void add_related(struct log_related *related, const char *id)
{
    if (!id || find_related(related, id) < related->count)
        return;
    if (related->count == LOG_RELATED_MAX)
        forget_related(related, 0);
    snprintf(related->ids[related->count++], LOG_ID_SIZE, "%s", id);
}

void log_relate(struct log_reader *reader, const char *pod_id)
{
    add_related(&reader->of_id, pod_id);
}

static bool is_related(struct log_related *related, const struct event *event)
{
    size_t index = find_related(related, event->id);
    bool found = index < related->count;
    if (found && text_is(event->kind, "end"))
        forget_related(related, index);
    return found;
}

/* A pod has one gateway, which cannot tell its containers apart. So its denials are each one's. */
static bool has_id(struct log_reader *reader, const struct event *event)
{
    const char *pod_id = event_get(event, "pod");
    bool of_pod = is_related(&reader->of_id, event);
    if (text_after(pod_id, reader->id))
        return true;
    if (!text_after(event->id, reader->id))
        return of_pod && event_is_denial(event);
    add_related(&reader->of_id, pod_id);
    return true;
}

static bool is_of_pod(struct log_reader *reader, const struct event *event)
{
    BUFFER(name);
    const char *space = event_get(event, "namespace");
    if (space)
        buffer_printf(&name, "%s/%s", space, event_get(event, "pod_name") ?: "");
    else if (text_is(event->kind, "start")) /* NAMESPACE/NAME, and perhaps /CONTAINER */
        buffer_append_text(&name, event_get(event, "name") ?: "");
    else
        return is_related(&reader->of_pod, event);
    bool matches = fnmatch(reader->pod, buffer_text(&name), FNM_PATHNAME | FNM_LEADING_DIR) == 0;
    if (matches && !space)
        add_related(&reader->of_pod, event->id);
    return matches;
}

static bool is_wanted(struct log_reader *reader, const struct event *event)
{
    uint64_t time;
    bool by_id = !reader->id || has_id(reader, event);
    bool by_pod = !reader->pod || is_of_pod(reader, event);
    return by_id && by_pod &&
           (reader->since == 0 || !parse_timestamp(event->time, &time) || time >= reader->since);
}

static bool mentions(struct span line, const char *text, size_t size,
                     const struct log_related *related)
{
    for (size_t i = 0; i < related->count; i++)
        if (memmem(line.data, line.size, related->ids[i], strlen(related->ids[i])))
            return true;
    return memmem(line.data, line.size, text, size);
}

/* Searching a line is far quicker than parsing it. */
static bool may_be_wanted(const struct log_reader *reader, struct span line)
{
    const char *name = reader->pod ? path_name(reader->pod) : NULL;
    return (!reader->id || mentions(line, reader->id, strlen(reader->id), &reader->of_id)) &&
           (!name || mentions(line, name, strcspn(name, "*?[\\"), &reader->of_pod));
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
    if (!may_be_wanted(reader, line))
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
        /* An older file may be the only one that says which pod a member is in. */
        if (!cursor->finished && (file->modified >= reader->since || reader->id))
            read_file(reader, file, cursor);
        gzclose(file->stream);
        file->stream = NULL;
    }
    return 0;
}
