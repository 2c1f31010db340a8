#include "shim/job/helpers/layer.h"

#include <archive.h>
#include <archive_entry.h>
#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define BLOCK_SIZE (64 * KIB)
#define ENTRY_COST (4 * KIB) /* so that the size also bounds the number of files */

enum {
    LINKS_MAX = 4,
    DEPTH_MAX = 128
};

static void close_archive(struct archive **archive)
{
    archive_free(*archive);
}
#define ARCHIVE(name) CLEANUP(close_archive) struct archive *name

static int fail_archive(struct archive *archive, struct error *err)
{
    return fail(err, -EBADMSG, "%s", archive_error_string(archive) ?: "it is damaged");
}

static struct archive *new_reader(void)
{
    struct archive *reader = archive_read_new();
    if (!reader)
        abort();
    archive_read_support_format_tar(reader);
    archive_read_support_format_empty(reader);
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    return reader;
}

/* Returns 1 with the next entry, or 0 at the end. A warning is about a name's encoding. */
static int next_entry(struct archive *reader, struct archive_entry **ret, struct error *err)
{
    int r = archive_read_next_header(reader, ret);
    if (r == ARCHIVE_EOF)
        return 0;
    return (r == ARCHIVE_OK || r == ARCHIVE_WARN) && archive_entry_pathname(*ret)
               ? 1
               : fail_archive(reader, err);
}

static bool is_named(struct archive_entry *entry, const char *path)
{
    ARENA(arena);
    return text_is(path_clean(&arena, archive_entry_pathname(entry)), path);
}

/* Leaves `*reader` at the member's content. Docker stores a repeated layer as a link. */
static int open_member(int file, const char *name, struct archive **reader, struct error *err)
{
    ARENA(arena);
    const char *path = path_clean(&arena, name);
    for (int links = 0; links < LINKS_MAX; links++) {
        struct archive_entry *entry;
        archive_free(*reader);
        *reader = new_reader();
        if (lseek(file, 0, SEEK_SET) < 0 || archive_read_open_fd(*reader, file, BLOCK_SIZE) < 0)
            return fail_archive(*reader, err);
        int r;
        while ((r = next_entry(*reader, &entry, err)) > 0 && !is_named(entry, path))
            continue;
        if (r < 0 || (r > 0 && !archive_entry_symlink(entry)))
            return SMALLER(r, 0);
        if (r == 0)
            break;
        path = path_clean(
            &arena, path_from(&arena, path_parent(&arena, path), archive_entry_symlink(entry)));
    }
    return fail(err, -ENOENT, "the archive has no %.200s", name);
}

static la_ssize_t read_member(struct archive *inner, void *outer, const void **ret)
{
    static char block[BLOCK_SIZE];
    *ret = block;
    la_ssize_t size = archive_read_data(outer, block, sizeof(block));
    if (size < 0 && inner)
        archive_copy_error(inner, outer);
    return size;
}

int member_read_json(struct arena *arena, int archive, const char *name, struct json **ret,
                     struct error *err)
{
    ARCHIVE(reader) = NULL;
    BUFFER(text);
    int r = open_member(archive, name, &reader, err);
    if (r < 0)
        return r;
    const void *block;
    la_ssize_t size;
    while ((size = read_member(NULL, reader, &block)) > 0 && text.size < 4 * MIB)
        buffer_append(&text, block, (size_t)size);
    r = size < 0 ? fail_archive(reader, err)
                 : json_parse(arena, span_of(buffer_text(&text), text.size), ret, err);
    return r < 0 ? fail_within(err, -EBADMSG, "%.200s", name) : 0;
}

static int empty_directory(const char *path)
{
    DIR *directory = opendir(path);
    int r = 0;
    if (!directory)
        return 0;
    for (const struct dirent *entry; r >= 0 && (entry = readdir(directory));)
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            r = file_remove_tree(dirfd(directory), entry->d_name);
    closedir(directory);
    return r;
}

struct pass {
    struct archive *reader, *writer;
    struct archive_entry *entry;
    const char *path; /* the entry's, made clean */
    uint64_t *room;
};

static int charge(const struct pass *pass, uint64_t cost, struct error *err)
{
    if (__builtin_sub_overflow(*pass->room, cost, pass->room))
        return fail(err, -EFBIG, "it is too large (an operator can raise job.image_size)");
    return 0;
}

