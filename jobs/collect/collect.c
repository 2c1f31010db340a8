/* It first walks the tree, and then reads and sends the files that it found. So when not all of
 * them fit, a call that wants only changes can take the newest. */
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
#include "base/units.h"
#include "guest/launcher/launcher.h"
#include "jobs/collect/copied.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/wire.h"
#include "profiles/file_type.h"

#define READ_FACTOR 4

const char *const collect_syscalls[] = { "clock_gettime", "flock",   "lgetxattr",
                                         "llistxattr",    "pread64", "pwrite64",
                                         "readlinkat",    "sendmsg", NULL };

/* A file, or a directory on the way to one. One that the caller named has no parent. */
struct entry {
    const struct entry *parent;
    const char *name;
    const char *source, *path; /* only without a parent: in the sandbox, and within --out */
    struct stat status;
    struct copy copy;
    size_t number; /* in the order of the walk */
};

struct walk {
    struct arena *arena;
    int directory, socket;
    uint64_t file_size, total_size, files_max, depth;
    const char *const *types, *const *wanted;
    bool only_changed;
    struct copied copied;
    struct entry **found, **sent;
    uint64_t entries, found_count, files, bytes, bytes_read, listed, unlisted, unreadable;
    int read_error; /* the first */
    struct error *err;
};

static int visit(struct walk *walk, int parent, struct entry *entry, uint64_t depth);

/* Starts with a slash. */
static const char *path_of(struct arena *arena, const struct entry *entry, bool in_sandbox)
{
    if (!entry->parent)
        return in_sandbox ? entry->source : entry->path;
    const char *above = path_of(arena, entry->parent, in_sandbox);
    return arena_printf(arena, "%s/%s", above[1] ? above : "", entry->name);
}

/* Only what the caller named may have a link in it. That ends within this process's root. */
static int open_entry(const struct walk *walk, const struct entry *entry, int flags)
{
    if (!entry->parent)
        return file_open_in_root(walk->directory, entry->name, flags);
    CLOSED int parent = open_entry(walk, entry->parent, O_PATH | O_DIRECTORY);
    return parent < 0 ? parent : file_open(parent, entry->name, flags, 0, NO_ESCAPE);
}

static int skip(struct walk *walk, const struct entry *entry, const char *reason, const char *type)
{
    ARENA(arena);
    if (walk->listed == COLLECT_SKIPPED_MAX) {
        walk->unlisted++;
        return 0;
    }
    walk->listed++;
    const char *path = path_of(&arena, entry, false);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "path", text_escape(&arena, path[1] ? path + 1 : "."));
    json_add_string(message, "skipped", reason);
    json_add_string(message, "type", type);
    return wire_send(walk->socket, message, NULL, walk->err);
}

/* For a reason that will hold until the entry changes, so that --changed says it once. */
static int refuse(struct walk *walk, struct entry *entry, const char *reason, const char *type)
{
    memset(entry->copy.content, 0, sizeof(entry->copy.content));
    copy_set_stamp(&entry->copy, &entry->status);
    if (walk->only_changed && walk->listed < COLLECT_SKIPPED_MAX)
        copied_update(&walk->copied, &entry->copy);
    return skip(walk, entry, reason, type);
}

/* `code` is why the entry could not be read. A session's workload can cause only some of them. */
static int skip_failed(struct walk *walk, const struct entry *entry, int code)
{
    static const int changes[] = { ENOENT, ENOTDIR, ELOOP, ENXIO, EFBIG, ESTALE, EAGAIN };
    for (size_t i = 0; i < LENGTH(changes); i++)
        if (code == -changes[i])
            return skip(walk, entry, "changed", NULL);
    if (code == -EACCES)
        return skip(walk, entry, "forbidden", NULL);
    if (walk->unreadable++ == 0)
        walk->read_error = code;
    return skip(walk, entry, "unreadable", NULL);
}

