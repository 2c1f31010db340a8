/* Reads the audit log: as a table, as JSON, or for the rules that denied attempts would need. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "admin/log/reader.h"
#include "admin/log/show.h"
#include "admin/log/suggest.h"
#include "admin/verbs.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/roots.h"

enum {
    FOLLOW_PAUSE_MS = 100,
    FOLLOW_POLL_MS = 1000
};

struct listing {
    bool denied, json, headed;
    struct buffer line;
};

static void list_event(void *context, const struct event *event)
{
    struct listing *listing = context;
    if (listing->denied && !event_is_denial(event))
        return;
    listing->line.size = 0;
    if (!listing->json && !listing->headed)
        buffer_append_text(&listing->line, TABLE_HEADING);
    listing->headed = true;
    (listing->json ? show_as_json : show_as_row)(event, &listing->line);
    fwrite(listing->line.data, 1, listing->line.size, stdout);
}

/* Reads what is new, and says what it had to leave out. */
static int read_log(struct log_reader *reader, struct error *err)
{
    struct error earlier = reader->warning;
    int r = log_read(reader, err);
    if (r < 0)
        return r == -EACCES ? fail(err, r, "only root can read %s", reader->path) : r;
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail_errno(err, "cannot print the events");
    if (reader->damaged > 0)
        fprintf(stderr, "runmoat: skipped %" PRIu64 " damaged line%s\n", reader->damaged,
                reader->damaged == 1 ? "" : "s");
    if (!text_is(earlier.text, reader->warning.text))
        fprintf(stderr, "runmoat: %s\n", reader->warning.text);
    reader->damaged = 0;
    return 0;
}

static int read_once(struct log_reader *reader, struct error *err)
{
    int r = read_log(reader, err);
    if (r < 0 || reader->found)
        return r;
    if (!text_is(reader->path, DEFAULT_AUDIT_LOG))
        return fail(err, -ENOENT, "there is no audit log at %s", reader->path);
    fputs("runmoat: nothing is on record yet in " DEFAULT_AUDIT_LOG "\n", stderr);
    return 0;
}

static int follow_log(struct arena *arena, struct log_reader *reader, struct error *err)
{
    /* It only shortens the wait, so it may fail, as it does until the directory exists. */
    CLOSED int changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    const char *directory = path_parent(arena, reader->path);
    for (;;) {
        char ignored[4096];
        inotify_add_watch(changes, directory, IN_MODIFY | IN_MOVED_TO);
        while (read(changes, ignored, sizeof(ignored)) > 0)
            continue;
        int r = read_log(reader, err);
        if (r < 0)
            return r;
        poll(NULL, 0, FOLLOW_PAUSE_MS);
        fd_wait(changes, POLLIN, FOLLOW_POLL_MS);
    }
}

static void note_event(void *suggestions, const struct event *event)
{
    suggestions_add(suggestions, event);
}

static int suggest(struct arena *arena, struct log_reader *reader, struct error *err)
{
    BUFFER(notes);
    reader->handle = note_event;
    reader->context = suggestions_new(arena);
    int r = read_once(reader, err);
    if (r >= 0)
        r = json_print(suggestions_finish(reader->context, &notes), err);
    for (struct span rest = span_of_text(buffer_text(&notes)), line;
         span_take_until(&rest, '\n', &line);)
        fprintf(stderr, "runmoat: %.*s\n", (int)line.size, line.data);
    return r;
}

static int parse_since(const char *text, uint64_t *ret, struct error *err)
{
    uint64_t ago, now = clock_wall_usec();
    if (parse_timestamp(text, ret))
        return 0;
    if (!parse_duration(text, &ago))
        return fail(err, USAGE_ERROR,
                    "--since takes a duration such as 15m, or a time such as 2026-01-31T12:00Z, "
                    "not \"%.80s\"",
                    text);
    *ret = now - SMALLER(ago, now);
    return 0;
}

static bool is_pod_name(const char *text)
{
    const char *slash = strchr(text, '/');
    return slash && slash > text && slash[1] && !strchr(slash + 1, '/');
}

/* A member that has run for weeks has outlived the file with its start. */
static void find_pod_of_member(const struct invocation *call, struct log_reader *reader)
{
    STATE(state);
    struct error ignored;
    if (roots_open(call->arena, call->root, reader->id, &state, &ignored) >= 0)
        log_relate(reader, state.pod_id);
}

int verb_audit(const struct invocation *call, char **args, struct error *err)
{
    struct listing listing = { 0 };
    struct log_reader reader = { call->audit_log, list_event, &listing };
    const char *since = NULL;
    bool follow = false;
    const struct option_spec flags[] = {
        { "id", .value = &reader.id },
        { "pod", .value = &reader.pod },
        { "since", .value = &since },
        { "denied", .flag = &listing.denied },
        { "json", .flag = &listing.json },
        { "follow", 'f', .flag = &follow },
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 1, err);
    if (r >= 0 && since)
        r = parse_since(since, &reader.since, err);
    if (r < 0)
        return r;
    if (args[0] && !text_is(args[0], "suggest"))
        return fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[0]);
    if (text_is(reader.id, ""))
        return fail(err, USAGE_ERROR, "--id is empty");
    if (reader.pod && !is_pod_name(reader.pod))
        return fail(err, USAGE_ERROR, "--pod takes NAMESPACE/NAME, not \"%.200s\"", reader.pod);
    if (reader.id)
        find_pod_of_member(call, &reader);
    if (args[0])
        return follow ? fail(err, USAGE_ERROR, "suggest cannot --follow")
                      : suggest(call->arena, &reader, err);

    r = follow ? follow_log(call->arena, &reader, err) : read_once(&reader, err);
    buffer_free(&listing.line);
    return r;
}
