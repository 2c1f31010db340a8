#include "jobs/unpack/member.h"

#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

#define BLOCK_SIZE (64 * KIB)
#define JSON_SIZE_MAX (4 * MIB)

enum {
    LINKS_MAX = 4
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
    while ((size = read_member(NULL, reader, &block)) > 0 && text.size <= JSON_SIZE_MAX)
        buffer_append(&text, block, (size_t)size);
    if (text.size > JSON_SIZE_MAX)
        return fail(err, -EFBIG, "%.200s is larger than %s", name, format_size(JSON_SIZE_MAX).text);
    r = size < 0 ? fail_archive(reader, err)
                 : json_parse(arena, span_of(buffer_text(&text), text.size), ret, err);
    return r < 0 ? fail_within(err, -EBADMSG, "%.200s", name) : 0;
}

int member_walk(int archive, const char *name, entry_visitor *visit, void *context,
                struct error *err)
{
    ARCHIVE(outer) = NULL;
    ARCHIVE(inner) = new_reader();
    struct archive_entry *entry;
    int r = open_member(archive, name, &outer, err);
    if (r >= 0 && archive_read_open(inner, outer, NULL, read_member, NULL) < 0)
        return fail_archive(inner, err);
    while (r >= 0 && (r = next_entry(inner, &entry, err)) > 0)
        r = visit(context, inner, entry, err);
    return r;
}
