#include "admin/log/files.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum {
    /* Every event is longer than this, and what a torn line or a blank one leaves may not be. */
    IDENTITY_SIZE_MIN = 48,
    IDENTITY_SIZE_MAX = 1024,
    LISTING_ATTEMPTS = 10
};

/* Of what follows the log's own name. The log itself, then numbers upwards, then dates downwards.
 */
static int compare_newest_first(const void *a, const void *b)
{
    const char *one = *(const char *const *)a, *other = *(const char *const *)b;
    size_t size = strspn(one, ".-_0123456789"), other_size = strspn(other, ".-_0123456789");
    size -= size > 0 && one[size - 1] == '.';
    other_size -= other_size > 0 && other[other_size - 1] == '.';
    bool dated = size > strlen(".9999"), other_dated = other_size > strlen(".9999");
    if (dated != other_dated)
        return dated ? 1 : -1;
    if (size == other_size && memcmp(one, other, size) == 0)
        return strcmp(one, other);
    return dated ? strverscmp(other, one) : strverscmp(one, other);
}

static int list_suffixes(struct arena *arena, const char *path, const char ***ret,
                         struct error *err)
{
    DIR *directory = opendir(path_parent(arena, path));
    if (!directory && errno != ENOENT)
        return fail_errno(err, "cannot read %s", path_parent(arena, path));
    struct json *suffixes = json_new(arena, JSON_ARRAY);
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        const char *suffix = text_after(entry->d_name, path_name(path));
        if (suffix && (!suffix[0] || (strchr(".-", suffix[0]) && isdigit((uint8_t)suffix[1]))))
            json_add_string(suffixes, NULL, suffix);
    }
    if (directory)
        closedir(directory);
    if (suffixes->count > LOG_FILES_MAX)
        return fail(err, -EMFILE, "%s has more than %d rotated files", path, LOG_FILES_MAX);
    *ret = json_as_strings(arena, suffixes);
    qsort((void *)*ret, suffixes->count, sizeof(**ret), compare_newest_first);
    return (int)suffixes->count;
}

/* FNV-1a. 0 if the file is empty. */
static uint64_t read_identity(gzFile stream)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    size_t size = 0;
    for (int byte; size < IDENTITY_SIZE_MAX && (byte = gzgetc(stream)) >= 0; size++) {
        if (byte == '\n' && size >= IDENTITY_SIZE_MIN)
            break;
        hash = (hash ^ (uint64_t)byte) * UINT64_C(0x100000001b3);
    }
    return size > 0 ? hash : 0;
}

static int add_file(struct log_files *files, const char *path, struct error *err)
{
    struct stat status;
    CLOSED int located = file_open(AT_FDCWD, path, O_PATH, 0, 0);
    CLOSED int fd = located < 0 ? located : file_reopen_regular(located);
    if (fd == -ENOENT)
        return 0;
    if (fd == -EBADFD)
        return fail(err, fd, "%s is not a regular file", path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_code(err, fd < 0 ? fd : -EIO, "cannot read %s", path);
    struct log_file file = { path, gzdopen(fd_take(&fd), "r") };
    if (!file.stream)
        return fail_code(err, -ENOMEM, "cannot read %s", path);
    file.identity = read_identity(file.stream);
    file.modified = ((uint64_t)status.st_mtim.tv_sec + 1) * USEC_PER_SEC;

    bool wanted = file.identity != 0;
    for (size_t i = 0; i < files->count; i++)
        wanted = wanted && files->items[i].identity != file.identity;
    if (!wanted) {
        gzclose(file.stream);
        return 0;
    }
    memmove(files->items + 1, files->items, files->count++ * sizeof(file));
    files->items[0] = file;
    return 0;
}

static int open_all(const char *path, struct log_files *files, struct error *err)
{
    const char **suffixes = NULL;
    int r = list_suffixes(&files->arena, path, &suffixes, err);
    if (r < 0)
        return r;
    files->found = (size_t)r;
    files->items = arena_array(&files->arena, files->found, sizeof(*files->items));
    for (size_t i = 0; r >= 0 && i < files->found; i++) {
        const char *name = arena_printf(&files->arena, "%s%s", path, suffixes[i]);
        const char *extension = suffixes[i] + strspn(suffixes[i], ".-_0123456789");
        /* While a file is being compressed, its plain form is the whole one. */
        if (i > 0 && text_is(text_after(suffixes[i], suffixes[i - 1]), ".gz"))
            continue;
        if (!extension[0] || text_is(extension, "gz"))
            r = add_file(files, name, err);
        else
            files->skipped = name;
    }
    return r;
}

static struct timespec last_rename(const char *path)
{
    ARENA(arena);
    struct stat status = { 0 };
    stat(path_parent(&arena, path), &status);
    return status.st_mtim;
}

int log_files_open(const char *path, struct log_files *files, struct error *err)
{
    /* A listing that a rotation overtook may have missed a file. */
    for (int attempt = 1;; attempt++) {
        struct timespec before = last_rename(path);
        int r = open_all(path, files, err);
        struct timespec after = last_rename(path);
        if (r < 0 || attempt == LISTING_ATTEMPTS ||
            (before.tv_sec == after.tv_sec && before.tv_nsec == after.tv_nsec))
            return r;
        log_files_close(files);
    }
}

void log_files_close(struct log_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i].stream)
            gzclose(files->items[i].stream);
    arena_free(&files->arena);
    *files = (struct log_files){ 0 };
}
