#include "jobs/collect/collect.h"

#include <dirent.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "guest/launcher/launcher.h"
#include "jobs/protocol/wire.h"
#include "profiles/file_type.h"

#define READ_FACTOR 4

struct walk {
    int socket;
    uint64_t file_size, total_size, files_max, depth;
    const char *const *types, *const *wanted;
    uint64_t entries, files, bytes, bytes_read, listed, unlisted, unreadable;
    int read_error; /* the first */
    struct error *err;
};

static int visit_directory(struct walk *walk, int parent, const char *name, const char *path,
                           uint64_t depth);

/* `path` starts with a slash. */
static int skip(struct walk *walk, const char *path, const char *reason, const char *type)
{
    ARENA(arena);
    BUFFER(shown);
    if (walk->listed == COLLECT_SKIPPED_MAX) {
        walk->unlisted++;
        return 0;
    }
    walk->listed++;
    text_append_escaped(&shown, span_of_text(path[1] ? path + 1 : "."));
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "path", shown.data);
    json_add_string(message, "skipped", reason);
    json_add_string(message, "type", type);
    return wire_send(walk->socket, message, NULL, walk->err);
}

/* `code` is why the entry could not be read. A session's workload can cause only some of them. */
static int skip_failed(struct walk *walk, const char *path, int code)
{
    static const int changes[] = { ENOENT, ENOTDIR, ELOOP, ENXIO, EFBIG, ESTALE, EAGAIN };
    for (size_t i = 0; i < LENGTH(changes); i++)
        if (code == -changes[i])
            return skip(walk, path, "changed", NULL);
    if (walk->unreadable++ == 0)
        walk->read_error = code;
    return skip(walk, path, "unreadable", NULL);
}

static const char *find_excess(const struct walk *walk, uint64_t size)
{
    if (size > walk->file_size)
        return "too_large";
    if (walk->files == walk->files_max)
        return "too_many";
    /* Files that turn out to be of the wrong type cost reading too. */
    if (walk->bytes_read + size > READ_FACTOR * walk->total_size)
        return "total_size";
    return size > walk->total_size - walk->bytes ? "total_size" : NULL;
}

/* The bytes that are judged are the bytes that are sent. */
static int visit_file(struct walk *walk, int parent, const char *name, const char *path,
                      uint64_t size)
{
    ARENA(arena);
    BUFFER(content);
    if (find_excess(walk, size))
        return skip(walk, path, find_excess(walk, size), NULL);
    walk->bytes_read += size;
    struct stat status;
    CLOSED int file = file_open(parent, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, NO_ESCAPE);
    if (file < 0 || fstat(file, &status) < 0)
        return skip_failed(walk, path, file < 0 ? file : negative_errno());
    if (!S_ISREG(status.st_mode))
        return skip(walk, path, "changed", NULL);
    int r = fd_read_all(file, size, &content);
    if (r < 0)
        return skip_failed(walk, path, r);
    struct span bytes = span_of(buffer_text(&content), content.size);
    const char *type = file_type_of(name, bytes);
    if (!text_in(type, walk->types))
        return skip(walk, path, "type", type);

    walk->files++;
    walk->bytes += bytes.size;
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "path", path + 1);
    json_add_uint(message, "size", bytes.size);
    json_add_string(message, "type", type);
    r = wire_send(walk->socket, message, NULL, walk->err);
    return r < 0 ? r : wire_send_bytes(walk->socket, bytes, walk->err);
}

static bool is_wanted(const struct walk *walk, const char *path)
{
    for (const char *const *wanted = walk->wanted; *wanted; wanted++)
        if (path_within(path, *wanted) || path_within(*wanted, path))
            return true;
    return !walk->wanted[0];
}

static bool stands_for_special(int parent, const char *name)
{
    char target[sizeof(SPECIAL_FILE_MARK) + 1] = "";
    return readlinkat(parent, name, target, sizeof(target) - 1) > 0 &&
           text_is(target, SPECIAL_FILE_MARK);
}

