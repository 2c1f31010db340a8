/* What the unpacker makes of an image. A tar's checksums would stop nearly every mutation, so the
 * input describes the archive, a line for each member or entry:
 *
 *     file NAME CONTENT            a member
 *     link NAME TARGET             a member that is a link
 *     layer NAME                   a member that holds the entries which follow
 *     KIND PATH MODE SIZE [TARGET] an entry; KIND is one of f, d, l, h (hard link), c, b and p
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "jobs/unpack/unpack.h"
#include "test/fuzz/fuzz.h"

#define ROOM MIB
#define CONTENT_MAX (32 * KIB)
#define LINES_MAX 64

struct tar {
    struct archive *writer;
    struct buffer bytes;
};

static la_ssize_t append(UNUSED struct archive *writer, void *bytes, const void *data, size_t size)
{
    buffer_append(bytes, data, size);
    return (la_ssize_t)size;
}

static void tar_open(struct tar *tar)
{
    *tar = (struct tar){ archive_write_new() };
    archive_write_set_format_gnutar(tar->writer);
    archive_write_set_bytes_per_block(tar->writer, 0);
    REQUIRE(archive_write_open(tar->writer, &tar->bytes, NULL, append, NULL) == ARCHIVE_OK);
}

/* What `content` lacks of `size` is zeros. */
static void tar_add(struct tar *tar, char kind, const char *path, mode_t mode, uint64_t size,
                    struct span content)
{
    static const mode_t types[128] = {
        ['d'] = AE_IFDIR, ['l'] = AE_IFLNK, ['c'] = AE_IFCHR, ['b'] = AE_IFBLK, ['p'] = AE_IFIFO
    };
    ARENA(arena);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, (types[kind & 127] ?: AE_IFREG) | (mode & ALLPERMS));
    archive_entry_set_size(entry, (la_int64_t)size);
    if (kind == 'l')
        archive_entry_copy_symlink(entry, arena_copy(&arena, content.data, content.size));
    if (kind == 'h')
        archive_entry_copy_hardlink(entry, arena_copy(&arena, content.data, content.size));
    if (archive_write_header(tar->writer, entry) >= ARCHIVE_WARN && kind == 'f')
        archive_write_data(tar->writer, content.data, content.size);
    archive_entry_free(entry);
}

static void end_layer(struct tar *image, struct tar *layer, const char *name)
{
    archive_write_free(layer->writer);
    if (name)
        tar_add(image, 'f', name, 0644, layer->bytes.size,
                span_of(layer->bytes.data, layer->bytes.size));
    buffer_free(&layer->bytes);
}

static const char *take_text(struct arena *arena, struct span *line)
{
    struct span word;
    return span_take_field(line, ' ', &word) ? arena_copy(arena, word.data, word.size) : "";
}

static int build_archive(struct span text)
{
    ARENA(arena);
    struct tar image, layer;
    struct span line;
    const char *layer_name = NULL;
    tar_open(&image);
    tar_open(&layer);
    for (int count = 0; count < LINES_MAX && span_take_field(&text, '\n', &line); count++) {
        const char *kind = take_text(&arena, &line), *name = take_text(&arena, &line);
        if (!name[0])
            continue;
        if (text_is(kind, "file") || text_is(kind, "link")) {
            tar_add(&image, kind[0], name, 0644, line.size, line);
        } else if (text_is(kind, "layer")) {
            end_layer(&image, &layer, layer_name);
            tar_open(&layer);
            layer_name = name;
        } else {
            mode_t mode = (mode_t)strtoul(take_text(&arena, &line), NULL, 8);
            uint64_t size = strtoul(take_text(&arena, &line), NULL, 10) % CONTENT_MAX;
            tar_add(&layer, kind[0], name, mode, size, line);
        }
    }
    end_layer(&image, &layer, layer_name);
    archive_write_free(image.writer);
    int file = memfd_create("image", MFD_CLOEXEC);
    REQUIRE(fd_write_all(file, image.bytes.data, image.bytes.size) == 0);
    buffer_free(&image.bytes);
    return file;
}

/* A root in memory, in which no link is followed. */
struct root {
    struct arena arena;
    struct {
        const char *path;
        mode_t type;
    } nodes[ROOM / LAYER_ENTRY_COST];
    size_t count;
    uint64_t spent;
    bool writing; /* the current layer has written something */
};

static void require_clean(const char *path)
{
    ARENA(arena);
    REQUIRE(text_is(path, path_clean(&arena, path)));
}

static mode_t type_of(void *context, const char *path, UNUSED bool follow)
{
    const struct root *root = context;
    require_clean(path);
    for (size_t i = root->count; i-- > 0;)
        if (text_is(root->nodes[i].path, path))
            return root->nodes[i].type;
    return text_is(path, "/") ? S_IFDIR : 0;
}

static int remove_path(void *context, const char *path, bool keep)
{
    struct root *root = context;
    require_clean(path);
    REQUIRE(!root->writing && (keep || !text_is(path, "/")));
    for (size_t i = 0; i < root->count; i++) {
        const char *below = path_within(root->nodes[i].path, path);
        if (below && (below[0] || !keep))
            root->nodes[i].type = 0;
    }
    return 0;
}

/* Everything that is made, a missing parent too, has been paid for. */
static void make(struct root *root, const char *path, mode_t type, uint64_t size)
{
    root->spent += LAYER_ENTRY_COST + size;
    REQUIRE(root->spent <= ROOM);
    root->nodes[root->count].path = arena_strdup(&root->arena, path);
    root->nodes[root->count++].type = type;
}

static int write_entry(void *context, UNUSED struct archive *reader, struct archive_entry *entry,
                       UNUSED struct error *err)
{
    ARENA(arena);
    struct root *root = context;
    const char *path = archive_entry_pathname(entry), *target = archive_entry_hardlink(entry);
    mode_t mode = archive_entry_mode(entry);
    require_clean(path);
    require_clean(target ?: "/");
    REQUIRE(path_depth(path) >= 1 && path_depth(path) <= LAYER_DEPTH_MAX);
    REQUIRE(!text_after(path_name(path), ".wh.") && !(mode & (S_ISUID | S_ISGID)));
    REQUIRE(target || S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode));
    root->writing = true;
    make(root, path, mode & S_IFMT ?: S_IFREG, (uint64_t)LARGER(archive_entry_size(entry), 0));
    while (!type_of(root, path = path_parent(&arena, path), true))
        make(root, path, S_IFDIR, 0);
    return 0;
}

static int settle(void *context, UNUSED struct error *err)
{
    ((struct root *)context)->writing = false;
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    ARENA(arena);
    struct root root = { 0 };
    struct error err = { 0 };
    const struct tree tree = { &root, type_of, remove_path, write_entry, settle };
    CLOSED int archive = build_archive(span_of(data, size));
    int r = unpack(archive, &tree, ROOM, json_new(&arena, JSON_OBJECT), &err);
    REQUIRE(r < 0 ? err.text[0] != '\0' : !root.writing);
    arena_free(&root.arena);
    return 0;
}