/* Also takes its status anew. */
static int read_entry(const struct walk *walk, struct entry *entry, struct buffer *content)
{
    uint64_t size = (uint64_t)entry->status.st_size;
    CLOSED int file = open_entry(walk, entry, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    if (file < 0 || fstat(file, &entry->status) < 0)
        return file < 0 ? file : negative_errno();
    return S_ISREG(entry->status.st_mode) ? fd_read_all(file, size, content) : -ESTALE;
}

static struct span span_of_buffer(const struct buffer *buffer)
{
    return span_of(buffer_text(buffer), buffer->size);
}

/* Its times move when the same bytes are written again, and when the session wakes. This reads no
 * more than has been sent before, so it is not counted. */
static bool has_same_content(struct walk *walk, struct entry *entry)
{
    BUFFER(content);
    struct entry now = *entry;
    if (entry->copy.receipts[0] == 0 || entry->copy.size != (uint64_t)entry->status.st_size ||
        read_entry(walk, &now, &content) < 0 ||
        copy_set_content(&now.copy, span_of_buffer(&content)))
        return false;
    copy_set_stamp(&now.copy, &now.status);
    copied_update(&walk->copied, &now.copy);
    return true;
}

static const char *find_excess(const struct walk *walk, uint64_t size)
{
    if (walk->files == walk->files_max)
        return "too_many";
    /* Files that turn out to be of the wrong type cost reading too. */
    if (walk->bytes_read + size > READ_FACTOR * walk->total_size)
        return "total_size";
    return size > walk->total_size - walk->bytes ? "total_size" : NULL;
}

/* The bytes that are judged are the bytes that are sent. */
static int send_file(struct walk *walk, struct entry *entry)
{
    ARENA(arena);
    BUFFER(content);
    uint64_t size = (uint64_t)entry->status.st_size;
    if (walk->only_changed && has_same_content(walk, entry))
        return 0;
    if (find_excess(walk, size))
        return skip(walk, entry, find_excess(walk, size), NULL);
    walk->bytes_read += size;
    int r = read_entry(walk, entry, &content);
    if (r < 0)
        return skip_failed(walk, entry, r);
    struct span bytes = span_of_buffer(&content);
    const char *path = path_of(&arena, entry, false);
    struct file_kind kind = file_kind_of(path_name(path), bytes);
    if (!text_in(kind.type, walk->types))
        return refuse(walk, entry, "type", kind.type);

    if (walk->copied.file >= 0)
        copy_set_content(&entry->copy, bytes);
    copy_set_stamp(&entry->copy, &entry->status);
    walk->sent[walk->files++] = entry;
    walk->bytes += bytes.size;
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "path", path + 1);
    json_add_uint(message, "size", bytes.size);
    json_add_string(message, "type", kind.type);
    json_add_string(message, "charset", kind.charset);
    struct json *replaces = json_add_array(message, "replaces");
    for (size_t i = 0; i < COPIED_RECEIPTS && entry->copy.receipts[i] != 0; i++)
        json_add_uint(replaces, NULL, entry->copy.receipts[i]);
    r = wire_send(walk->socket, message, NULL, walk->err);
    return r < 0 ? r : wire_send_bytes(walk->socket, bytes, walk->err);
}

static bool is_wanted(const struct walk *walk, const struct entry *entry)
{
    ARENA(arena);
    const char *path = walk->wanted[0] ? path_of(&arena, entry, false) : NULL;
    for (const char *const *wanted = walk->wanted; *wanted; wanted++)
        if (path_within(path, *wanted) || path_within(*wanted, path))
            return true;
    return !path;
}

