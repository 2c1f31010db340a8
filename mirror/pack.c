/* Writes an archive. The trees are hostile, but nothing changes them meanwhile. Each call names one
 * entry of an open directory, and follows no link. */
#include <dirent.h>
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
    void *inodes; /* of the entries so far that have several names */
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
    return (a > b) - (a < b);
}

static bool was_packed(struct packing *packing, ino_t inode)
{
    const void *key = (const void *)(uintptr_t)inode; // NOLINT(*no-int-to-ptr)
    if (tfind(key, &packing->inodes, compare_inodes))
        return true;
    if (!tsearch(key, &packing->inodes, compare_inodes))
        abort();
    return false;
}

static int pack_entry(struct packing *packing, int parent, const char *name, unsigned depth);

/* Takes `*fd`. */
static int pack_entries(struct packing *packing, int *fd, unsigned depth)
{
    DIR *entries = fdopendir(*fd);
    if (!entries)
        return negative_errno();
    int parent = fd_take(fd), r = 0;
    while (r >= 0) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry) {
            r = -errno;
            break;
        }
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            r = pack_entry(packing, parent, entry->d_name, depth);
    }
    closedir(entries);
    return r;
}

static int pack_contents(struct packing *packing, int parent, const char *name,
                         const struct record *record, unsigned depth)
{
    CLOSED int fd = file_open(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0, NO_ESCAPE);
    int r = fd < 0 ? fd : add(packing, record);
    if (r >= 0)
        r = pack_attributes(packing, fd);
    if (r >= 0)
        r = record->type == RECORD_FILE ? pack_data(packing, fd, (off_t)record->size)
                                        : pack_entries(packing, &fd, depth + 1);
    return r < 0 ? r : add(packing, &(struct record){ RECORD_END });
}

static int pack_entry(struct packing *packing, int parent, const char *name, unsigned depth)
{
    static char target[PATH_MAX];
    struct stat status;
    if (depth > ARCHIVE_DEPTH_MAX)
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
        span_of_text(depth > 0 ? name : "tree"),
    };
    if (shared && was_packed(packing, status.st_ino)) {
        record.type = RECORD_LINK;
    } else if (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)) {
        record.type = S_ISDIR(status.st_mode) ? RECORD_DIRECTORY : RECORD_FILE;
        return pack_contents(packing, parent, name, &record, depth);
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
        r = r < 0 ? r : pack_entry(&packing, AT_FDCWD, tree->text, 0);
    if (r >= 0)
        r = flush(&packing);
    buffer_free(&packing.pending);
    if (r == -ELOOP)
        return fail(err, r, "a directory is more than %d deep", ARCHIVE_DEPTH_MAX);
    if (r == -EDQUOT)
        return fail(err, r, "they do not fit in the quota (an operator can raise job.sleep_quota)");
    return r < 0 ? fail(err, r, "%s", error_describe(r)) : 0;
}
