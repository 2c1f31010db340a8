/* Writes --out. The collector has judged each file, but it has also read the workload's bytes, so
 * its paths are checked again. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "jobs/client/client.h"
#include "profiles/file_type.h"

/* Makes and opens the directory that `path` is in. */
static int open_parent(struct arena *arena, int out, const char *path, const char **ret_name)
{
    struct span rest = span_of_text(path), name;
    CLOSED int current = file_open(out, ".", O_PATH, 0, 0);
    while (current >= 0 && span_take_until(&rest, '/', &name)) {
        const char *child = arena_copy(arena, name.data, name.size);
        if (!file_name_is_plain(name))
            return -EINVAL;
        if (mkdirat(current, child, 0777) < 0 && errno != EEXIST)
            return negative_errno();
        CLOSED int parent = current;
        current = file_open(parent, child, O_PATH | O_DIRECTORY, 0, NO_ESCAPE);
    }
    *ret_name = (const char *)rest.data;
    return file_name_is_plain(rest) ? fd_take(&current) : -EINVAL;
}

static void note_skipped(struct client *client, const char *path, const char *reason,
                         const char *type)
{
    struct json *entry = json_add_object(client->skipped, NULL);
    json_add_string(entry, "path", path);
    json_add_string(entry, "reason", reason);
    json_add_string(entry, "type", type);
}

static int receive_file(struct client *client, const char *path, const struct json *message,
                        struct error *err)
{
    const char *name = NULL, *type = json_get_string(message, "type");
    uint64_t size = json_get_uint(message, "size", 0);
    CLOSED int parent = open_parent(client->arena, client->out, path, &name);
    CLOSED int file =
        parent < 0 ? parent : file_open(parent, name, O_WRONLY | O_CREAT | O_EXCL, 0666, NO_ESCAPE);
    struct digest digest;
    int r = wire_receive_bytes(client->socket, size, file, &digest, err);
    if (r < 0 && file >= 0)
        unlinkat(parent, name, 0);
    if (r < 0)
        return fail_within(err, r, "%s/%s", client->out_path, path);
    if (file < 0) {
        bool exists = file == -EEXIST || file == -ELOOP || file == -ENOTDIR;
        note_skipped(client, path, exists ? "exists" : "unwritable", type);
        return 0;
    }
    struct json *entry = json_add_object(client->files, NULL);
    json_add_string(entry, "path", path);
    json_add_uint(entry, "size", size);
    json_add_string(entry, "type", type);
    json_add_string(entry, "sha256", digest.text);
    return 0;
}

int client_download(struct client *client, struct error *err)
{
    for (;;) {
        ARENA(arena);
        struct json *message;
        int r = wire_receive(&arena, client->socket, &message, NULL, err);
        if (r < 0)
            return r;
        if (json_get_bool(message, "done")) {
            client->notices = json_add_copy(json_new(client->arena, JSON_ARRAY), NULL,
                                            json_get(message, "notices"));
            return 0;
        }
        const char *path = json_get_string(message, "path");
        client->unlisted += json_get_uint(message, "unlisted", 0);
        if (path && json_get_string(message, "skipped"))
            note_skipped(client, path, json_get_string(message, "skipped"),
                         json_get_string(message, "type"));
        else if (path && (r = receive_file(client, path, message, err)) < 0)
            return r;
    }
}
