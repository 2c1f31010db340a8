#include "hooks/mount.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/process.h"

static int clone_mount(int fd, unsigned flags)
{
    int copy = open_tree(fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | flags);
    return copy < 0 ? negative_errno() : copy;
}

int mount_copy(int fd)
{
    return clone_mount(fd, 0);
}

int mount_copy_tree(int fd)
{
    return clone_mount(fd, AT_RECURSIVE);
}

/* Linux 5.11 has no mount_setattr, and remounts only what is attached. So a child attaches the copy
 * for a moment, in a namespace of its own. Returns the child's status: 0 or an errno. */
static int make_inert(int copy)
{
    struct statvfs had;
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | MS_NOEXEC;
    if (fstatvfs(copy, &had) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        move_mount(copy, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0 || fchdir(copy) < 0 ||
        mount(NULL, ".", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount(NULL, ".", NULL, flags | (had.f_flag & ST_RDONLY ? MS_RDONLY : 0), NULL) < 0 ||
        umount2(".", MNT_DETACH) < 0)
        return errno;
    return 0;
}

int mount_copy_inert(int fd)
{
    CLOSED int copy = mount_copy(fd);
    if (copy < 0)
        return copy;
    pid_t pid = fork();
    if (pid == 0)
        _exit(make_inert(copy));
    int status = pid < 0 ? negative_errno() : process_wait(pid, -1);
    return status == 0 ? fd_take(&copy) : -abs(status);
}

int mount_attach(int copy, const char *path, bool write, struct error *err)
{
    struct stat status;
    struct statvfs had;
    if (fstat(copy, &status) < 0 || fstatvfs(copy, &had) < 0 ||
        (S_ISDIR(status.st_mode) ? mkdir(path, 0700) : mknod(path, S_IFREG | 0600, 0)) < 0)
        return fail_errno(err, "cannot make the mount point %s", path);

    /* A remount sets every flag, so those that the host had chosen are repeated. */
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV;
    if (!write || (had.f_flag & ST_RDONLY))
        flags |= MS_RDONLY;
    if (had.f_flag & ST_NOEXEC)
        flags |= MS_NOEXEC;
    if (move_mount(copy, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0 ||
        mount(NULL, path, NULL, MS_PRIVATE, NULL) < 0 || mount(NULL, path, NULL, flags, NULL) < 0)
        return fail_errno(err, "cannot mount %s", path);
    return 0;
}

int mount_bind(int fd, const char *path, bool write, struct error *err)
{
    CLOSED int copy = mount_copy(fd);
    if (copy < 0)
        return fail_code(err, copy, "cannot mount %s", path);
    return mount_attach(copy, path, write, err);
}

uint64_t mount_identity(int directory, const char *path)
{
    struct statx status;
    if (statx(directory, path, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_MNT_ID, &status) < 0 ||
        !(status.stx_mask & STATX_MNT_ID))
        return 0;
    /* The kernel reuses each of these numbers, but hardly the pair at the same path. */
    return status.stx_mnt_id << 32 | status.stx_dev_minor;
}

int mount_cover(int copy, int target)
{
    if (move_mount(copy, "", target, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
        return negative_errno();
    return 0;
}

int mount_uncover(const char *path, uint64_t identity)
{
    if (identity == 0 || mount_identity(AT_FDCWD, path) != identity)
        return 0;
    return umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0 ? negative_errno() : 0;
}