static bool stands_for_special(int parent, const char *name)
{
    char target[sizeof(SPECIAL_FILE_MARK) + 1] = "";
    return readlinkat(parent, name, target, sizeof(target) - 1) > 0 &&
           text_is(target, SPECIAL_FILE_MARK);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* If the listing breaks off, `ret_code` says why. */
static const char **read_names(struct walk *walk, DIR *directory, const struct entry *parent,
                               int *ret_code)
{
    struct json *names = json_new(walk->arena, JSON_ARRAY);
    for (const struct dirent *child; errno = 0, (child = readdir(directory));) {
        if (text_is(child->d_name, ".") || text_is(child->d_name, "..") ||
            !is_wanted(walk, &(struct entry){ parent, child->d_name }))
            continue;
        if (walk->entries++ < COLLECT_ENTRIES_MAX)
            json_add_string(names, NULL, child->d_name);
        else
            walk->unlisted++;
    }
    *ret_code = -errno;
    const char **sorted = json_as_strings(walk->arena, names);
    qsort((void *)sorted, names->count, sizeof(*sorted), compare_names);
    return sorted;
}

static int visit_directory(struct walk *walk, const struct entry *entry, uint64_t depth)
{
    int fd = open_entry(walk, entry, O_RDONLY | O_DIRECTORY);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory) {
        int code = fd < 0 ? fd : negative_errno();
        fd_close(&fd);
        return skip_failed(walk, entry, code);
    }
    int code;
    const char **name = read_names(walk, directory, entry, &code);
    int r = code < 0 ? skip_failed(walk, entry, code) : 0;
    for (; r >= 0 && *name; name++) {
        struct entry *child = arena_new(walk->arena, struct entry);
        *child = (struct entry){ entry, *name };
        r = fstatat(fd, *name, &child->status, AT_SYMLINK_NOFOLLOW) < 0
                ? skip_failed(walk, child, negative_errno())
                : visit(walk, fd, child, depth + 1);
    }
    closedir(directory);
    return r;
}

/* `depth` counts the components of its path within --out. */
static int visit(struct walk *walk, int parent, struct entry *entry, uint64_t depth)
{
    ARENA(arena);
    const char *path = path_of(&arena, entry, false);
    mode_t mode = entry->status.st_mode;
    bool plain = depth == 0 || file_name_is_plain(span_of_text(path_name(path)));
    if (plain && S_ISDIR(mode) && depth < walk->depth)
        return visit_directory(walk, entry, depth);

    entry->copy = copied_find(&walk->copied, path_of(&arena, entry, true), path);
    if (walk->only_changed && copy_has_stamp(&entry->copy, &entry->status))
        return 0;
    if (!plain)
        return refuse(walk, entry, "name", NULL);
    if (S_ISDIR(mode) || depth > walk->depth)
        return refuse(walk, entry, "too_deep", NULL);
    if (!S_ISREG(mode)) {
        bool link = S_ISLNK(mode) && !stands_for_special(parent, entry->name);
        return refuse(walk, entry, link ? "link" : "special", NULL);
    }
    if ((uint64_t)entry->status.st_size > walk->file_size)
        return refuse(walk, entry, "too_large", NULL);
    entry->number = walk->found_count;
    walk->found[walk->found_count++] = entry;
    return 0;
}

static int visit_named(struct walk *walk, const char *name, const char *source, const char *path)
{
    struct entry *entry = arena_new(walk->arena, struct entry);
    *entry = (struct entry){ NULL, name, source, path };
    CLOSED int located = open_entry(walk, entry, O_PATH);
    if (located == -ENOENT || located == -ENOTDIR || located == -ELOOP)
        return skip(walk, entry, located == -ELOOP ? "link" : "missing", NULL);
    if (located < 0 || fstat(located, &entry->status) < 0)
        return skip_failed(walk, entry, located < 0 ? located : negative_errno());
    return visit(walk, -1, entry, path_depth(path));
}

/* The directory is WORKSPACE_OUT. */
static int visit_results(struct walk *walk, const char **wanted)
{
    int r = 0;
    for (const char **path = wanted; r >= 0 && *path; path++) {
        *path = path_clean(walk->arena, *path);
        CLOSED int found = file_open(walk->directory, arena_printf(walk->arena, ".%s", *path),
                                     O_PATH, 0, NO_ESCAPE);
        if (found == -ENOENT || found == -ENOTDIR)
            r = skip(walk, &(struct entry){ .path = *path }, "missing", NULL);
    }
    walk->wanted = wanted;
    return r < 0 ? r : visit_named(walk, ".", WORKSPACE_OUT, "/");
}

