#include "hooks/scratch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/units.h"

enum {
    LOOP_ATTEMPTS = 256,
    FORMAT_TIMEOUT_MS = 60000
};

static int format_disk(int disk, uint64_t bytes, uint64_t files, struct error *err)
{
    ARENA(arena);
    const char *mkfs = program_find(&arena, "mkfs.ext4");
    if (!mkfs)
        return fail(err, -ENOENT, "scratch on disk needs mkfs.ext4 (install e2fsprogs)");
    /* No journal, since nothing here survives a crash. Each file costs a 256-byte inode. */
    const char *inodes = arena_printf(&arena, "%" PRIu64, SMALLER(files, bytes / (4 * KIB)));
    const struct spawn spawn = {
        .argv = (const char *[]){ mkfs, "-q", "-F", "-b4096", "-m0", "-N", inodes, "-O",
                                  "^has_journal,^resize_inode,sparse_super2", "-E",
                                  "lazy_itable_init=1,nodiscard,num_backup_sb=0", "/proc/self/fd/0",
                                  NULL },
        .fds = &disk,
        .fd_count = 1,
    };
    return process_run(&spawn, FORMAT_TIMEOUT_MS, NULL, err);
}

static int attach_loop(int disk, struct error *err)
{
    ARENA(arena);
    CLOSED int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (control < 0)
        return fail_errno(err, "scratch on disk needs /dev/loop-control");
    /* Direct I/O, or every page would be cached twice and charged twice. */
    const struct loop_config config = {
        .fd = (unsigned)disk,
        .block_size = 4096,
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO,
    };
    for (int attempt = 1;; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        CLOSED int loop =
            number < 0 ? -1 : open(arena_printf(&arena, "/dev/loop%d", number), O_RDWR | O_CLOEXEC);
        if (loop >= 0 && ioctl(loop, LOOP_CONFIGURE, &config) == 0)
            return fd_take(&loop);
        /* Another sandbox may have taken the same free device. */
        if ((errno != EBUSY && errno != ENXIO) || attempt == LOOP_ATTEMPTS)
            return fail_errno(err, "cannot set up a loop device for scratch");
    }
}

static int mount_disk(const char *path, uint64_t bytes, uint64_t files, struct error *err)
{
    int r = file_make_directories(SCRATCH_DISK_DIRECTORY, 0700);
    if (r < 0)
        return fail_code(err, r, "cannot make " SCRATCH_DISK_DIRECTORY);
    CLOSED int disk = open(SCRATCH_DISK_DIRECTORY, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (disk < 0 || ftruncate(disk, (off_t)bytes) < 0)
        return fail_errno(err, "cannot make a scratch disk in " SCRATCH_DISK_DIRECTORY);
    r = format_disk(disk, bytes, files, err);
    if (r < 0)
        return r;

    CLOSED int loop = attach_loop(disk, err);
    if (loop < 0)
        return loop;
    if (mount(fd_path(loop).text, path, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
              "nobarrier,noinit_itable") < 0)
        return fail_errno(err, "cannot mount the scratch disk");
    return 0;
}

int scratch_mount(const char *path, uint64_t bytes, uint64_t files, bool on_disk, struct error *err)
{
    if (bytes == 0 || files == 0) /* to tmpfs, 0 means no limit */
        return fail(err, -EINVAL, "scratch needs a size and a number of files");
    if (on_disk)
        return mount_disk(path, bytes, files, err);

    ARENA(arena);
    const char *options =
        arena_printf(&arena, "mode=0700,size=%" PRIu64 ",nr_inodes=%" PRIu64, bytes, files);
    if (mount("runmoat", path, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0)
        return fail_errno(err, "cannot mount scratch");
    return 0;
}
