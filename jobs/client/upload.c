/* Sends --in, and the files of `session put`. */
#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "jobs/client/client.h"

/* One path that the caller named. */
struct tree {
    const struct client *client;
    int top;
    const char *name;
};

static int send_entry(const struct tree *tree, int located, const char *path, struct error *err);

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

static int send_children(const struct tree *tree, int directory, const char *path,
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
        r = send_entry(tree, child, path_from(&arena, path, name), err);
    }
    return r;
}

/* The tree has another place in the sandbox, so an absolute link into it becomes a relative one.
 * `within` is the link's path from the top. */
static const char *make_relative(struct arena *arena, const struct tree *tree, const char *within,
                                 const char *target)
{
    const char *top = file_real_path(arena, tree->top);
    const char *rest = top ? path_within(path_clean(arena, target), top) : NULL;
    if (!rest)
        return target;
    rest = rest[0] ? rest : ".";
    for (size_t up = path_depth(path_clean(arena, within)); up > 1; up--)
        rest = arena_printf(arena, "../%s", rest);
    return rest;
}

/* A link is sent as a link, and what it leads to is never read through it: a checkout could point
 * one at the caller's keys. One that leaves the tree would mean something else in the sandbox. */
static int send_link(const struct tree *tree, int located, const char *path, struct error *err)
{
    ARENA(arena);
    char text[PATH_MAX] = "";
    if (readlinkat(located, "", text, sizeof(text) - 1) < 0)
        return fail_errno(err, "cannot read the input %s", path);
    const char *within = path + strlen(tree->name) + 1;
    const char *target = text[0] == '/' ? make_relative(&arena, tree, within, text) : text;
    const char *end = path_from(
        &arena, arena_printf(&arena, ".%s", path_parent(&arena, path_clean(&arena, within))),
        target);
    CLOSED int followed = file_open(tree->top, end, O_PATH, 0, RESOLVE_BENEATH);
    if (followed == -EXDEV)
        return fail(err, -EINVAL,
                    "the input %s is a link that leads out of %s, to %s (remove it, or give what "
                    "it leads to as an input of its own)",
                    path, tree->name, text);
    struct json *message = json_new(&arena, JSON_OBJECT);
    wire_add_name(message, "path", path);
    wire_add_name(message, "link", target);
    int r = client_require_revision(tree->client, "links among the inputs", err);
    return r < 0 ? r : wire_send(tree->client->socket, message, NULL, err);
}

/* `located` is an O_PATH descriptor, or why there is none. */
static int send_entry(const struct tree *tree, int located, const char *path, struct error *err)
{
    ARENA(arena);
    struct stat status;
    if (located < 0 || fstat(located, &status) < 0)
        return fail_code(err, located < 0 ? located : -EIO, "cannot read the input %s", path);
    if (path_depth(path_clean(&arena, path)) > JOB_DEPTH_MAX)
        return fail(err, -EINVAL, "the input %s must be at most %d deep", path, JOB_DEPTH_MAX);
    if (S_ISLNK(status.st_mode))
        return send_link(tree, located, path, err);
    bool directory = S_ISDIR(status.st_mode);
    if (!directory && !S_ISREG(status.st_mode))
        return fail(err, -EINVAL,
                    "the input %s is a pipe, a socket or a device, not a regular file or a "
                    "directory",
                    path);
    CLOSED int file = directory ? -1 : file_reopen_regular(located);
    if (!directory && file < 0)
        return fail_code(err, file, "cannot read the input %s", path);
    char byte;
    if (!directory && status.st_size == 0 && read(file, &byte, 1) > 0)
        return fail(err, -EINVAL, "the input %s does not state its size (copy it to a file first)",
                    path);

    int socket = tree->client->socket, r = 0;
    struct json *message = json_new(&arena, JSON_OBJECT);
    wire_add_name(message, "path", path);
    json_add_bool(message, "directory", directory);
    json_add_bool(message, "executable", status.st_mode & S_IXUSR);
    json_add_uint(message, "size", directory ? 0 : (uint64_t)status.st_size);
    if (!utf8_is_valid(span_of_text(path)))
        r = client_require_revision(tree->client, "names that are not UTF-8", err);
    if (r >= 0)
        r = wire_send(socket, message, NULL, err);
    if (r < 0)
        return r;
    return directory ? send_children(tree, located, path, err)
                     : send_content(socket, file, (uint64_t)status.st_size, err);
}

/* Its size is not known, so it goes in pieces, and an empty one ends it. */
static int send_stdin(const struct client *client, struct error *err)
{
    const char *name = client->stdin_name;
    int socket = client->socket;
    FREED char *piece = must_realloc(NULL, MESSAGE_SIZE_MAX);
    int r = 0;
    for (ssize_t n = 1; r >= 0 && n != 0;) {
        ARENA(arena);
        n = read(STDIN_FILENO, piece, MESSAGE_SIZE_MAX);
        if (n < 0 && (errno == EINTR || (errno == EAGAIN && fd_wait(STDIN_FILENO, POLLIN, -1) > 0)))
            continue;
        if (n < 0)
            return fail_errno(err, "cannot read stdin");
        struct json *message = json_new(&arena, JSON_OBJECT);
        wire_add_name(message, "path", name);
        json_add_copy(message, "xattrs", name ? client->xattrs : NULL);
        json_add_uint(message, "size", (uint64_t)n);
        json_add_bool(message, "more", n > 0);
        name = NULL;
        r = wire_send(socket, message, NULL, err);
        if (r >= 0)
            r = wire_send_bytes(socket, span_of(piece, (size_t)n), err);
    }
    return r;
}

static const char *input_name(struct arena *arena, const char *path)
{
    FREED char *here = getcwd(NULL, 0);
    return path_name(path_clean(arena, path_from(arena, here ? here : "/", path)));
}

int client_upload(struct client *client, struct error *err)
{
    struct json *names = json_new(client->arena, JSON_OBJECT);
    int r = client->stdin_name ? send_stdin(client, err) : 0;
    for (const char *const *path = client->inputs; r >= 0 && *path; path++) {
        const char *name = input_name(client->arena, *path);
        if (json_get(names, name))
            return fail(err, -EEXIST, "the inputs %s and %s would both be %s/%s",
                        json_get_string(names, name), *path, client->order.to ?: WORKSPACE_IN,
                        name);
        json_add_string(names, name, *path);
        CLOSED int located = file_open(AT_FDCWD, *path, O_PATH, 0, 0);
        r = send_entry(&(struct tree){ client, located, name }, located, name, err);
    }
    return r < 0 ? r : wire_send_mark(client->socket, "go", err);
}
