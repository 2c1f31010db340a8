/* A call from start to end, and its result. */
#include "jobs/client/client.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/exit_status.h"

enum {
    RESULT_VERSION = 1,
    SKIPPED_LINES_MAX = 20
};

struct client client_new(const struct invocation *call, enum order_kind kind)
{
    return (struct client){
        .call = call,
        .arena = call->arena,
        .order = { .kind = kind, .profile = call->profile, .receipts = true },
        .socket = -1,
        .out = -1,
        .workdir = -1,
        .terminal = -1,
        .console = NO_CONSOLE,
        .listing = json_new(call->arena, JSON_ARRAY),
        .files = json_new(call->arena, JSON_ARRAY),
        .skipped = json_new(call->arena, JSON_ARRAY),
        .records = records_new(call->arena, 0),
        .results = json_new(call->arena, JSON_ARRAY),
        .own_notices = json_new(call->arena, JSON_ARRAY),
    };
}

void client_close(struct client *client)
{
    fd_close(&client->socket);
    fd_close(&client->out);
    fd_close(&client->workdir);
    fd_close(&client->terminal);
    capture_free(&client->captures[0]);
    capture_free(&client->captures[1]);
    buffer_free(&client->held[0]);
    buffer_free(&client->held[1]);
    records_free(&client->records);
}

static int exit_code(const struct client *client)
{
    return (int)(json_get_uint(client->ending, "exit_code", 0) % 256);
}

static void append_notices(struct buffer *out, const struct json *notices)
{
    JSON_FOREACH(notice, notices) {
        if (notice->type != JSON_STRING)
            continue;
        if (out->size > 0 && out->data[out->size - 1] != '\n')
            buffer_append_text(out, "\n");
        buffer_append_text(out, "runmoat: ");
        text_append_escaped(out, span_of_text(notice->text));
        buffer_append_text(out, "\n");
    }
}

static void add_text(struct json *result, const char *key, const struct capture *capture,
                     const struct json *notices)
{
    BUFFER(text);
    capture_text(capture, &text);
    append_notices(&text, notices);
    json_add_string(result, key, buffer_text(&text));
}

static void print_notices(const struct client *client)
{
    BUFFER(text);
    append_notices(&text, client->notices);
    fputs(buffer_text(&text), stderr);
}

/* `failure` is runmoat's own, with its `code`, or NULL. Every result has every key, but for "error"
 * and "errno". */
static int print_result(struct client *client, const char *failure, int code, struct error *err)
{
    const struct json *ending = client->ending;
    struct json *result = client_new_event(client->arena, client->events ? "result" : NULL);
    json_add_uint(result, "version", RESULT_VERSION);
    json_add_string(result, "id", json_get_string(client->accepted, "id") ?: "");
    json_add_string(result, "reason",
                    failure ? "error" : json_get_string(ending, "reason") ?: "exited");
    json_add_string(result, "error", failure ?: json_get_string(ending, "detail"));
    json_add_string(result, "errno", failure ? strerrorname_np(-code) : NULL);
    json_add_int(result, "exit_code", failure ? EXIT_RUNMOAT_FAILED : exit_code(client));
    add_text(result, "stdout", &client->captures[0], NULL);
    add_text(result, "stderr", &client->captures[1], client->notices);
    json_add_bool(result, "truncated",
                  json_get_bool(ending, "cut") || capture_is_cut(&client->captures[0]) ||
                      capture_is_cut(&client->captures[1]) || client->records.cut ||
                      client->records.dropped > 0);
    json_add_copy(result, "results", client->results);
    if (!json_add_copy(result, "exception", client->records.exception))
        json_add(result, "exception", JSON_NULL);
    json_add_bool(result, "restarted",
                  client->restarted || json_get_bool(client->accepted, "restarted") ||
                      json_get_bool(ending, "restarted"));
    json_add_copy(result, "files", client->files);
    json_add_copy(result, "skipped", client->skipped);
    json_add_uint(result, "skipped_unlisted", client->unlisted);
    if (!json_add_copy(result, "denied", json_get(ending, "denied")))
        json_add_array(result, "denied");
    if (!json_add_copy(result, "usage", json_get(ending, "usage")))
        json_add_object(result, "usage");
    json_add_bool(result, "pooled", json_get_bool(client->accepted, "pooled"));
    json_add_bool(result, "untrusted", true);
    if (!client->events)
        return json_print(result, err);
    client_print_event(client, result);
    return client->output_error < 0
               ? fail_code(err, client->output_error, "cannot write the result")
               : 0;
}

