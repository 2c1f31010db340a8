#include "shim/facts.h"

#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/idmap.h"
#include "hooks/mount.h"
#include "oci/tables.h"
#include "shim/accounts.h"
#include "shim/state.h"

enum {
    LINKS_MAX = 40
};
#define MOUNTINFO_SIZE_MAX (64 * MIB)

struct handle {
    int fd;
    struct handle *next;
};

struct host {
    struct arena *arena;
    const char *state_root;
    struct handle *handles;
    const char *mountinfo, *passwd, *group; /* each read when it is first needed */
};

static int pin(struct host *host, const char *path, struct source_facts *ret)
{
    CLOSED int fd = file_open(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_MAGICLINKS);
    if (fd < 0)
        return fd;
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status) < 0)
        return negative_errno();
    const char *real = file_real_path(host->arena, fd);
    if (!real)
        return -ENAMETOOLONG;
    struct statfs filesystem;
    bool tmpfs = status.stx_attributes & STATX_ATTR_MOUNT_ROOT && fstatfs(fd, &filesystem) == 0 &&
                 filesystem.f_type == TMPFS_MAGIC;
    /* Linux before 5.8 tells neither, and then nothing that depends on them is allowed. */
    bool known = status.stx_mask & STATX_MNT_ID;
    *ret = (struct source_facts){
        .path = real,
        .type = status.stx_mode & S_IFMT,
        .handle = fd_take(&fd),
        .mount_id = known ? status.stx_mnt_id : UINT64_MAX,
        .mount_root = !known || status.stx_attributes & STATX_ATTR_MOUNT_ROOT,
        .size = tmpfs ? filesystem.f_blocks * (uint64_t)filesystem.f_bsize : 0,
        .uid = status.stx_uid,
        .gid = status.stx_gid,
        .mode = status.stx_mode & ACCESSPERMS,
    };
    return 0;
}

static int resolve_source(void *context, const char *path, struct source_facts *ret)
{
    struct host *host = context;
    int r = pin(host, path, ret);
    if (r < 0)
        return r;
    struct handle *handle = arena_new(host->arena, struct handle);
    *handle = (struct handle){ ret->handle, host->handles };
    host->handles = handle;
    return 0;
}

static int inspect(void *context, const char *path, struct source_facts *ret)
{
    int r = pin(context, path, ret);
    if (r >= 0)
        fd_close(&ret->handle);
    return r;
}

