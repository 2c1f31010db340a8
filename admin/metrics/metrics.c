/* Prometheus metrics from the audit log. The counts so far, and how far each file has been read,
 * are kept together in one file beside the log. So counters outlive rotated files, and each run
 * reads only what is new. */
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/log/reader.h"
#include "admin/metrics/tally.h"
#include "admin/verbs.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/units.h"

#define COUNTERS_SIZE_MAX (32 * MIB)
/* Clusters that make a namespace for each task would otherwise use up the places for good. */
#define NAMESPACE_KEPT_USEC (USEC_PER_SEC * 86400)

enum {
    COUNTERS_VERSION = 1
};

static int load_counters(const char *path, struct tally *tally, struct log_reader *reader,
                         struct error *err)
{
    ARENA(arena);
    struct json *stored = NULL;
    int r = json_load(&arena, AT_FDCWD, path, COUNTERS_SIZE_MAX, &stored, err);
    if (r == -ENOENT)
        return 0;
    if (r >= 0 && json_get_uint(stored, "version", 0) != COUNTERS_VERSION)
        r = fail(err, -EINVAL, "%s: not of version %d", path, COUNTERS_VERSION);
    if (r < 0)
        return fail(err, r, "%s (remove it to count again from the logs that are left)",
                    arena_strdup(&arena, err->text));
    uint64_t now = tally->running.now;
    series_restore(&tally->series, json_get(stored, "series"), json_get(stored, "namespaces"),
                   now - SMALLER(now, NAMESPACE_KEPT_USEC));
    running_restore(&tally->running, json_get(stored, "running"));
    JSON_FOREACH(file, json_get(stored, "files"))
        if (reader->cursor_count < LOG_CURSORS_MAX)
            reader->cursors[reader->cursor_count++] = (struct log_cursor){
                json_get_uint(file, "identity", 0),
                json_get_uint(file, "offset", 0),
                json_get_bool(file, "finished"),
            };
    return 0;
}

static int save_counters(const char *path, const struct tally *tally,
                         const struct log_reader *reader, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    struct json *stored = json_new(&arena, JSON_OBJECT);
    json_add_uint(stored, "version", COUNTERS_VERSION);
    series_store(&tally->series, json_add_array(stored, "series"));
    series_store_namespaces(&tally->series, json_add_object(stored, "namespaces"));
    running_store(&tally->running, json_add_array(stored, "running"));
    struct json *files = json_add_array(stored, "files");
    for (size_t i = 0; i < reader->cursor_count; i++) {
        struct json *file = json_add_object(files, NULL);
        json_add_uint(file, "identity", reader->cursors[i].identity);
        json_add_uint(file, "offset", reader->cursors[i].offset);
        json_add_bool(file, "finished", reader->cursors[i].finished);
    }
    json_write(&text, stored);
    int r = file_replace(AT_FDCWD, path, 0600, text.data, text.size);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

static void count(void *tally, const struct event *event)
{
    tally_event(tally, event);
}

static int collect(const struct invocation *call, struct buffer *out, struct error *err)
{
    const char *directory = path_parent(call->arena, call->audit_log);
    const char *counters = arena_printf(call->arena, "%s.counters", call->audit_log);
    CLOSED int lock = file_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, 0, 0);
    if (lock == -EACCES)
        return fail(err, lock, "only root can read %s", call->audit_log);
    if (lock != -ENOENT && (lock < 0 || flock(lock, LOCK_EX) < 0))
        return fail_code(err, lock < 0 ? lock : -ENOLCK, "cannot lock %s", directory);

    uint64_t now = clock_wall_usec();
    TALLY(tally, now - clock_boot_usec(), now);
    struct log_reader reader = { call->audit_log, count, &tally };
    int r = load_counters(counters, &tally, &reader, err);
    if (r >= 0 && lock >= 0)
        r = log_read(&reader, err);
    if (r < 0)
        return r;
    if (reader.warning.text[0])
        fprintf(stderr, "runmoat: %s\n", reader.warning.text);
    tally_finish(&tally, reader.damaged);
    series_print(&tally.series, out);
    return reader.found ? save_counters(counters, &tally, &reader, err) : 0;
}

int verb_metrics(const struct invocation *call, char **args, struct error *err)
{
    BUFFER(text);
    const char *output = NULL;
    const struct option_spec flags[] = { { "output", 'o', .value = &output }, { 0 } };
    int r = options_parse_all(flags, args, 0, 0, err);
    struct stat status;
    if (r >= 0 && output && lstat(output, &status) == 0 && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "%s is not a regular file, and --output replaces it", output);
    if (r >= 0)
        r = collect(call, &text, err);
    if (r < 0)
        return r;
    /* The collector must never see half of a file. */
    r = output ? file_replace(AT_FDCWD, output, 0644, text.data, text.size)
               : fd_write_all(STDOUT_FILENO, text.data, text.size);
    return r < 0 ? fail_code(err, r, "cannot write %s", output ?: "the metrics") : 0;
}
