/* Reads an archive into a scratch that nothing uses yet. Each entry is made afresh in an open
 * directory, so no link that the archive holds is ever followed. */
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/units.h"
#include "mirror/archive.h"

/* Has a link to each entry of several names, by its number. That link becomes the entry's last
 * name, since a tmpfs counts every name as a file, and the workload may have used them all. */
#define LINKS "links"
#define DAMAGED (-EBADMSG)

enum {
    WINDOW_SIZE = 4096,
    PAUSES_MAX = 300
};

struct unpacking {
    off_t at;
    int links;
    unsigned pauses; /* since the last progress */
    /* Of the last record. */
    char name[ARCHIVE_NAME_MAX + 1], value[ARCHIVE_VALUE_MAX + 1];
};

static int read_record(struct unpacking *unpacking, struct record *ret)
{
    static uint8_t window[ARCHIVE_HEADER_SIZE + ARCHIVE_NAME_MAX + ARCHIVE_VALUE_MAX];
    const size_t sizes[] = { WINDOW_SIZE, sizeof(window) };
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        ssize_t size = pread(STDIN_FILENO, window, sizes[i], unpacking->at);
        if (size < 0)
            return negative_errno();
        struct span rest = span_of(window, (size_t)size);
        if (!record_take(&rest, ret))
            continue;
        unpacking->at += rest.data - window;
        *(char *)mempcpy(unpacking->name, ret->name.data, ret->name.size) = '\0';
        *(char *)mempcpy(unpacking->value, ret->value.data, ret->value.size) = '\0';
        return 0;
    }
    return DAMAGED;
}

/* A scratch on disk grows a little behind its writer (hooks/reserve.h). */
static bool may_retry(struct unpacking *unpacking, long result)
{
    if (result >= 0)
        unpacking->pauses = 0;
    if (result >= 0 || errno != ENOSPC || unpacking->pauses++ >= PAUSES_MAX)
        return false;
    nanosleep(&(struct timespec){ .tv_nsec = 10000000 }, NULL);
    return true;
}

static int unpack_data(struct unpacking *unpacking, int fd, const struct record *record)
{
    if (lseek(fd, (off_t)record->number, SEEK_SET) < 0)
        return negative_errno();
    for (uint64_t left = record->size; left > 0;) {
        ssize_t sent = sendfile(fd, STDIN_FILENO, &unpacking->at, SMALLER(left, GIB));
        if (may_retry(unpacking, sent))
            continue;
        if (sent <= 0)
            return sent < 0 ? negative_errno() : DAMAGED;
        left -= (uint64_t)sent;
    }
    return 0;
}

/* Returns a descriptor for a file, and otherwise 0. Sets errno. */
static int make(const struct unpacking *unpacking, int parent, const char *name,
                const struct record *record)
{
    switch (record->type) {
    case RECORD_DIRECTORY:
        return mkdirat(parent, name, 0700);
    case RECORD_FILE:
        return openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    case RECORD_SYMLINK:
        return symlinkat(unpacking->value, parent, name);
    case RECORD_LINK:
        if (span_is(record->value, ARCHIVE_LAST_NAME))
            return renameat2(unpacking->links, format_count(record->number).text, parent, name,
                             RENAME_NOREPLACE);
        return linkat(unpacking->links, format_count(record->number).text, parent, name, 0);
    default: /* device 0 is a whiteout, and the only one that needs no capability */
        return mknodat(parent, name, record->mode, 0);
    }
}

static int unpack_entry(struct unpacking *unpacking, int parent, const char *name,
                        const struct record *record, unsigned depth);

static int unpack_contents(struct unpacking *unpacking, int fd, const struct record *own,
                           unsigned depth)
{
    struct record record;
    int r;
    while ((r = read_record(unpacking, &record)) >= 0 && record.type != RECORD_END) {
        if (record.type == RECORD_ATTRIBUTE)
            r = fsetxattr(fd, unpacking->name, unpacking->value, record.value.size, 0) < 0
                    ? negative_errno()
                    : 0;
        else if (record.type == RECORD_DATA)
            r = unpack_data(unpacking, fd, &record);
        else
            r = unpack_entry(unpacking, fd, unpacking->name, &record, depth + 1);
        if (r < 0)
            return r;
    }
    const struct timespec time = { (time_t)own->seconds, own->nanoseconds };
    if (r >= 0 && ((own->type == RECORD_FILE && ftruncate(fd, (off_t)own->size) < 0) ||
                   fchown(fd, own->uid, own->gid) < 0 || fchmod(fd, own->mode & ALLPERMS) < 0 ||
                   futimens(fd, (struct timespec[]){ time, time }) < 0))
        return negative_errno();
    return r;
}

static int unpack_entry(struct unpacking *unpacking, int parent, const char *name,
                        const struct record *record, unsigned depth)
{
    if (depth > ARCHIVE_DEPTH_MAX || record->type > RECORD_LINK)
        return DAMAGED;
    int made;
    do
        made = make(unpacking, parent, name, record);
    while (may_retry(unpacking, made));
    if (made < 0 || record->type == RECORD_LINK)
        return made < 0 ? negative_errno() : 0;

    CLOSED int fd = record->type == RECORD_FILE ? made : -1;
    if (record->number > 0 &&
        linkat(parent, name, unpacking->links, format_count(record->number).text, 0) < 0)
        return negative_errno();
    if (record->type == RECORD_DIRECTORY)
        fd = file_open(parent, name, O_RDONLY | O_DIRECTORY, 0, NO_ESCAPE);
    if (record->type <= RECORD_FILE)
        return fd < 0 ? fd : unpack_contents(unpacking, fd, record, depth);

    const struct timespec time = { (time_t)record->seconds, record->nanoseconds };
    if (fchownat(parent, name, record->uid, record->gid, AT_SYMLINK_NOFOLLOW) < 0 ||
        utimensat(parent, name, (struct timespec[]){ time, time }, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    return 0;
}

int archive_unpack(const struct json *arguments, struct error *err)
{
    static struct unpacking unpacking;
    struct record record;
    umask(0);
    CLOSED int links = unpacking.links = mkdirat(AT_FDCWD, LINKS, 0700) < 0
                                             ? negative_errno()
                                             : file_open(AT_FDCWD, LINKS, O_PATH, 0, NO_ESCAPE);
    int r = links;
    JSON_FOREACH(tree, json_get(arguments, "trees")) {
        if (r >= 0)
            r = read_record(&unpacking, &record);
        if (r >= 0)
            r = record.type == RECORD_DIRECTORY
                    ? unpack_entry(&unpacking, AT_FDCWD, tree->text, &record, 0)
                    : DAMAGED;
    }
    if (r >= 0)
        r = file_remove_tree(AT_FDCWD, LINKS);
    if (r == -ENOSPC)
        return fail(err, r, "they do not fit in scratch, or its disk is full");
    return r < 0 ? fail(err, r, "%s", r == DAMAGED ? "they are damaged" : error_describe(r)) : 0;
}
