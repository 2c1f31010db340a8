#include "shim/audit.h"

#include <ctype.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"

static int open_log(const char *path)
{
    ARENA(arena);
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOCTTY | O_NONBLOCK;
    int fd = file_open(AT_FDCWD, path, flags, 0600, 0);
    if (fd == -ENOENT && file_make_directories(path_parent(&arena, path), 0750) == 0)
        fd = file_open(AT_FDCWD, path, flags, 0600, 0);
    return fd;
}

/* One write, so that lines from different monitors never mix. */
static int append_line(const char *path, const struct buffer *line)
{
    CLOSED int fd = open_log(path);
    if (fd < 0)
        return fd;
    ssize_t written = TEMP_FAILURE_RETRY(write(fd, line->data, line->size));
    if (written < 0)
        return negative_errno();
    if ((size_t)written == line->size)
        return 0;
    /* The disk filled. End the torn line, or it would spoil the next one too. */
    off_t end = lseek(fd, 0, SEEK_CUR);
    if (end > 0 && fcntl(fd, F_SETFL, 0) == 0 && pwrite(fd, "\n", 1, end - 1) < 0)
        return negative_errno();
    return -ENOSPC;
}

static struct iovec field(char *text)
{
    return (struct iovec){ text, strlen(text) };
}

static void send_to_journal(const struct json *entry, const struct buffer *line)
{
    struct arena *arena = entry->arena;
    struct iovec *fields = arena_array(arena, entry->count + 3, sizeof(*fields));
    int count = 0;
    fields[count++] = field(arena_printf(arena, "MESSAGE=%.*s", (int)line->size - 1, line->data));
    fields[count++] = field(arena_strdup(arena, "SYSLOG_IDENTIFIER=runmoat"));
    fields[count++] = field(arena_strdup(arena, "PRIORITY=6"));
    JSON_FOREACH(member, entry) {
        if (!member->text)
            continue;
        char *name = arena_printf(arena, "RUNMOAT_%s", member->key);
        for (char *c = name; *c; c++)
            *c = (char)(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '_');
        fields[count++] = field(arena_printf(arena, "%s=%s", name, member->text));
    }
    sd_journal_sendv(fields, count);
}

int audit_append(const char *path, const char *id, const char *event, const struct json *fields,
                 struct error *err)
{
    ARENA(arena);
    BUFFER(line);
    struct json *entry = json_new(&arena, JSON_OBJECT);
    json_add_uint(entry, "version", AUDIT_VERSION);
    json_add_string(entry, "time", format_timestamp(clock_wall_usec()).text);
    json_add_string(entry, "id", id);
    json_add_string(entry, "event", event);
    JSON_FOREACH(member, fields)
        if (!json_get(entry, member->key))
            json_add_copy(entry, member->key, member);
    json_write(&line, entry);

    int r = append_line(path, &line);
    if (access("/run/systemd/journal/socket", F_OK) == 0)
        send_to_journal(entry, &line);
    return r < 0 ? fail_code(err, r, "cannot write the audit log %s", path) : 0;
}
