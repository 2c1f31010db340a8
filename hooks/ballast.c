#include "hooks/ballast.h"

#include <fcntl.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/buffer.h"
#include "base/error.h"
#include "base/units.h"

/* Left to the host, so that a sandbox which fills the disk can still be put on record. */
#define HOST_MARGIN MIB
/* Released at a time, so that a waiting writer gets the first blocks soon. */
#define FIRST_STEP (16 * MIB)
/* An attribute with the ballast's least size. */
#define SET_ASIDE "user.set_aside"

enum {
    EXTENTS_AT_ONCE = 64
};

struct range {
    uint64_t start, size;
};

static uint64_t whole_blocks(uint64_t bytes)
{
    return bytes - bytes % BALLAST_BLOCK;
}

static int allocate(void *image, struct range range)
{
    return fallocate(*(int *)image, 0, (off_t)range.start, (off_t)range.size) < 0 ? negative_errno()
                                                                                  : 0;
}

static int punch(void *image, struct range range)
{
    return fallocate(*(int *)image, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)range.start,
                     (off_t)range.size) < 0
               ? negative_errno()
               : 0;
}

static int append(void *buffer, struct range range)
{
    buffer_append(buffer, &range, sizeof(range));
    return 0;
}

/* Calls `action` for each range of the image that holds the ballast's bytes `from` to `to`. */
static int for_each_range(int file, uint64_t from, uint64_t to,
                          int (*action)(void *context, struct range range), void *context)
{
    const size_t size = sizeof(struct fiemap) + EXTENTS_AT_ONCE * sizeof(struct fiemap_extent);
    FREED struct fiemap *map = must_realloc(NULL, size);
    while (from < to) {
        *map = (struct fiemap){ from, to - from, .fm_extent_count = EXTENTS_AT_ONCE };
        if (ioctl(file, FS_IOC_FIEMAP, map) < 0)
            return negative_errno();
        if (map->fm_mapped_extents == 0)
            return -EIO;
        for (size_t i = 0; i < map->fm_mapped_extents && from < to; i++) {
            const struct fiemap_extent *extent = &map->fm_extents[i];
            uint64_t end = SMALLER(to, extent->fe_logical + extent->fe_length);
            if (extent->fe_logical > from || end <= from)
                return -EIO;
            int r = action(context, (struct range){ extent->fe_physical + from - extent->fe_logical,
                                                    end - from });
            if (r < 0)
                return r;
            from = end;
        }
    }
    return 0;
}

uint64_t ballast_host_room(int image)
{
    struct statfs host;
    if (fstatfs(image, &host) < 0)
        return 0;
    if (host.f_blocks == 0) /* a tmpfs with no limit */
        return UINT64_MAX / 4;
    uint64_t available = host.f_bavail * (uint64_t)host.f_frsize;
    return available - SMALLER(available, HOST_MARGIN);
}

static void unlock(const int *file)
{
    if (*file >= 0)
        flock(*file, LOCK_UN);
}

/* The reserve's thread and a pod's members take turns. */
static int lock(const struct ballast *ballast)
{
    return flock(ballast->file, LOCK_EX) < 0 ? negative_errno() : ballast->file;
}

static int read_set_aside(int file, uint64_t *ret)
{
    *ret = 0;
    return fgetxattr(file, SET_ASIDE, ret, sizeof(*ret)) < 0 && errno != ENODATA ? negative_errno()
                                                                                 : 0;
}

static int measure(const struct ballast *ballast, struct ballast_levels *ret)
{
    struct stat file;
    struct statfs inside;
    if (fstat(ballast->file, &file) < 0 || fstatfs(ballast->file, &inside) < 0)
        return negative_errno();
    uint64_t size = (uint64_t)file.st_size, aside;
    int r = read_set_aside(ballast->file, &aside);
    if (r < 0)
        return r;
    *ret = (struct ballast_levels){ inside.f_bavail * BALLAST_BLOCK, size - SMALLER(size, aside),
                                    ballast_host_room(ballast->image) };
    return 0;
}

