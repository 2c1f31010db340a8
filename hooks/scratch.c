#include "hooks/scratch.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/loop.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "base/units.h"
#include "hooks/reserve.h"

#define ROOM_MIN (4 * MIB)
/* From linux/fs.h, which cannot be included beside sys/mount.h. */
#define SET_FILE_FLAGS _IOW('f', 2, long)
#define NO_COPY_ON_WRITE 0x00800000

enum {
    LOOP_ATTEMPTS = 256,
    FORMAT_TIMEOUT_MS = 60000
};

static int format_disk(int disk, uint64_t files, struct error *err)
{
    ARENA(arena);
    const char *mkfs = program_find(&arena, "mkfs.ext4");
    if (!mkfs)
        return fail(err, -ENOENT, "it needs mkfs.ext4 (install e2fsprogs)");
    /* No journal, since nothing here survives a crash. Each file costs a 256-byte inode. */
    const char *inodes = arena_printf(&arena, "%" PRIu64, files);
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
        return fail_errno(err, "it needs /dev/loop-control");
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
            return fail_errno(err, "cannot set up a loop device");
    }
}

/* Opens the mounted image's directory in /sys/fs/ext4. */
static int open_settings(int loop)
{
    ARENA(arena);
    struct loop_info64 info;
    if (ioctl(loop, LOOP_GET_STATUS64, &info) < 0)
        return negative_errno();
    return file_open(AT_FDCWD, arena_printf(&arena, "/sys/fs/ext4/loop%u", info.lo_number),
                     O_PATH | O_DIRECTORY, 0, 0);
}

static int add_ballast(const char *path, int *disk, int loop, uint64_t bytes, struct error *err)
{
    ARENA(arena);
    /* When ext4 zeroes blocks, the loop device makes holes of them. */
    CLOSED int settings = open_settings(loop);
    int r = settings < 0 ? settings : file_set(settings, "extent_max_zeroout_kb", "0");
    if (r < 0)
        return fail_code(err, r, "cannot tune it in /sys/fs/ext4");
    /* It has a name, to outlast this process: results are read, and written back, after that. */
    CLOSED int file = file_open(AT_FDCWD, arena_printf(&arena, "%s/" BALLAST_NAME, path),
                                O_RDWR | O_CREAT | O_EXCL, 0600, 0);
    const struct ballast ballast = { *disk, file };
    r = file < 0 ? file : ballast_fill(&ballast, bytes);
    if (r < 0)
        return fail_code(err, r, "cannot reserve space for it");
    r = reserve_start(&ballast, path, settings, err);
    if (r >= 0)
        *disk = file = settings = -1;
    return r;
}

static int mount_disk(const char *path, uint64_t bytes, uint64_t files, struct error *err)
{
    int r = file_make_directories(SCRATCH_DISK_DIRECTORY, 0700);
    if (r < 0)
        return fail_code(err, r, "cannot make the directory");
    CLOSED int disk = open(SCRATCH_DISK_DIRECTORY, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    struct statfs host;
    if (disk < 0 || fstatfs(disk, &host) < 0)
        return fail_errno(err, "cannot make a file");
    /* Or btrfs would need new space to write a block again. */
    if (host.f_type == BTRFS_SUPER_MAGIC)
        ioctl(disk, SET_FILE_FLAGS, &(int){ NO_COPY_ON_WRITE });

    /* Metadata is allocated from the start, so it is sized for what this host can hold. */
    uint64_t room = ballast_host_room(disk), host_size = host.f_blocks * (uint64_t)host.f_frsize;
    if (room < ROOM_MIN)
        return fail_code(err, -ENOSPC, "it needs %s", format_size(ROOM_MIN).text);
    bytes = SMALLER(bytes, host_size ?: bytes) / BALLAST_BLOCK * BALLAST_BLOCK;
    files = SMALLER(files, SMALLER(bytes, room) / BALLAST_BLOCK);
    if (ftruncate(disk, (off_t)bytes) < 0)
        return fail_errno(err, "cannot make a file");
    r = format_disk(disk, files, err);
    if (r < 0)
        return r;

    CLOSED int loop = attach_loop(disk, err);
    if (loop < 0)
        return loop;
    if (mount(fd_path(loop).text, path, "ext4", MS_NOSUID | MS_NODEV | MS_NOATIME,
              "nobarrier,noinit_itable") < 0)
        return fail_errno(err, "cannot mount it");
    return add_ballast(path, &disk, loop, bytes, err);
}

int scratch_mount(const char *path, uint64_t bytes, uint64_t files, bool on_disk, struct error *err)
{
    if (bytes == 0 || files == 0) /* to tmpfs, 0 means no limit */
        return fail(err, -EINVAL, "scratch needs a size and a number of files");
    if (on_disk) {
        int r = mount_disk(path, bytes, files, err);
        return r < 0 ? fail_within(err, r, "scratch on disk in " SCRATCH_DISK_DIRECTORY) : 0;
    }

    ARENA(arena);
    const char *options =
        arena_printf(&arena, "mode=0700,size=%" PRIu64 ",nr_inodes=%" PRIu64, bytes, files);
    if (mount("runmoat", path, "tmpfs", MS_NOSUID | MS_NODEV, options) < 0)
        return fail_errno(err, "cannot mount scratch");
    return 0;
}