static int visit(struct walk *walk, int parent, const char *name, const char *path, uint64_t depth)
{
    struct stat status;
    if (!file_name_is_plain(span_of_text(name)))
        return skip(walk, path, "name", NULL);
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return skip_failed(walk, path, negative_errno());
    if (S_ISREG(status.st_mode))
        return visit_file(walk, parent, name, path, (uint64_t)status.st_size);
    if (S_ISDIR(status.st_mode) && depth == walk->depth)
        return skip(walk, path, "too_deep", NULL);
    if (S_ISDIR(status.st_mode))
        return visit_directory(walk, parent, name, path, depth + 1);
    bool link = S_ISLNK(status.st_mode) && !stands_for_special(parent, name);
    return skip(walk, path, link ? "link" : "special", NULL);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* If the listing breaks off, `ret_code` says why. */
static const char **read_names(struct walk *walk, struct arena *arena, DIR *directory,
                               const char *path, int *ret_code)
{
    struct json *names = json_new(arena, JSON_ARRAY);
    for (const struct dirent *entry; errno = 0, (entry = readdir(directory));) {
        ARENA(step);
        if (text_is(entry->d_name, ".") || text_is(entry->d_name, "..") ||
            !is_wanted(walk, path_clean(&step, path_from(&step, path, entry->d_name))))
            continue;
        if (walk->entries++ < COLLECT_ENTRIES_MAX)
            json_add_string(names, NULL, entry->d_name);
        else
            walk->unlisted++;
    }
    *ret_code = -errno;
    const char **sorted = json_as_strings(arena, names);
    qsort((void *)sorted, names->count, sizeof(*sorted), compare_names);
    return sorted;
}

static int visit_directory(struct walk *walk, int parent, const char *name, const char *path,
                           uint64_t depth)
{
    ARENA(arena);
    int fd = file_open(parent, name, O_RDONLY | O_DIRECTORY, 0, NO_ESCAPE);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory) {
        int code = fd < 0 ? fd : negative_errno();
        fd_close(&fd);
        return skip_failed(walk, path, code);
    }
    int code;
    const char **child = read_names(walk, &arena, directory, path, &code);
    int r = code < 0 ? skip_failed(walk, path, code) : 0;
    for (; r >= 0 && *child; child++) {
        ARENA(step);
        r = visit(walk, fd, *child, path_clean(&step, path_from(&step, path, *child)), depth);
    }
    closedir(directory);
    return r;
}

int collect(int directory, int socket, const struct json *policy, struct json *totals,
            struct error *err)
{
    struct arena *arena = totals->arena;
    const char **wanted = json_as_strings(arena, json_get(policy, "wanted"));
    struct walk walk = {
        .socket = socket,
        .file_size = json_get_uint(policy, "file_size", 0),
        .total_size = json_get_uint(policy, "total_size", 0),
        .files_max = json_get_uint(policy, "files", 0),
        .depth = json_get_uint(policy, "depth", 1),
        .types = json_as_strings(arena, json_get(policy, "types")),
        .wanted = wanted,
        .err = err,
    };
    int r = 0;
    for (const char **path = wanted; r >= 0 && *path; path++) {
        *path = path_clean(arena, *path);
        CLOSED int found =
            file_open(directory, arena_printf(arena, ".%s", *path), O_PATH, 0, NO_ESCAPE);
        if (found == -ENOENT || found == -ENOTDIR)
            r = skip(&walk, *path, "missing", NULL);
    }
    if (r >= 0)
        r = visit_directory(&walk, directory, ".", "/", 1);
    json_add_uint(totals, "files", walk.files);
    json_add_uint(totals, "bytes", walk.bytes);
    json_add_uint(totals, "skipped", walk.listed + walk.unlisted);
    struct json *message = json_new(arena, JSON_OBJECT);
    json_add_uint(message, "unlisted", walk.unlisted);
    if (r >= 0)
        r = wire_send(socket, message, NULL, err);
    if (r >= 0 && walk.unreadable > 0)
        return fail_code(err, walk.read_error, "cannot read %" PRIu64 " of the results",
                         walk.unreadable);
    return r;
}