/* The directory is the sandbox's root. */
static int visit_anywhere(struct walk *walk, const char *const *wanted)
{
    struct arena *arena = walk->arena;
    int r = 0;
    for (; r >= 0 && *wanted; wanted++) {
        const char *source = path_clean(arena, path_from(arena, WORKSPACE_OUT, *wanted));
        const char *path = path_clean(arena, (*wanted)[0] == '/' ? path_name(source) : *wanted);
        if (walk->entries++ < COLLECT_ENTRIES_MAX)
            r = visit_named(walk, source, source, path);
        else
            walk->unlisted++;
    }
    return r;
}

static int compare_ages(const void *a, const void *b)
{
    const struct entry *one = *(struct entry *const *)a, *other = *(struct entry *const *)b;
    struct timespec x = one->status.st_ctim, y = other->status.st_ctim;
    if (x.tv_sec != y.tv_sec)
        return x.tv_sec > y.tv_sec ? -1 : 1;
    if (x.tv_nsec != y.tv_nsec)
        return x.tv_nsec > y.tv_nsec ? -1 : 1;
    return one->number < other->number ? -1 : 1;
}

/* With read, which drops any descriptor that comes along: one of the caller's directories would
 * lead out of our root. */
static int read_message(struct arena *arena, int socket, struct json **ret, struct error *err)
{
    FREED char *text = must_realloc(NULL, MESSAGE_SIZE_MAX);
    ssize_t size = TEMP_FAILURE_RETRY(read(socket, text, MESSAGE_SIZE_MAX));
    if (size <= 0)
        return fail_code(err, size < 0 ? negative_errno() : -EPIPE,
                         "the caller did not say which files it has written");
    return json_parse(arena, span_of(text, (size_t)size), ret, err);
}

/* A file counts as copied only once the client has written it. */
static int take_receipts(struct walk *walk)
{
    for (;;) {
        ARENA(arena);
        struct json *message;
        int r = read_message(&arena, walk->socket, &message, walk->err);
        if (r < 0 || json_get_bool(message, "written"))
            return r;
        uint64_t number = json_get_uint(message, "file", UINT64_MAX);
        if (number >= walk->files || !walk->sent[number])
            continue; /* it was meant for the command */
        copy_add_receipt(&walk->sent[number]->copy, json_get_uint(message, "receipt", 0));
        copied_update(&walk->copied, &walk->sent[number]->copy);
        walk->sent[number] = NULL;
    }
}

static int finish(struct walk *walk, bool remembers)
{
    struct json *last = json_new(walk->arena, JSON_OBJECT);
    json_add_uint(last, "unlisted", walk->unlisted);
    json_add_bool(last, "receipts", remembers && walk->files > 0);
    int r = wire_send(walk->socket, last, NULL, walk->err);
    if (r >= 0 && remembers && walk->files > 0)
        r = take_receipts(walk);
    int saved = r >= 0 && remembers ? copied_save(&walk->copied) : 0;
    if (saved < 0 && walk->only_changed) {
        struct json *message = json_new(walk->arena, JSON_OBJECT);
        json_add_printf(message, "notice",
                        "cannot note which files were copied, so they will count as new: %s",
                        error_describe(saved));
        r = wire_send(walk->socket, message, NULL, walk->err);
    }
    if (r >= 0 && walk->unreadable > 0)
        return fail_code(walk->err, walk->read_error, "cannot read %" PRIu64 " of the results",
                         walk->unreadable);
    return r;
}

