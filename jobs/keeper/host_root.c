#include "jobs/keeper/host_root.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/bundle.h"

/* The monitor takes its copy of this before it mounts the stage in the same place. */
#define ROOT STAGE_DIRECTORY

/* Where one is a link, as /bin is on most hosts, the root gets the same link. */
static const char *const directories[] = {
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/fonts",
};

/* Programs need these, and they say nothing of the host but which packages it has. */
static const char *const copies[] = {
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/mime.types",
    "/etc/matplotlibrc",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
};

static int put(const char *path, struct span content)
{
    ARENA(arena);
    const char *target = arena_printf(&arena, ROOT "%s", path);
    int r = file_make_directories(path_parent(&arena, target), 0755);
    return r < 0 ? r : file_replace(AT_FDCWD, target, 0644, content.data, content.size);
}

static int copy(const char *path)
{
    BUFFER(content);
    struct stat status;
    if (stat(path, &status) < 0 || !(status.st_mode & S_IROTH) ||
        file_read(AT_FDCWD, path, 2 * MIB, &content) < 0)
        return 0;
    return put(path, span_of(content.data, content.size));
}

static int write_accounts(uid_t uid, gid_t gid)
{
    BUFFER(users);
    BUFFER(groups);
    buffer_append_text(&users, "root:x:0:0::/root:/bin/sh\n"
                               "nobody:x:65534:65534::/home/sandbox:/bin/sh\n");
    buffer_append_text(&groups, "root:x:0:\nnogroup:x:65534:\n");
    if (uid != 0)
        buffer_printf(&users, "sandbox:x:%u:%u::/home/sandbox:/bin/sh\n", uid, gid);
    if (gid != 0)
        buffer_printf(&groups, "sandbox:x:%u:\n", gid);
    int r = put("/etc/passwd", span_of_text(users.data));
    if (r >= 0)
        r = put("/etc/group", span_of_text(groups.data));
    return r < 0 ? r : put("/etc/nsswitch.conf", span_of_text("hosts: files dns\n"));
}

static int mirror(struct arena *arena, const char *path, struct json *shared)
{
    const char *target = arena_printf(arena, ROOT "%s", path);
    char link[PATH_MAX] = "";
    if (readlink(path, link, sizeof(link) - 1) > 0)
        return symlink(link, target) < 0 ? negative_errno() : 0;
    if (access(path, F_OK) < 0)
        return 0;
    json_add_string(shared, NULL, path);
    return file_make_directories(target, 0755);
}

int host_root_make(struct arena *arena, uid_t uid, gid_t gid, const char **ret_path,
                   const char *const **ret_shared, struct error *err)
{
    if (file_make_directories(ROOT, 0755) < 0 || unshare(CLONE_NEWNS) < 0 ||
        mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("runmoat", ROOT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755,size=32m") < 0)
        return fail_errno(err, "cannot make a root at " ROOT);
    struct json *shared = json_new(arena, JSON_ARRAY);
    int r = write_accounts(uid, gid);
    for (size_t i = 0; r >= 0 && i < LENGTH(directories); i++)
        r = mirror(arena, directories[i], shared);
    for (size_t i = 0; r >= 0 && i < LENGTH(copies); i++)
        r = copy(copies[i]);
    if (r < 0)
        return fail_code(err, r, "cannot make a root from the host's /usr");
    *ret_path = ROOT;
    *ret_shared = json_as_strings(arena, shared);
    return 0;
}
