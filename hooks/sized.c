#include "hooks/sized.h"

#include <inttypes.h>
#include <linux/magic.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/units.h"
#include "hooks/ballast.h"

#define FLAGS (MS_NOSUID | MS_NODEV)

enum {
    FILES_MIN = 16 /* an overlay takes several for itself */
};

struct share {
    uint64_t bytes, files;
};

static const char *describe(struct arena *arena, struct share share)
{
    return arena_printf(arena, "size=%" PRIu64 ",nr_inodes=%" PRIu64, share.bytes, share.files);
}

static struct share choose_share(const struct statfs *scratch, uint64_t bytes)
{
    uint64_t block = (uint64_t)scratch->f_bsize;
    uint64_t blocks = SMALLER((bytes - 1) / block + 1, scratch->f_bavail / 4 * 3);
    if (blocks == 0)
        return (struct share){ 0 };
    /* In proportion to its size, but a small one can have a file for each block. */
    uint64_t fair =
        (uint64_t)((double)scratch->f_ffree * (double)blocks / (double)scratch->f_bavail);
    uint64_t files = LARGER(fair, SMALLER(blocks, scratch->f_ffree / 8)) + FILES_MIN;
    return (struct share){ blocks * block, files < scratch->f_ffree ? files : 0 };
}

static int shrink_tmpfs(const char *scratch, const struct statfs *had, struct share share)
{
    ARENA(arena);
    const struct share left = { had->f_blocks * (uint64_t)had->f_bsize - share.bytes,
                                had->f_files - share.files };
    return mount(NULL, scratch, NULL, MS_REMOUNT | FLAGS, describe(&arena, left)) < 0
               ? negative_errno()
               : 0;
}

/* A mounted disk cannot shrink, so the ballast keeps the bytes, and placeholders take the files. */
static int fill_disk(const char *scratch, const struct ballast *ballast, struct share share)
{
    ARENA(arena);
    char *path = arena_printf(&arena, "%s/taken-XXXXXX", scratch);
    CLOSED int directory =
        mkdtemp(path) ? file_open(AT_FDCWD, path, O_PATH, 0, 0) : negative_errno();
    int r = directory < 0 ? directory : ballast_set_aside(ballast, share.bytes);
    if (r < 0)
        return r;
    for (uint64_t i = 1; i < share.files; i++)
        if (mknodat(directory, format_count(i).text, S_IFREG | 0600, 0) < 0)
            return negative_errno();
    return 0;
}

int sized_mount(const char *scratch, const char *path, uint64_t bytes, struct error *err)
{
    ARENA(arena);
    struct statfs had;
    if (statfs(scratch, &had) < 0)
        return fail_errno(err, "cannot measure scratch");
    bool on_disk = had.f_type != TMPFS_MAGIC;
    CLOSED int file =
        on_disk ? file_open(AT_FDCWD, path_from(&arena, scratch, BALLAST_NAME), O_RDWR, 0, 0) : -1;
    const struct ballast ballast = { -1, file };
    if (on_disk) {
        /* To statfs only the reserve is available. */
        struct ballast_levels levels;
        int r = file < 0 ? file : ballast_measure(&ballast, &levels);
        if (r < 0)
            return fail_code(err, r, "cannot measure scratch");
        had.f_bavail = (levels.free + levels.held) / BALLAST_BLOCK;
    }
    struct share share = choose_share(&had, bytes);
    if (share.bytes == 0 || share.files == 0) /* to tmpfs, 0 means no limit */
        return fail(err, -ENOSPC,
                    "scratch has no room left (an operator can raise limits.scratch and "
                    "limits.scratch_files)");
    int r = on_disk ? fill_disk(scratch, &ballast, share) : shrink_tmpfs(scratch, &had, share);
    if (r < 0)
        return fail_code(err, r, "cannot take its size out of scratch");
    if (mount("runmoat", path, "tmpfs", FLAGS,
              arena_printf(&arena, "mode=0700,%s", describe(&arena, share))) < 0)
        return fail_errno(err, "cannot mount a tmpfs");
    return 0;
}
