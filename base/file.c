#include "base/file.h"

#include <dirent.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

enum {
    OPEN_ATTEMPTS = 128,
    REMOVE_DEPTH_MAX = 512
};

int file_open(int directory, const char *path, int flags, mode_t mode, uint64_t resolve)
{
    struct open_how how = { .flags = (unsigned)(flags | O_CLOEXEC),
                            .mode = mode,
                            .resolve = resolve };
    /* A rename or mount anywhere on the host makes a confined lookup of ".." ask for a retry. */
    for (int attempt = 1;; attempt++) {
        int fd = (int)syscall(SYS_openat2, directory, path, &how, sizeof(how));
        if (fd >= 0)
            return fd;
        if (errno != EAGAIN || attempt == OPEN_ATTEMPTS)
            return negative_errno();
    }
}

int file_open_in_root(int root, const char *path, int flags)
{
    return file_open(root, path, flags, 0, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
}

int file_reopen_regular(int path_fd)
{
    struct stat status;
    if (fstat(path_fd, &status) < 0)
        return negative_errno();
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EBADFD;
    return file_open(AT_FDCWD, fd_path(path_fd).text, O_RDONLY, 0, 0);
}

char *file_absolute_path(struct arena *arena, const char *path)
{
    FREED char *directory = getcwd(NULL, 0);
    return path_from(arena, directory ?: "/", path);
}

char *file_real_path(struct arena *arena, int fd)
{
    char path[PATH_MAX];
    ssize_t size = readlink(fd_path(fd).text, path, sizeof(path));
    if (size <= 0 || (size_t)size == sizeof(path) || path[0] != '/')
        return NULL;
    return arena_copy(arena, path, (size_t)size);
}

int file_read(int directory, const char *path, size_t limit, struct buffer *out)
{
    CLOSED int located = file_open(directory, path, O_PATH, 0, 0);
    if (located < 0)
        return located;
    CLOSED int fd = file_reopen_regular(located);
    return fd < 0 ? fd : fd_read_all(fd, limit, out);
}

int file_set(int directory, const char *path, const char *format, ...)
{
    ARENA(arena);
    va_list args;
    va_start(args, format);
    const char *text = arena_vprintf(&arena, format, args);
    va_end(args);

    CLOSED int fd = file_open(directory, path, O_WRONLY, 0, 0);
    return fd < 0 ? fd : fd_write_all(fd, text, strlen(text));
}

int file_replace(int directory, const char *path, mode_t mode, const void *data, size_t size)
{
    ARENA(arena);
    const char *temporary =
        arena_printf(&arena, "%s/.runmoat-%08x", path_parent(&arena, path), arc4random());
    CLOSED int fd = file_open(directory, temporary, O_WRONLY | O_CREAT | O_EXCL, 0600, 0);
    if (fd < 0)
        return fd;

    int r = fd_write_all(fd, data, size);
    if (r == 0 && (fchmod(fd, mode) < 0 || renameat(directory, temporary, directory, path) < 0))
        r = negative_errno();
    if (r < 0)
        unlinkat(directory, temporary, 0);
    return r;
}

int file_make_directories(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    ARENA(arena);
    const char *parent = path_parent(&arena, path);
    if (errno != ENOENT || text_is(parent, path))
        return negative_errno();
    int r = file_make_directories(parent, mode);
    if (r < 0)
        return r;
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : negative_errno();
}

int file_for_each_entry(int directory,
                        int (*action)(void *context, int directory, const char *name),
                        void *context)
{
    CLOSED int fd = directory;
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    if (!entries)
        return fd < 0 ? fd : negative_errno();
    fd = -1;
    int r = 0;
    while (r >= 0) {
        errno = 0;
        const struct dirent *entry = readdir(entries);
        if (!entry) {
            r = -errno;
            break;
        }
        if (!text_is(entry->d_name, ".") && !text_is(entry->d_name, ".."))
            r = action(context, directory, entry->d_name);
    }
    closedir(entries);
    return r;
}

static int remove_tree(int directory, const char *path, unsigned depth)
{
    if (unlinkat(directory, path, 0) == 0 || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return negative_errno();
    if (depth > REMOVE_DEPTH_MAX)
        return -ELOOP;

    int fd = file_open(directory, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0,
                       depth > 0 ? RESOLVE_NO_XDEV : 0);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    DIR *entries = fdopendir(fd);
    if (!entries) {
        fd_close(&fd);
        return negative_errno();
    }
    int r = 0;
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (text_is(entry->d_name, ".") || text_is(entry->d_name, ".."))
            continue;
        int result = remove_tree(fd, entry->d_name, depth + 1);
        r = r < 0 ? r : result;
    }
    closedir(entries);
    if (r == 0 && unlinkat(directory, path, AT_REMOVEDIR) < 0 && errno != ENOENT)
        r = negative_errno();
    return r;
}

int file_remove_tree(int directory, const char *path)
{
    return remove_tree(directory, path, 0);
}

bool file_xattr_is_plain(const char *name)
{
    return text_after(name, "user.") && !text_after(name, "user.overlay.") &&
           !text_after(name, "user.fuseoverlayfs.") && !text_after(name, "user.containers.");
}