static void print_skipped(const struct client *client)
{
    uint64_t shown = 0;
    for (const struct json *entry = json_first(client->skipped); entry && shown < SKIPPED_LINES_MAX;
         entry = entry->next, shown++) {
        BUFFER(line);
        const char *type = json_get_string(entry, "type");
        text_append_escaped(
            &line, span_of_text(arena_printf(
                       client->arena, "left %s behind: %s%s%s", json_get_string(entry, "path"),
                       json_get_string(entry, "reason"), type ? ", " : "", type ?: "")));
        fprintf(stderr, "runmoat: %s\n", line.data);
    }
    uint64_t more = client->skipped->count - shown + client->unlisted;
    if (more > 0)
        fprintf(stderr, "runmoat: left %" PRIu64 " more behind\n", more);
}

/* Once for each reason. The JSON result has the files themselves in "skipped". */
static void advise_on_skipped(struct client *client)
{
    const struct {
        const char *reason, *advice;
    } remedies[] = {
        { "type", "an operator can add a type to job.types" },
        { "too_large", "an operator can raise job.file_size" },
        { "total_size", "an operator can raise job.total_size" },
        { "too_many", client->session && !client->order.changed
                          ? "--changed copies only what is new, and an operator can raise job.files"
                          : "an operator can raise job.files" },
        { "too_deep", "an operator can raise job.depth" },
        { "exists", client->session && !client->order.changed
                        ? "--changed replaces the session's own earlier copies"
                        : NULL },
    };
    for (size_t i = 0; i < LENGTH(remedies); i++) {
        const struct json *entry = json_first(client->skipped);
        /* A displayed object has lost only one of its forms, as every table does without HTML. */
        while (entry && (!text_is(json_get_string(entry, "reason"), remedies[i].reason) ||
                         text_after(json_get_string(entry, "path"), SKIPPED_DISPLAY)))
            entry = entry->next;
        if (entry && remedies[i].advice)
            json_add_printf(client->notices, NULL, "left files behind for the reason %s (%s)",
                            remedies[i].reason, remedies[i].advice);
    }
}

int client_require_revision(const struct client *client, const char *what, struct error *err)
{
    if (!what || json_get_uint(client->accepted, "revision", 0) >= ORDER_REVISION)
        return 0;
    return fail(err, -EPROTO,
                "an older release of runmoat has this sandbox, and it does not take %s", what);
}

int client_call(struct client *client, struct error *err)
{
    int r = client_connect(client, err);
    if (r >= 0)
        r = client_require_revision(client, order_find_revised(&client->order), err);
    if (r >= 0)
        r = client_upload(client, err);
    if (r >= 0 && client->order.command)
        r = client_attend(client, err);
    return r < 0 ? r : client_download(client, err);
}

int client_run(struct client *client, int result, struct error *err)
{
    int r = result < 0 ? result : client_call(client, err);
    client_finish_cell(client);
    return client_report(client, r, err);
}

int client_report(struct client *client, int result, struct error *err)
{
    int r = result;
    client->notices = client->notices ?: json_new(client->arena, JSON_ARRAY);
    JSON_FOREACH(notice, json_get(client->accepted, "notices"))
        json_add_copy(client->notices, NULL, notice);
    JSON_FOREACH(notice, client->own_notices)
        json_add_copy(client->notices, NULL, notice);
    advise_on_skipped(client);

    struct error later;
    int printed = 0;
    if (client->json) {
        printed = print_result(client, r < 0 ? err->text : NULL, r, r < 0 ? &later : err);
    } else {
        print_skipped(client);
        print_notices(client);
    }
    return r < 0 ? r : printed < 0 ? printed : exit_code(client);
}