int collect(int directory, int socket, const struct json *policy, struct json *totals,
            struct error *err)
{
    struct arena *arena = totals->arena;
    const char **wanted = json_as_strings(arena, json_get(policy, "wanted"));
    FREED struct entry **lists =
        (struct entry **)must_calloc(2 * (size_t)COLLECT_ENTRIES_MAX, sizeof(void *));
    struct walk walk = {
        .arena = arena,
        .directory = directory,
        .socket = socket,
        .file_size = json_get_uint(policy, "file_size", 0),
        .total_size = json_get_uint(policy, "total_size", 0),
        .files_max = json_get_uint(policy, "files", 0),
        .depth = json_get_uint(policy, "depth", 1),
        .types = json_as_strings(arena, json_get(policy, "types")),
        .wanted = (const char *[]){ NULL },
        .only_changed = json_get_bool(policy, "changed"),
        .found = lists,
        .sent = lists + COLLECT_ENTRIES_MAX,
        .err = err,
    };
    int64_t record = -EBADF;
    bool remembers = json_as_int(json_get(policy, "copied"), &record);
    int r = copied_load(&walk.copied, (int)record);
    if (r < 0)
        error_set_cause(err, r, "cannot read which files were copied before");
    else
        r = json_get_bool(policy, "anywhere") ? visit_anywhere(&walk, wanted)
                                              : visit_results(&walk, wanted);
    if (walk.only_changed)
        qsort((void *)walk.found, walk.found_count, sizeof(void *), compare_ages);
    for (size_t i = 0; r >= 0 && i < walk.found_count; i++)
        r = send_file(&walk, walk.found[i]);
    json_add_uint(totals, "files", walk.files);
    json_add_uint(totals, "bytes", walk.bytes);
    json_add_uint(totals, "skipped", walk.listed + walk.unlisted);
    if (r >= 0)
        r = finish(&walk, remembers);
    copied_free(&walk.copied);
    return r;
}

int collect_one(int directory, int socket, const struct json *policy, struct json *totals,
                struct error *err)
{
    struct arena *arena = totals->arena;
    BUFFER(content);
    struct stat status;
    const char *path = path_from(arena, WORKSPACE_OUT,
                                 json_as_string(json_first(json_get(policy, "wanted"))) ?: "");
    CLOSED int located = file_open_in_root(directory, path, O_PATH);
    if (located < 0 || fstat(located, &status) < 0)
        return fail_code(err, located < 0 ? located : -EIO, "cannot read %s", path);
    if (!S_ISREG(status.st_mode))
        return fail_code(err, S_ISDIR(status.st_mode) ? -EISDIR : -EBADFD, "cannot read %s", path);
    uint64_t limit =
        SMALLER(json_get_uint(policy, "file_size", 0), json_get_uint(policy, "total_size", 0));
    CLOSED int file = file_open_in_root(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
    /* By now the path may lead to a FIFO in a host mount, which gVisor keeps from the workload. */
    if (file >= 0 && (fstat(file, &status) < 0 || !S_ISREG(status.st_mode)))
        return fail_code(err, -EBADFD, "cannot read %s", path);
    int r = (uint64_t)status.st_size > limit ? -EFBIG
            : file < 0                       ? file
                                             : fd_read_all(file, limit, &content);
    if (r == -EFBIG)
        return fail(err, r,
                    "%s is larger than %s (an operator can raise job.file_size and job.total_size)",
                    path, format_size(limit).text);
    if (r < 0)
        return fail_code(err, r, "cannot read %s", path);

    /* A command could print a smaller one, whatever its type. */
    const char *type = file_kind_of(path_name(path), span_of_buffer(&content)).type;
    if (content.size > json_get_uint(policy, "output", 0) &&
        !text_in(type, json_as_strings(arena, json_get(policy, "types"))))
        return fail(err, -EPERM,
                    "%s is %s, and larger than a command's output may be (an operator can add its "
                    "type to job.types)",
                    path, type);
    json_add_uint(totals, "files", 1);
    json_add_uint(totals, "bytes", content.size);
    struct json *message = json_new(arena, JSON_OBJECT);
    json_add_string(message, "path", path);
    json_add_uint(message, "size", content.size);
    r = wire_send(socket, message, NULL, err);
    return r < 0 ? r : wire_send_bytes(socket, span_of_buffer(&content), err);
}
