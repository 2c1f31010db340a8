/* What a cell displayed, as `results`. The interpreter only claims a type. A file gets the one that
 * the collector found, and a text leaves only if job.types permits a file of its kind. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "channel/cell.h"
#include "jobs/client/client.h"

#define PLAIN "text/plain"
#define JSON "application/json"

static const struct text_type {
    const char *type;
    const char *needs; /* in job.types; stdout needs nothing either */
    bool active;
} text_types[] = {
    { PLAIN },
    { "text/markdown", PLAIN },
    { "text/latex", PLAIN },
    { JSON, JSON },
    { "text/html", "text/html", true },
    { "application/javascript", "text/x-script", true },
};

static const struct text_type *find_text_type(const char *type)
{
    if (text_after(type, "application/") && text_ends_with(type, "+json"))
        type = JSON;
    for (size_t i = 0; i < LENGTH(text_types); i++)
        if (text_is(type, text_types[i].type))
            return &text_types[i];
    return NULL;
}

static bool is_json(const char *text)
{
    ARENA(arena);
    struct json *value;
    struct error ignored;
    return json_parse(&arena, span_of_text(text), &value, &ignored) >= 0;
}

static const struct json *find_path(const struct json *list, const char *path)
{
    JSON_FOREACH(entry, list)
        if (text_is(json_get_string(entry, "path"), path))
            return entry;
    return NULL;
}

static void skip(struct client *client, const char *path, const char *reason, const char *type)
{
    if (client->skipped->count >= RECORDS_DISPLAYS_MAX) {
        client->unlisted++;
        return;
    }
    struct json *entry = json_add_object(client->skipped, NULL);
    json_add_string(entry, "path", path);
    json_add_string(entry, "reason", reason);
    json_add_string(entry, "type", type);
}

/* Each returns the entry that it added, or NULL. */
static struct json *judge_text(struct client *client, const struct json *form, struct json *entries)
{
    const char *type = json_get_string(form, "type"), *text = json_get_string(form, "text");
    const struct text_type *kind = find_text_type(type);
    bool cut = json_get_bool(form, "cut");
    bool permitted = kind && (!kind->needs || text_in(kind->needs, client->types));
    if (!permitted || (text_is(kind->type, JSON) && (cut || !is_json(text)))) {
        skip(client,
             arena_printf(client->arena, SKIPPED_DISPLAY "%" PRIu64 ")", client->displays_shown),
             !permitted ? "type"
             : cut      ? "too_large"
                        : "malformed",
             type);
        return NULL;
    }
    client->records.cut |= cut;
    struct json *entry = json_add_object(entries, NULL);
    json_add_string(entry, "type", type);
    json_add_string(entry, "text", text);
    if (kind->active)
        json_add_bool(entry, "active", true);
    return entry;
}

static struct json *judge_file(struct client *client, const struct json *form, struct json *entries)
{
    const char *path = json_get_string(form, "path");
    const struct json *file = find_path(client->files, path);
    if (!file && !find_path(client->skipped, path))
        skip(client, path, client->out_path ? "missing" : "no_out", NULL);
    if (!file)
        return NULL;
    struct json *entry = json_add_object(entries, NULL);
    json_add_copy(entry, "type", json_get(file, "type"));
    json_add_string(entry, "path", path);
    json_add_copy(entry, "active", json_get(file, "active"));
    return entry;
}

static void print_entry(struct client *client, const struct json *entry)
{
    BUFFER(line);
    const char *path = json_get_string(entry, "path"), *type = json_get_string(entry, "type");
    if (path)
        buffer_printf(&line, "runmoat: displayed %s/%s\n", client->out_path, path);
    else if (text_is(type, PLAIN))
        buffer_printf(&line, "%s\n", json_get_string(entry, "text"));
    client_write(client, path ? STDERR_FILENO : STDOUT_FILENO, span_of(line.data, line.size));
}

static void show(struct client *client, const struct json *display)
{
    ARENA(arena);
    bool main = json_get_bool(display, "main");
    struct json *event = client_new_event(&arena, "display");
    json_add_uint(event, "display", client->displays_shown);
    json_add_bool(event, "main", main);
    struct json *entries = json_add_array(event, "results");
    JSON_FOREACH(form, json_get(display, "forms")) {
        const char *type = json_get_string(form, "type");
        bool is_file = json_get(form, "path");
        /* A terminal is shown only the plain one of an object's texts. */
        if (!client->json && !is_file && !text_is(type, PLAIN))
            continue;
        struct json *entry = (is_file ? judge_file : judge_text)(client, form, entries);
        if (!entry)
            continue;
        json_add_uint(entry, "display", client->displays_shown);
        json_add_bool(entry, "main", main);
        json_add_copy(client->results, NULL, entry);
        if (!client->json)
            print_entry(client, entry);
    }
    if (client->events && entries->count > 0)
        client_print_event(client, event);
}

/* The value must follow the cell's output, and a file can be named only once it is in --out. */
static bool must_wait(const struct json *display)
{
    JSON_FOREACH(form, json_get(display, "forms"))
        if (json_get(form, "path"))
            return true;
    return json_get_bool(display, "main");
}

void client_show_displays(struct client *client, bool ended)
{
    for (;;) {
        const struct json *next =
            client->last_shown ? client->last_shown->next : json_first(client->records.displays);
        if (!next || (!ended && must_wait(next)))
            return;
        show(client, next);
        client->last_shown = next;
        client->displays_shown++;
    }
}

void client_finish_cell(struct client *client)
{
    struct records *records = &client->records;
    bool closed = records->size >= records->most && !records->ended;
    if (closed) {
        records_break_off(records);
        json_add_printf(client->own_notices, NULL,
                        "the cell's results passed %s, so the rest of them, and any exception, are "
                        "dropped%s",
                        format_size(records->most).text,
                        records->most < CELL_RECORDS_MAX
                            ? " (an operator can raise limits.output and limits.output_total)"
                            : "");
    }
    client_show_displays(client, true);
    /* An interpreter that began a cell and did not end it has died. */
    bool lost = records->restarted || (records->begun && !records->ended && !closed);
    if (lost && client->session) {
        client->restarted = true;
        json_add_string(client->own_notices, NULL,
                        "the interpreter was restarted: its variables are gone, its files are not");
    }
    if (records->dropped > 0)
        json_add_printf(client->own_notices, NULL,
                        "dropped %" PRIu64 " displays or forms of one: a cell has at most %d, with "
                        "%d times job.text of text",
                        records->dropped, RECORDS_DISPLAYS_MAX, RECORDS_TEXT_FACTOR);
    JSON_FOREACH(entry, client->skipped) {
        if (text_is(json_get_string(entry, "reason"), "no_out")) {
            json_add_string(client->own_notices, NULL,
                            "an image or a document that is displayed comes out only with --out");
            break;
        }
    }
    if (!client->json)
        client_write(client, STDERR_FILENO,
                     span_of_text(json_get_string(records->exception, "traceback") ?: ""));
}