int ballast_measure(const struct ballast *ballast, struct ballast_levels *ret)
{
    CLEANUP(unlock) int locked = lock(ballast);
    return locked < 0 ? locked : measure(ballast, ret);
}

/* Returns what it gained in `ret`, as offsets in the ballast. */
static int lengthen(const struct ballast *ballast, uint64_t bytes, struct range *ret)
{
    struct stat before, after;
    if (fstat(ballast->file, &before) < 0)
        return negative_errno();
    /* When space runs out, ext4 keeps the part that it got, and the size says how much. */
    if ((fallocate(ballast->file, 0, before.st_size, (off_t)whole_blocks(bytes)) < 0 &&
         errno != ENOSPC) ||
        fstat(ballast->file, &after) < 0)
        return negative_errno();
    *ret = (struct range){ (uint64_t)before.st_size, (uint64_t)(after.st_size - before.st_size) };
    return 0;
}

static int compare_ranges(const void *a, const void *b)
{
    const struct range *first = a, *second = b;
    return (first->start > second->start) - (first->start < second->start);
}

int ballast_fill(const struct ballast *ballast, uint64_t image_size)
{
    BUFFER(list);
    struct ballast_levels levels;
    struct range held;
    int r = ballast_measure(ballast, &levels);
    if (r >= 0)
        r = lengthen(ballast, levels.free, &held);
    if (r >= 0)
        r = for_each_range(ballast->file, 0, held.size, append, &list);
    if (r < 0)
        return r;
    append(&list, (struct range){ image_size, 0 });
    struct range *ranges = (struct range *)(void *)list.data;
    size_t count = list.size / sizeof(*ranges);
    qsort(ranges, count, sizeof(*ranges), compare_ranges);

    int image = ballast->image;
    uint64_t next = 0;
    for (size_t i = 0; r >= 0 && i < count; i++) {
        if (ranges[i].start > next)
            r = allocate(&image, (struct range){ next, ranges[i].start - next });
        next = ranges[i].start + ranges[i].size;
    }
    return r;
}

int ballast_set_aside(const struct ballast *ballast, uint64_t bytes)
{
    struct ballast_levels levels;
    struct range gained = { 0 };
    uint64_t aside;
    CLEANUP(unlock) int locked = lock(ballast);
    int r = locked < 0 ? locked : measure(ballast, &levels);
    if (r >= 0)
        r = read_set_aside(ballast->file, &aside);
    if (r >= 0 && levels.held < bytes)
        r = lengthen(ballast, bytes - levels.held, &gained);
    if (r < 0)
        return r;
    if (levels.held + gained.size < bytes)
        return -ENOSPC;
    aside += bytes;
    return fsetxattr(ballast->file, SET_ASIDE, &aside, sizeof(aside), 0) < 0 ? negative_errno() : 0;
}

void ballast_release(const struct ballast *ballast, uint64_t bytes)
{
    struct stat file;
    struct ballast_levels levels;
    CLEANUP(unlock) int locked = lock(ballast);
    if (locked < 0 || fstat(ballast->file, &file) < 0 || measure(ballast, &levels) < 0)
        return;
    int image = ballast->image;
    uint64_t size = (uint64_t)file.st_size, goal = size - SMALLER(levels.held, whole_blocks(bytes));
    for (uint64_t step = FIRST_STEP; size > goal; step *= 4) {
        uint64_t cut = size - SMALLER(step, size - goal);
        if (for_each_range(ballast->file, cut, size, allocate, &image) < 0) {
            /* Someone else was quicker. What the host did give is of no use. */
            for_each_range(ballast->file, cut, size, punch, &image);
            return;
        }
        if (ftruncate(ballast->file, (off_t)cut) < 0)
            return;
        size = cut;
    }
}

void ballast_reclaim(const struct ballast *ballast, uint64_t bytes)
{
    struct range gained;
    int image = ballast->image;
    CLEANUP(unlock) int locked = lock(ballast);
    if (locked >= 0 && lengthen(ballast, bytes, &gained) == 0)
        for_each_range(ballast->file, gained.start, gained.start + gained.size, punch, &image);
}