/* Returns 1 and its target if `path`, which has no link before its last component, is a link. */
static int read_link(int root, const struct plan *plan, const char *path, char target[PATH_MAX])
{
    /* The runtime makes these real directories, whatever the image has there. */
    static const char *const replaced[] = { "/dev", "/proc", "/sys", GUEST_DIRECTORY };
    const struct planned_mount *base = plan ? plan_find_base(plan, path) : NULL;
    for (size_t i = 0; i < LENGTH(replaced) && !base; i++)
        if (path_within(path, replaced[i]))
            return 0;
    if (base && base->kind != MOUNT_SCRATCH) {
        path = path_within(path, base->destination);
        if (base->kind != MOUNT_HOST || !path[0])
            return 0;
        root = base->handle;
    }
    CLOSED int fd =
        file_open(root, path, O_PATH | O_NOFOLLOW, 0, RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fd;
    ssize_t size = readlinkat(fd, "", target, PATH_MAX - 1);
    if (size < 0)
        return errno == ENOENT || errno == EINVAL ? 0 : negative_errno();
    target[size] = '\0';
    return 1;
}

/* By hand, since the kernel cannot follow a link to something that does not exist yet. */
static int follow_links(struct arena *arena, int root, const struct plan *plan, const char *path,
                        const char **ret)
{
    const char *done = "/";
    struct span rest = span_of_text(path), component;
    for (int links = 0, steps = 0; span_take_field(&rest, '/', &component);) {
        if (++steps > PATH_MAX / 8)
            return -ENAMETOOLONG;
        const char *next = path_clean(
            arena, arena_printf(arena, "%s/%.*s", done, (int)component.size, component.data));
        char target[PATH_MAX];
        int r = read_link(root, plan, next, target);
        if (r < 0)
            return r;
        if (r == 0) {
            done = next;
            continue;
        }
        if (++links > LINKS_MAX)
            return -ELOOP;
        done = target[0] == '/' ? "/" : done;
        rest = span_of_text(arena_printf(arena, "%s/%.*s", target, (int)rest.size, rest.data));
    }
    *ret = done;
    return 0;
}

static int open_root(const char *rootfs)
{
    return file_open(AT_FDCWD, rootfs, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
}

static int resolve(struct host *host, const char *rootfs, const struct plan *plan, const char *path,
                   const char **ret)
{
    ARENA(steps);
    const char *resolved;
    CLOSED int root = open_root(rootfs);
    int r = root < 0 ? root : follow_links(&steps, root, plan, path, &resolved);
    if (r >= 0)
        *ret = arena_strdup(host->arena, resolved);
    return r;
}

static int resolve_destination(void *context, const char *rootfs, const char *path,
                               const char **ret)
{
    return resolve(context, rootfs, NULL, path, ret);
}

static int resolve_through_mounts(void *context, const struct plan *plan, const char *path,
                                  const char **ret)
{
    return resolve(context, plan->rootfs, plan, path, ret);
}

/* One that is missing, huge or not a regular file counts as empty. */
static struct span read_accounts(struct host *host, const char *rootfs, const char *path,
                                 const char **cache)
{
    if (!*cache) {
        BUFFER(text);
        CLOSED int root = open_root(rootfs);
        bool read = root >= 0 && accounts_read(root, path, &text) >= 0;
        *cache = read ? arena_strdup(host->arena, buffer_text(&text)) : "";
    }
    return span_of_text(*cache);
}

static const char *find_home(void *context, const char *rootfs, uid_t uid)
{
    struct host *host = context;
    struct account account;
    if (!passwd_find(read_accounts(host, rootfs, "/etc/passwd", &host->passwd), uid, &account))
        return NULL;
    return arena_copy(host->arena, account.home.data, account.home.size);
}

static bool in_image_group(void *context, const char *rootfs, uid_t uid, gid_t gid)
{
    struct host *host = context;
    struct account account;
    return passwd_find(read_accounts(host, rootfs, "/etc/passwd", &host->passwd), uid, &account) &&
           group_lists(read_accounts(host, rootfs, "/etc/group", &host->group), gid, account.name);
}

static const char *locate(void *context, const struct source_facts *source)
{
    struct host *host = context;
    if (!host->mountinfo) {
        BUFFER(text);
        bool read = file_read(AT_FDCWD, "/proc/self/mountinfo", MOUNTINFO_SIZE_MAX, &text) >= 0;
        host->mountinfo = read ? arena_strdup(host->arena, buffer_text(&text)) : "";
    }
    return mountinfo_locate(host->arena, span_of_text(host->mountinfo), source->mount_id,
                            source->path);
}

/* Tries it on a copy that is never attached. Only root can, so anyone else's preview assumes it. */
static bool can_swap_owner(UNUSED void *context, const struct source_facts *source, uid_t uid,
                           gid_t gid)
{
    if (geteuid() != 0)
        return true;
    CLOSED int copy = mount_copy(source->handle);
    return copy >= 0 && idmap_swap_owner(copy, uid, gid) >= 0;
}

/* The engine runs us in the host's. */
static bool is_host_network(UNUSED void *context, const char *path)
{
    struct stat named, own;
    return stat(path, &named) == 0 && stat("/proc/self/ns/net", &own) == 0 &&
           named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

static const struct json *find_pod_context(void *context, const char *pod_id)
{
    struct host *host = context;
    STATE(pod);
    struct error ignored; /* joining the pod will fail, and say why */
    return state_open(host->arena, host->state_root, pod_id, &pod, &ignored) < 0 ? NULL
                                                                                 : pod.exec_context;
}

void facts_open(struct arena *arena, struct host_facts *facts)
{
    struct host *host = arena_new(arena, struct host);
    host->arena = arena;
    host->state_root = facts->state_root;
    struct rlimit files;
    facts->open_files_max = getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_max : UINT64_MAX;
    facts->context = host;
    facts->resolve_source = resolve_source;
    facts->resolve_destination = resolve_destination;
    facts->resolve_through_mounts = resolve_through_mounts;
    facts->find_home = find_home;
    facts->in_image_group = in_image_group;
    facts->inspect = inspect;
    facts->locate = locate;
    facts->is_host_network = is_host_network;
    facts->can_swap_owner = can_swap_owner;
    facts->find_pod_context = find_pod_context;
}

static bool holds(const struct plan *plan, int fd)
{
    for (size_t i = 0; i < plan->mount_count; i++)
        if (plan->mounts[i].handle == fd)
            return true;
    return plan->rootfs_handle == fd;
}

void facts_close(struct host_facts *facts, const struct plan *keep)
{
    struct host *host = facts->context;
    for (struct handle *handle = host->handles; handle; handle = handle->next)
        if (!keep || !holds(keep, handle->fd))
            fd_close(&handle->fd);
    host->handles = NULL;
}