/* A whiteout hides only what lower layers have, so all of a layer's come before any of its files.
 */
static int remove_hidden(const struct pass *pass, struct error *err)
{
    ARENA(arena);
    const char *parent = path_parent(&arena, pass->path);
    const char *hidden = text_after(path_name(pass->path), ".wh.");
    struct stat status;
    int r = 0;
    uint64_t cost = (uint64_t)LARGER(archive_entry_size(pass->entry), 0) + ENTRY_COST;
    if (path_depth(pass->path) > DEPTH_MAX)
        return fail(err, -ELOOP, "%.200s is more than %d deep", pass->path, DEPTH_MAX);
    if (charge(pass, cost, err) < 0)
        return -EFBIG;

    if (text_is(hidden, ".wh..opq"))
        r = empty_directory(parent);
    else if (hidden && hidden[0] && !text_is(hidden, ".") && !text_is(hidden, ".."))
        r = file_remove_tree(AT_FDCWD, path_from(&arena, parent, hidden));
    else if (archive_entry_filetype(pass->entry) != AE_IFDIR && !text_is(pass->path, "/") &&
             lstat(pass->path, &status) == 0 && S_ISDIR(status.st_mode))
        r = file_remove_tree(AT_FDCWD, pass->path);
    return r < 0 && r != -ENOTDIR ? fail_code(err, r, "cannot apply %.200s", pass->path) : 0;
}

static int write_entry(const struct pass *pass, struct error *err)
{
    ARENA(arena);
    struct archive_entry *entry = pass->entry;
    const char *target = archive_entry_hardlink(entry);
    mode_t type = archive_entry_filetype(entry);
    /* A sandbox has its own devices, and no use for the setuid bit. */
    if (text_after(path_name(pass->path), ".wh.") || text_is(pass->path, "/") ||
        (!target && type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK))
        return 0;
    /* libarchive makes the parents that are missing. */
    struct stat status;
    if (stat(path_parent(&arena, pass->path), &status) < 0 &&
        charge(pass, path_depth(pass->path) * ENTRY_COST, err) < 0)
        return -EFBIG;
    archive_entry_set_perm(entry, archive_entry_perm(entry) & (ACCESSPERMS | S_ISVTX));
    archive_entry_copy_pathname(entry, pass->path);
    if (target)
        archive_entry_copy_hardlink(entry, path_clean(&arena, target));
    if (archive_read_extract2(pass->reader, entry, pass->writer) != ARCHIVE_OK)
        return fail(err, -EIO, "%.200s: %s", pass->path,
                    archive_error_string(pass->reader) ?: "cannot write it");
    if (!target &&
        lchown(pass->path, (uid_t)archive_entry_uid(entry), (gid_t)archive_entry_gid(entry)) < 0)
        return fail_errno(err, "cannot set the owner of %.200s", pass->path);
    return 0;
}

static int run_pass(int archive, const char *name, struct pass pass,
                    int (*step)(const struct pass *pass, struct error *err), struct error *err)
{
    ARCHIVE(outer) = NULL;
    ARCHIVE(inner) = pass.reader = new_reader();
    int r = open_member(archive, name, &outer, err);
    if (r >= 0 && archive_read_open(inner, outer, NULL, read_member, NULL) < 0)
        return fail_archive(inner, err);
    while (r >= 0 && (r = next_entry(inner, &pass.entry, err)) > 0) {
        ARENA(arena);
        pass.path = path_clean(&arena, archive_entry_pathname(pass.entry));
        r = step(&pass, err);
    }
    return r;
}

int layer_apply(int archive, const char *name, uint64_t *room, struct error *err)
{
    ARCHIVE(writer) = archive_write_disk_new();
    if (!writer)
        abort();
    archive_write_disk_set_options(writer, ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME);
    const struct pass pass = { .writer = writer, .room = room };
    int r = run_pass(archive, name, pass, remove_hidden, err);
    if (r >= 0)
        r = run_pass(archive, name, pass, write_entry, err);
    if (r >= 0 && archive_write_close(writer) != ARCHIVE_OK)
        r = fail_archive(writer, err);
    return r < 0 ? fail_within(err, r, "layer %.200s", name) : 0;
}
