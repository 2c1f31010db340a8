/* Writes an archive. The trees are hostile, but nothing changes them meanwhile. Each call names one
 * entry of an open directory, and follows no link. */
#include <linux/limits.h>
#include <search.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "mirror/archive.h"

struct packing {
    struct buffer pending;
    uint64_t room;
    unsigned depth;
    void *inodes; /* a tree of struct shared_inode */
};

/* An entry that has been packed, and has more names to come. */
struct shared_inode {
    ino_t number;
    nlink_t names_left;
};

static int take_room(struct packing *packing, uint64_t size)
{
    if (size > packing->room)
        return -EDQUOT;
    packing->room -= size;
    return 0;
}

static int flush(struct packing *packing)
{
    int r = take_room(packing, packing->pending.size);
    if (r >= 0)
        r = fd_write_all(STDIN_FILENO, packing->pending.data, packing->pending.size);
    buffer_consume(&packing->pending, packing->pending.size);
    return r;
}

static int add(struct packing *packing, const struct record *record)
{
    record_append(&packing->pending, record);
    return record->type == RECORD_DATA || packing->pending.size > 64 * KIB ? flush(packing) : 0;
}

/* An overlay's other notes name the inodes of its layers, which will be others. */
static bool is_kept_attribute(const char *name)
{
    static const char *const overlays[] = { "trusted.overlay.opaque", "trusted.overlay.redirect",
                                            "trusted.overlay.metacopy", NULL };
    return text_after(name, "user.") || text_after(name, "system.posix_acl_") ||
           text_in(name, overlays);
}

static int pack_attributes(struct packing *packing, int fd)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t size = flistxattr(fd, names, sizeof(names));
    int r = size < 0 && errno != ENOTSUP ? negative_errno() : 0;
    for (const char *name = names; r >= 0 && name < names + LARGER(size, 0);
         name += strlen(name) + 1) {
        if (!is_kept_attribute(name))
            continue;
        ssize_t length = fgetxattr(fd, name, value, sizeof(value));
        r = length < 0
                ? negative_errno()
                : add(packing, &(struct record){ RECORD_ATTRIBUTE, .name = span_of_text(name),
                                                 .value = span_of(value, (size_t)length) });
    }
    return r;
}

static int pack_data(struct packing *packing, int fd, off_t size)
{
    for (off_t at = 0; at < size;) {
        at = lseek(fd, at, SEEK_DATA);
        if (at < 0 && errno == ENXIO)
            break;
        off_t end = at < 0 ? at : lseek(fd, at, SEEK_HOLE);
        int r = end < 0 ? negative_errno() : take_room(packing, (uint64_t)(end - at));
        if (r >= 0)
            r = add(packing, &(struct record){ RECORD_DATA, .number = (uint64_t)at,
                                               .size = (uint64_t)(end - at) });
        if (r < 0)
            return r;
        while (at < end) {
            ssize_t sent = sendfile(STDIN_FILENO, fd, &at, (size_t)(end - at));
            if (sent <= 0)
                return sent < 0 ? negative_errno() : -EIO;
        }
    }
    return 0;
}

static int compare_inodes(const void *a, const void *b)
{
    const struct shared_inode *one = a, *other = b;
    return (one->number > other->number) - (one->number < other->number);
}

/* Returns how many of its names are still to come after this one. */
static nlink_t count_name(struct packing *packing, const struct stat *status)
{
    const struct shared_inode key = { status->st_ino, status->st_nlink };
    struct shared_inode **found = tsearch(&key, &packing->inodes, compare_inodes);
    if (!found)
        abort();
    if (*found == &key)
        *found = memcpy(must_calloc(1, sizeof(key)), &key, sizeof(key));
    struct shared_inode *inode = *found;
    nlink_t left = --inode->names_left;
    if (left == 0) {
        tdelete(&key, &packing->inodes, compare_inodes);
        free(inode);
    }
    return left;
}

static int pack_entry(void *context, int parent, const char *name);

static int pack_contents(struct packing *packing, int parent, const char *name,
                         const struct record *record)
{
    CLOSED int fd = file_open(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0, NO_ESCAPE);
    int r = fd < 0 ? fd : add(packing, record);
    if (r >= 0)
        r = pack_attributes(packing, fd);
    packing->depth++;
    if (r >= 0)
        r = record->type == RECORD_FILE ? pack_data(packing, fd, (off_t)record->size)
                                        : file_for_each_entry(fd_take(&fd), pack_entry, packing);
    packing->depth--;
    return r < 0 ? r : add(packing, &(struct record){ RECORD_END });
}

static int pack_entry(void *context, int parent, const char *name)
{
    static char target[PATH_MAX];
    struct packing *packing = context;
    struct stat status;
    if (packing->depth > ARCHIVE_DEPTH_MAX)
        return -ELOOP;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    bool shared = status.st_nlink > 1 && !S_ISDIR(status.st_mode) && !S_ISCHR(status.st_mode);
    struct record record = {
        RECORD_NODE,
        status.st_mode,
        status.st_uid,
        status.st_gid,
        (uint32_t)status.st_mtim.tv_nsec,
        (uint64_t)status.st_mtim.tv_sec,
        shared ? status.st_ino : 0,
        (uint64_t)status.st_size,
        span_of_text(packing->depth > 0 ? name : "tree"),
    };
    nlink_t names_left = shared ? count_name(packing, &status) : 0;
    if (shared && names_left < status.st_nlink - 1) {
        record.type = RECORD_LINK;
        record.value = span_of_text(names_left == 0 ? ARCHIVE_LAST_NAME : "");
    } else if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)) {
        record.type = S_ISDIR(status.st_mode) ? RECORD_DIRECTORY : RECORD_FILE;
        return pack_contents(packing, parent, name, &record);
    } else if (S_ISLNK(status.st_mode)) {
        ssize_t size = readlinkat(parent, name, target, sizeof(target));
        if (size < 0)
            return negative_errno();
        record.type = RECORD_SYMLINK;
        record.value = span_of(target, (size_t)size);
    }
    return add(packing, &record);
}

int archive_pack(const struct json *arguments, struct error *err)
{
    struct packing packing = { .room = json_get_uint(arguments, "most", 0) };
    int r = 0;
    JSON_FOREACH(tree, json_get(arguments, "trees"))
        r = r < 0 ? r : pack_entry(&packing, AT_FDCWD, tree->text);
    if (r >= 0)
        r = flush(&packing);
    buffer_free(&packing.pending);
    if (r == -ELOOP)
        return fail(err, r, "a directory is more than %d deep", ARCHIVE_DEPTH_MAX);
    if (r == -EDQUOT)
        return fail(err, r, "they do not fit in the quota (an operator can raise job.sleep_quota)");
    return r < 0 ? fail(err, r, "%s", error_describe(r)) : 0;
}
