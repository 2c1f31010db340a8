#include "shim/audit.h"

#include <ctype.h>
#include <endian.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"

#define JOURNAL_SOCKET "/run/systemd/journal/socket"

enum {
    JOURNAL_PATIENCE_USEC = 250000
};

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

/* In the form of the journal's native protocol that takes any bytes. */
static void add_field(struct buffer *out, const char *name, struct span value)
{
    const uint64_t size = htole64(value.size);
    buffer_printf(out, "%s\n", name);
    buffer_append(out, &size, sizeof(size));
    buffer_append(out, value.data, value.size);
    buffer_append(out, "\n", 1);
}

/* Not sd_journal_send, which keeps its socket's number for good. A monitor closes what it inherits,
 * so its events would go to whatever took that number next. */
static void send_to_journal(const struct json *entry, const struct buffer *line)
{
    BUFFER(fields);
    add_field(&fields, "MESSAGE", span_of(line->data, line->size - 1));
    add_field(&fields, "SYSLOG_IDENTIFIER", span_of_text("runmoat"));
    add_field(&fields, "PRIORITY", span_of_text("6"));
    JSON_FOREACH(member, entry) {
        if (!member->text)
            continue;
        char *name = arena_printf(entry->arena, "RUNMOAT_%s", member->key);
        for (char *c = name; *c; c++)
            *c = (char)(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '_');
        add_field(&fields, name, span_of_text(member->text));
    }

    const struct sockaddr_un address = { AF_UNIX, JOURNAL_SOCKET };
    const struct timeval patience = { .tv_usec = JOURNAL_PATIENCE_USEC };
    const int room = (int)fields.size;
    CLOSED int journal = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    setsockopt(journal, SOL_SOCKET, SO_SNDBUFFORCE, &room, sizeof(room));
    if (setsockopt(journal, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0)
        sendto(journal, fields.data, fields.size, MSG_NOSIGNAL, (const struct sockaddr *)&address,
               sizeof(address));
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
    if (access(JOURNAL_SOCKET, F_OK) == 0)
        send_to_journal(entry, &line);
    return r < 0 ? fail_code(err, r, "cannot write the audit log %s", path) : 0;
}
