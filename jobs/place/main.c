/* runmoat-place: writes the files of `session put --to`. Its root is the sandbox's, and it has the
 * workload's user and no capability, so a link of the workload's leads it only where the workload
 * can write anyway.
 *
 * Its stdin is a connection to the keeper, which passes the client's inputs on (see
 * jobs/protocol/wire.h) once it has checked them. It answers each, and ends at the first failure.
 */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/confine.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "jobs/protocol/wire.h"

struct tree {
    int root;
    bool writable_root;
};

/* gVisor makes the root read-only, and the mount that we have is not. */
static int check_writable(const struct tree *tree, int directory)
{
    struct statx root, own;
    if (statx(tree->root, "", AT_EMPTY_PATH, STATX_MNT_ID, &root) < 0 ||
        statx(directory, "", AT_EMPTY_PATH, STATX_MNT_ID, &own) < 0)
        return negative_errno();
    return tree->writable_root || own.stx_mnt_id != root.stx_mnt_id ? 0 : -EROFS;
}

/* Makes what is missing of it. */
static int open_directory(const struct tree *tree, const char *path)
{
    ARENA(arena);
    int found = file_open_in_root(tree->root, path, O_PATH | O_DIRECTORY);
    if (found != -ENOENT || !path[1])
        return found;
    CLOSED int parent = open_directory(tree, path_parent(&arena, path));
    int r = parent < 0 ? parent : check_writable(tree, parent);
    if (r >= 0 && mkdirat(parent, path_name(path), 0755) < 0 && errno != EEXIST)
        r = negative_errno();
    return r < 0 ? r : file_open_in_root(tree->root, path, O_PATH | O_DIRECTORY);
}

static int set_xattrs(int file, const struct json *xattrs, struct error *err)
{
    JSON_FOREACH(item, xattrs) {
        const char *equals = item->type == JSON_STRING ? strchr(item->text, '=') : NULL;
        if (!equals || !file_xattr_is_plain(item->text))
            return fail(err, -EINVAL, "an extended attribute is not user.NAME=VALUE");
        const char *name =
            arena_printf(item->arena, "%.*s", (int)(equals - item->text), item->text);
        if (fsetxattr(file, name, equals + 1, strlen(equals + 1), 0) < 0)
            return fail_errno(err, "cannot give it the attribute %.80s", name);
    }
    return 0;
}

static int write_draft(int parent, const char *draft, const char *name, const struct json *entry,
                       struct error *err)
{
    const char *target = wire_get_name(entry, "link");
    if (target)
        return symlinkat(target, parent, draft) < 0 ? fail_errno(err, "cannot make the link") : 0;

    struct stat old;
    bool replaces = fstatat(parent, name, &old, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(old.st_mode);
    mode_t mode = (replaces ? old.st_mode & ACCESSPERMS : 0644) |
                  (json_get_bool(entry, "executable") ? 0111 : 0);
    CLOSED int file = file_open(parent, draft, O_WRONLY | O_CREAT | O_EXCL, mode, NO_ESCAPE);
    if (file < 0)
        return fail_code(err, file, "cannot write it");
    ARENA(arena);
    struct digest unused;
    struct json *next;
    int r = set_xattrs(file, json_get(entry, "xattrs"), err);
    if (r >= 0)
        r = wire_receive_bytes(STDIN_FILENO, json_get_uint(entry, "size", 0), file, &unused, err);
    for (; r >= 0 && json_get_bool(entry, "more"); entry = next) {
        arena_free(&arena);
        r = wire_receive(&arena, STDIN_FILENO, &next, NULL, err);
        if (r < 0)
            return r;
        r = wire_receive_bytes(STDIN_FILENO, json_get_uint(next, "size", 0), file, &unused, err);
    }
    return r;
}

/* Under another name until it is whole, so that a failure leaves the file that was there. */
static int place(const struct tree *tree, const struct json *entry, struct error *err)
{
    const char *path = path_clean(entry->arena, wire_get_name(entry, "path") ?: "");
    bool directory = json_get_bool(entry, "directory");
    CLOSED int parent = open_directory(tree, directory ? path : path_parent(entry->arena, path));
    int r = parent < 0 || directory ? parent : check_writable(tree, parent);
    if (r < 0 || directory)
        return r < 0 ? fail_code(err, r, "cannot write it") : 0;

    const char *draft = arena_printf(entry->arena, ".runmoat-put-%08x", arc4random());
    r = write_draft(parent, draft, path_name(path), entry, err);
    if (r >= 0 && renameat(parent, draft, parent, path_name(path)) < 0)
        r = fail_errno(err, "cannot write it");
    if (r < 0)
        unlinkat(parent, draft, 0);
    return r;
}

static int work(const struct json *arguments, UNUSED struct json *answer, struct error *err)
{
    CLOSED int root = file_open(AT_FDCWD, "/", O_PATH, 0, 0);
    const struct tree tree = { root, json_get_bool(arguments, "writable_root") };
    int r = 0;
    umask(0);
    while (r >= 0) {
        ARENA(arena);
        struct json *entry;
        if (message_receive(&arena, STDIN_FILENO, &entry, NULL) < 0)
            return 0;
        r = place(&tree, entry, err);
        message_answer(STDIN_FILENO, r, err, NULL);
    }
    /* Or what is still unread would reset the connection ahead of the answer. */
    shutdown(STDIN_FILENO, SHUT_RD);
    for (char byte; read(STDIN_FILENO, &byte, 1) > 0;)
        continue;
    return r;
}

int main(int argc, char **argv)
{
    static const char *const syscalls[] = { "fsetxattr", "mkdirat",  "recvmsg",  "renameat",
                                            "renameat2", "sendmsg",  "shutdown", "symlinkat",
                                            "umask",     "unlinkat", NULL };
    return helper_main(&(struct helper){ NULL, 0, syscalls, work }, argc, argv);
}
