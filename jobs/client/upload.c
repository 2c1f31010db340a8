/* Sends --in. */
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "jobs/client/client.h"

static int send_entry(int socket, int located, const char *path, unsigned depth, struct error *err);

static int send_content(int socket, int file, uint64_t size, struct error *err)
{
    FREED char *piece = must_realloc(NULL, MESSAGE_SIZE_MAX);
    while (size > 0) {
        ssize_t n = TEMP_FAILURE_RETRY(read(file, piece, SMALLER(size, MESSAGE_SIZE_MAX)));
        if (n <= 0)
            return n < 0 ? fail_errno(err, "cannot read an input")
                         : fail(err, -EIO, "an input shrank while it was read");
        int r = wire_send_bytes(socket, span_of(piece, (size_t)n), err);
        if (r < 0)
            return r;
        size -= (size_t)n;
    }
    return 0;
}

/* A link within a directory is not followed: a checkout could point one at the caller's keys. */
static int send_children(int socket, int directory, const char *path, unsigned depth,
                         struct error *err)
{
    FREED struct dirent **entries = NULL;
    int r = 0, count = scandirat(directory, ".", &entries, NULL, alphasort);
    if (count < 0)
        return fail_errno(err, "cannot read the input %s", path);
    for (int i = 0; i < count; free(entries[i++])) {
        ARENA(arena);
        const char *name = entries[i]->d_name;
        if (r < 0 || text_is(name, ".") || text_is(name, ".."))
            continue;
        CLOSED int child = file_open(directory, name, O_PATH | O_NOFOLLOW, 0, 0);
        r = send_entry(socket, child, path_from(&arena, path, name), depth + 1, err);
    }
    return r;
}

/* `located` is an O_PATH descriptor, or why there is none. */
static int send_entry(int socket, int located, const char *path, unsigned depth, struct error *err)
{
    ARENA(arena);
    struct stat status;
    if (located < 0 || fstat(located, &status) < 0)
        return fail_code(err, located < 0 ? located : -EIO, "cannot read the input %s", path);
    bool directory = S_ISDIR(status.st_mode);
    if (!directory && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "the input %s is %s, not a regular file or a directory", path,
                    S_ISLNK(status.st_mode) ? "a link" : "a pipe, a socket or a device");
    if (depth > JOB_DEPTH_MAX || !utf8_is_valid(span_of_text(path)))
        return fail(err, -EINVAL, "the input %s must be named in UTF-8, and at most %d deep", path,
                    JOB_DEPTH_MAX);
    CLOSED int file = directory ? -1 : file_reopen_regular(located);
    if (!directory && file < 0)
        return fail_code(err, file, "cannot read the input %s", path);
    char byte;
    if (!directory && status.st_size == 0 && read(file, &byte, 1) > 0)
        return fail(err, -EINVAL, "the input %s does not state its size (copy it to a file first)",
                    path);

    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "path", path);
    json_add_bool(message, "directory", directory);
    json_add_bool(message, "executable", status.st_mode & S_IXUSR);
    json_add_uint(message, "size", directory ? 0 : (uint64_t)status.st_size);
    int r = wire_send(socket, message, NULL, err);
    if (r < 0)
        return r;
    return directory ? send_children(socket, located, path, depth, err)
                     : send_content(socket, file, (uint64_t)status.st_size, err);
}

static const char *input_name(struct arena *arena, const char *path)
{
    FREED char *here = getcwd(NULL, 0);
    return path_name(path_clean(arena, path_from(arena, here ? here : "/", path)));
}

int client_upload(struct client *client, struct error *err)
{
    struct json *names = json_new(client->arena, JSON_OBJECT);
    for (const char *const *path = client->inputs; *path; path++) {
        const char *name = input_name(client->arena, *path);
        if (json_get(names, name))
            return fail(err, -EEXIST, "the inputs %s and %s would both be " WORKSPACE_IN "/%s",
                        json_get_string(names, name), *path, name);
        json_add_string(names, name, *path);
        CLOSED int located = file_open(AT_FDCWD, *path, O_PATH, 0, 0);
        int r = send_entry(client->socket, located, name, 1, err);
        if (r < 0)
            return r;
    }
    return wire_send_mark(client->socket, "go", err);
}
