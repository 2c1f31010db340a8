/* Writes --out. The collector has judged each file, but it has also read the workload's bytes, so
 * its paths are checked again. */
#include <stdio.h>
#include <string.h>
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

/* Stands for one copy as we left it, and for no other file that comes to have its name. */
static uint64_t make_receipt(const struct stat *status)
{
    const uint64_t facts[] = { status->st_ino, (uint64_t)status->st_size,
                               (uint64_t)status->st_mtim.tv_sec,
                               (uint64_t)status->st_mtim.tv_nsec };
    uint8_t digest[SHA256_DIGEST_LENGTH];
    uint64_t receipt;
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)facts, sizeof(facts));
    SHA256Final(digest, &hash);
    memcpy(&receipt, digest, sizeof(receipt));
    return receipt | 1;
}

static bool is_own_copy(int parent, const char *name, const struct json *receipts)
{
    struct stat status;
    uint64_t receipt;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISREG(status.st_mode))
        return false;
    JSON_FOREACH(item, receipts)
        if (json_as_uint(item, &receipt) && receipt == make_receipt(&status))
            return true;
    return false;
}

static void note_file(struct client *client, const struct json *message,
                      const struct digest *digest)
{
    struct json *entry = json_add_object(client->files, NULL);
    for (const char *const *key = (const char *[]){ "path", "size", "type", "charset", NULL }; *key;
         key++)
        json_add_copy(entry, *key, json_get(message, *key));
    if (file_type_is_active(json_get_string(message, "type") ?: ""))
        json_add_bool(entry, "active", true);
    json_add_string(entry, "sha256", digest->text);
}

/* Adds its receipt to `receipts`, or 0 if it was not written. */
static int receive_file(struct client *client, const char *path, const struct json *message,
                        struct json *receipts, struct error *err)
{
    const char *name = NULL;
    CLOSED int parent = open_parent(client->arena, client->out, path, &name);
    bool replaces = parent >= 0 && client->order.changed &&
                    is_own_copy(parent, name, json_get(message, "replaces"));
    const char *draft =
        replaces ? arena_printf(message->arena, ".runmoat-%08x", arc4random()) : name;
    CLOSED int file = parent < 0
                          ? parent
                          : file_open(parent, draft, O_WRONLY | O_CREAT | O_EXCL, 0666, NO_ESCAPE);
    struct digest digest;
    struct stat status;
    int r =
        wire_receive_bytes(client->socket, json_get_uint(message, "size", 0), file, &digest, err);
    if (r >= 0 && file >= 0 &&
        (fstat(file, &status) < 0 || (replaces && renameat(parent, draft, parent, name) < 0)))
        r = fail_errno(err, "cannot write it");
    if (r < 0 && file >= 0)
        unlinkat(parent, draft, 0);
    if (r < 0)
        return fail_within(err, r, "%s/%s", client->out_path, path);
    json_add_uint(receipts, NULL, file < 0 ? 0 : make_receipt(&status));
    bool exists = file == -EEXIST || file == -ELOOP || file == -ENOTDIR;
    if (file < 0)
        note_skipped(client, path, exists ? "exists" : "unwritable",
                     json_get_string(message, "type"));
    else
        note_file(client, message, &digest);
    return 0;
}

static int send_receipts(int socket, const struct json *receipts, struct error *err)
{
    uint64_t number = 0, receipt;
    for (const struct json *item = json_first(receipts); item; item = item->next, number++) {
        ARENA(arena);
        if (!json_as_uint(item, &receipt) || receipt == 0)
            continue;
        struct json *message = json_new(&arena, JSON_OBJECT);
        json_add_uint(message, "file", number);
        json_add_uint(message, "receipt", receipt);
        int r = wire_send(socket, message, NULL, err);
        if (r < 0)
            return r;
    }
    return wire_send_mark(socket, "written", err);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(json_get_string(*(struct json *const *)a, "path"),
                  json_get_string(*(struct json *const *)b, "path"));
}

/* With --changed they have come newest first. */
static struct json *sort_by_path(const struct json *files)
{
    struct json **list =
        (struct json **)arena_array(files->arena, files->count + 1, sizeof(void *));
    struct json *sorted = json_new(files->arena, JSON_ARRAY);
    size_t count = 0;
    JSON_FOREACH(file, files)
        list[count++] = file;
    qsort((void *)list, count, sizeof(void *), compare_paths);
    for (size_t i = 0; i < count; i++)
        json_add_copy(sorted, NULL, list[i]);
    return sorted;
}

static int take_message(struct client *client, const struct json *message, struct json *receipts,
                        struct error *err)
{
    const char *path = json_get_string(message, "path");
    struct digest unused;
    client->unlisted += json_get_uint(message, "unlisted", 0);
    json_add_string(client->own_notices, NULL, json_get_string(message, "notice"));
    json_add_copy(client->listing, NULL, json_get(message, "entry"));
    if (json_get_bool(message, "receipts"))
        return send_receipts(client->socket, receipts, err);
    if (!path)
        return 0;
    if (json_get_string(message, "skipped")) {
        note_skipped(client, path, json_get_string(message, "skipped"),
                     json_get_string(message, "type"));
        return 0;
    }
    if (!client->order.one)
        return receive_file(client, path, message, receipts, err);
    int r = wire_receive_bytes(client->socket, json_get_uint(message, "size", 0), STDOUT_FILENO,
                               &unused, err);
    return r < 0 ? fail_within(err, r, "%s", path) : 0;
}

int client_download(struct client *client, struct error *err)
{
    struct json *receipts = json_new(client->arena, JSON_ARRAY);
    for (;;) {
        ARENA(arena);
        struct json *message;
        int r = wire_receive(&arena, client->socket, &message, NULL, err);
        if (r >= 0 && json_get_bool(message, "done")) {
            client->notices = json_add_copy(json_new(client->arena, JSON_ARRAY), NULL,
                                            json_get(message, "notices"));
            if (client->order.changed)
                client->files = sort_by_path(client->files);
            return 0;
        }
        if (r < 0 || (r = take_message(client, message, receipts, err)) < 0)
            return r;
    }
}
