/* A whiteout hides only what lower layers have, so a layer is read twice: first for all that it
 * removes, and then for its files. */
#include "jobs/unpack/layer.h"

#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

#define WHITEOUT ".wh."
#define OPAQUE WHITEOUT WHITEOUT ".opq"

struct image_layer {
    const struct tree *tree;
    uint64_t room;
};

static int charge(struct image_layer *layer, uint64_t cost, struct error *err)
{
    if (__builtin_sub_overflow(layer->room, cost, &layer->room))
        return fail(err, -EFBIG, "it is too large (an operator can raise job.image_size)");
    return 0;
}

static int clear_place(const struct tree *tree, const char *path, bool directory)
{
    ARENA(arena);
    const char *parent = path_parent(&arena, path), *hidden = text_after(path_name(path), WHITEOUT);
    if (text_is(path_name(path), OPAQUE))
        return tree->remove(tree->context, parent, true);
    if (text_is(path, "/") || (hidden && text_in(hidden, (const char *[]){ "", ".", "..", NULL })))
        return 0;
    if (hidden)
        return tree->remove(tree->context, path_from(&arena, parent, hidden), false);
    /* Only two directories merge. One that takes a link's place must not act on its target. */
    mode_t old = tree->type_of(tree->context, path, false);
    return old && S_ISDIR(old) != directory ? tree->remove(tree->context, path, false) : 0;
}

static int remove_hidden(void *context, UNUSED struct archive *reader, struct archive_entry *entry,
                         struct error *err)
{
    ARENA(arena);
    struct image_layer *layer = context;
    const char *path = path_clean(&arena, archive_entry_pathname(entry));
    if (path_depth(path) > LAYER_DEPTH_MAX)
        return fail(err, -ELOOP, "%.200s is more than %d deep", path, LAYER_DEPTH_MAX);
    int r = charge(layer, (uint64_t)LARGER(archive_entry_size(entry), 0) + LAYER_ENTRY_COST, err);
    if (r < 0)
        return r;
    r = clear_place(layer->tree, path, archive_entry_filetype(entry) == AE_IFDIR);
    return r < 0 && r != -ENOTDIR ? fail_code(err, r, "cannot apply %.200s", path) : 0;
}

static int write_entry(void *context, struct archive *reader, struct archive_entry *entry,
                       struct error *err)
{
    ARENA(arena);
    struct image_layer *layer = context;
    const struct tree *tree = layer->tree;
    const char *path = path_clean(&arena, archive_entry_pathname(entry));
    const char *target = archive_entry_hardlink(entry);
    mode_t type = archive_entry_filetype(entry);
    /* A sandbox has its own devices, and no use for the setuid bit. */
    if (text_after(path_name(path), WHITEOUT) || text_is(path, "/") ||
        (!target && type != AE_IFREG && type != AE_IFDIR && type != AE_IFLNK))
        return 0;
    /* The tree makes the parents that are missing. */
    if (!tree->type_of(tree->context, path_parent(&arena, path), true) &&
        charge(layer, path_depth(path) * LAYER_ENTRY_COST, err) < 0)
        return -EFBIG;
    archive_entry_set_perm(entry, archive_entry_perm(entry) & (ACCESSPERMS | S_ISVTX));
    archive_entry_copy_pathname(entry, path);
    if (target)
        archive_entry_copy_hardlink(entry, path_clean(&arena, target));
    return tree->write(tree->context, reader, entry, err);
}

int layer_apply(int archive, const char *name, const struct tree *tree, uint64_t *room,
                struct error *err)
{
    struct image_layer layer = { tree, *room };
    int r = member_walk(archive, name, remove_hidden, &layer, err);
    if (r >= 0)
        r = member_walk(archive, name, write_entry, &layer, err);
    if (r >= 0)
        r = tree->settle(tree->context, err);
    *room = layer.room;
    return r < 0 ? fail_within(err, r, "layer %.200s", name) : 0;
}
