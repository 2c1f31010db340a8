#include "hooks/rootfs.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"

int rootfs_mount(const char *image, const char *changes, const char *path, bool as_layer,
                 struct error *err)
{
    ARENA(arena);
    const char *upper = arena_printf(&arena, "%s/upper", changes);
    const char *work = arena_printf(&arena, "%s/work", changes);
    bool filled = access(upper, F_OK) == 0;
    if ((!filled && (mkdir(changes, 0700) < 0 || mkdir(upper, 0755) < 0)) ||
        mkdir(work, 0700) < 0 || mkdir(path, 0700) < 0)
        return fail_errno(err, "cannot make the root's directories on scratch");

    /* Without redirect_dir, renaming one of the image's directories fails, as under Docker. */
    const char *options =
        arena_printf(&arena, "lowerdir=%s,upperdir=%s,workdir=%s,index=off,%s", image, upper, work,
                     as_layer ? "redirect_dir=off,metacopy=off" : "redirect_dir=on");
    if (mount("runmoat", path, "overlay", MS_NOSUID | MS_NODEV, options) < 0)
        return fail_errno(err, "cannot mount an overlay on the image (it may be at most one "
                               "overlay deep itself)");
    int root = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, 0);
    return root < 0 ? fail_code(err, root, "cannot open the container's root") : root;
}

int rootfs_reserve(int root, const char *name, struct error *err)
{
    struct stat status;
    bool present = fstatat(root, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (present && S_ISDIR(status.st_mode))
        return 0;
    if ((present && unlinkat(root, name, 0) < 0) || mkdirat(root, name, 0755) < 0)
        return fail_errno(err, "cannot make /%s in the container", name);
    return 0;
}

static int add_mode(int fd, mode_t bits)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return negative_errno();
    if ((status.st_mode & bits) == bits)
        return 0;
    return fchmod(fd, (status.st_mode & ALLPERMS) | bits) < 0 ? negative_errno() : 0;
}

static int open_child(int parent, const char *name, mode_t parent_bits)
{
    int r = add_mode(parent, parent_bits);
    if (r < 0)
        return r;
    if (mkdirat(parent, name, 0755) < 0 && errno != EEXIST)
        return negative_errno();
    return file_open(parent, name, O_RDONLY | O_DIRECTORY, 0, NO_ESCAPE);
}

static int open_directory(int root, const char *path, mode_t parent_bits, struct error *err)
{
    ARENA(arena);
    struct span rest = span_of_text(path), name;
    int current = file_open(root, ".", O_RDONLY | O_DIRECTORY, 0, 0);
    while (current >= 0 && span_take_field(&rest, '/', &name)) {
        if (name.size == 0)
            continue;
        CLOSED int parent = current;
        current = open_child(parent, arena_copy(&arena, name.data, name.size), parent_bits);
    }
    if (current < 0)
        return fail_code(err, current, "cannot make %s a writable directory", path);
    return current;
}

int rootfs_open_directory(int root, const char *path, struct error *err)
{
    return open_directory(root, path, S_IXUSR | S_IXGRP | S_IXOTH, err);
}

int rootfs_make_directory(int root, const char *path, struct error *err)
{
    return open_directory(root, path, 0, err);
}

int rootfs_grant(int directory, bool sticky, uid_t uid, gid_t gid)
{
    if (sticky)
        return add_mode(directory, S_ISVTX | ACCESSPERMS);
    return fchown(directory, uid, gid) < 0 ? negative_errno() : add_mode(directory, S_IRWXU);
}

int rootfs_write_etc(int root, const char *name, struct span content, struct error *err)
{
    if (mkdirat(root, "etc", 0755) < 0 && errno != EEXIST)
        return fail_errno(err, "cannot make /etc in the container");
    CLOSED int etc = file_open_in_root(root, "/etc", O_PATH | O_DIRECTORY);
    int r = etc < 0 ? etc : file_replace(etc, name, 0644, content.data, content.size);
    return r < 0 ? fail_code(err, r, "cannot write /etc/%s in the container", name) : 0;
}
