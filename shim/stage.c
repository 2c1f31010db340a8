#include "shim/stage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "hooks/idmap.h"
#include "hooks/mount.h"
#include "hooks/namespace.h"
#include "hooks/network/network.h"
#include "hooks/rootfs.h"
#include "hooks/scratch.h"
#include "hooks/sized.h"
#include "profiles/seccomp.h"
#include "shim/accounts.h"

#define SCRATCH STAGE_SCRATCH

const char *stage_path(struct arena *arena, const char *id, const char *name)
{
    return arena_printf(arena, STAGE_DIRECTORY "/containers/%s%s%s", id, *name ? "/" : "", name);
}

const char *stage_path_through(struct arena *arena, pid_t monitor, const char *path)
{
    return arena_printf(arena, "/proc/%d/root%s", namespace_thread(monitor), path);
}

static const char *changes_path(struct arena *arena, const char *id)
{
    return arena_printf(arena, SCRATCH "/containers/%s", id);
}

const char *stage_upper_path(struct arena *arena, const char *id)
{
    return path_from(arena, changes_path(arena, id), "upper");
}

int stage_take_sources(struct arena *arena, const struct bundle *bundle, struct stage_sources *ret,
                       struct error *err)
{
    const struct plan *plan = &bundle->plan;
    const char *path = program_find_helper(arena, "runmoat-launcher");
    CLOSED int launcher = path ? file_open(AT_FDCWD, path, O_PATH, 0, 0) : -1;
    if (launcher < 0)
        return fail(err, -ENOENT, "runmoat-launcher is missing from " RUNMOAT_LIBEXECDIR);

    struct stage_sources sources = {
        .image = mount_copy(bundle->rootfs),
        .launcher = mount_copy(launcher),
        .mounts = arena_array(arena, plan->mount_count, sizeof(int)),
        .restored = bundle->restoration != NULL,
    };
    int r = SMALLER(sources.image, sources.launcher);
    for (; r >= 0 && sources.count < plan->mount_count; sources.count++) {
        const struct planned_mount *mount = &plan->mounts[sources.count];
        sources.mounts[sources.count] = -1;
        if (mount->kind == MOUNT_HOST)
            r = sources.mounts[sources.count] = mount_copy(mount->handle);
        if (r >= 0 && mount->swap_owner)
            r = idmap_swap_owner(r, id_on_host(&plan->uids, plan->uid),
                                 id_on_host(&plan->gids, plan->gid));
    }
    if (r < 0) {
        stage_sources_close(&sources);
        return fail_code(err, r, "cannot take hold of the container's root and mounts");
    }
    *ret = sources;
    return 0;
}

void stage_sources_close(struct stage_sources *sources)
{
    fd_close(&sources->image);
    fd_close(&sources->launcher);
    while (sources->count > 0)
        fd_close(&sources->mounts[--sources->count]);
}

int stage_create(const struct limits *limits, bool on_disk, int inner_network, struct error *err)
{
    int r = file_make_directories(STAGE_DIRECTORY, 0755);
    if (r < 0)
        return fail_code(err, r, "cannot make " STAGE_DIRECTORY);
    if (mount("runmoat", STAGE_DIRECTORY, "tmpfs", MS_NOSUID | MS_NODEV, "mode=0711,size=64m") <
            0 ||
        mkdir(STAGE_DIRECTORY "/containers", 0711) < 0 || mkdir(SCRATCH, 0700) < 0 ||
        mknod(STAGE_INNER_NETWORK, S_IFREG | 0600, 0) < 0 ||
        mount(fd_path(inner_network).text, STAGE_INNER_NETWORK, NULL, MS_BIND, NULL) < 0)
        return fail_errno(err, "cannot set up " STAGE_DIRECTORY);

    r = scratch_mount(SCRATCH, limits->scratch, limits->scratch_files, on_disk, err);
    if (r == 0 && (mkdir(SCRATCH "/containers", 0700) < 0 || mkdir(STAGE_SHARED, 0700) < 0))
        return fail_errno(err, "cannot set up scratch");
    return r;
}

static const char *numbered_path(struct arena *arena, const char *id, const char *prefix,
                                 size_t index)
{
    return stage_path(arena, id, arena_printf(arena, "%s%zu", prefix, index));
}

/* Lays an overlay of its own over the directory, so that the image's files are still there. It has
 * the mount's size, if there is one, and its changes are no part of the root's. */
static int separate_scratch(const char *id, int root, const struct planned_mount *mount,
                            size_t index, struct error *err)
{
    ARENA(arena);
    const char *sized = mount->size > 0
                            ? numbered_path(&arena, id, "sized-", index)
                            : arena_printf(&arena, "%s/tmpfs-%zu", changes_path(&arena, id), index);
    const char *empty = path_from(&arena, sized, "empty");
    CLOSED int point = rootfs_open_directory(root, mount->destination, err);
    if (point < 0)
        return point;
    if (mkdir(sized, 0700) < 0)
        return fail_errno(err, "cannot make %s", sized);
    int r = mount->size > 0 ? sized_mount(SCRATCH, sized, mount->size, err) : 0;
    if (r < 0)
        return r;

    const char *in_image =
        stage_path(&arena, id, arena_printf(&arena, "image%s", mount->destination));
    CLOSED int lower = file_open(AT_FDCWD, in_image, O_PATH | O_DIRECTORY, 0, RESOLVE_NO_SYMLINKS);
    if (lower < 0 && mkdir(empty, 0755) < 0)
        return fail_errno(err, "cannot make %s", empty);
    CLOSED int overlay =
        rootfs_mount(lower < 0 ? empty : fd_path(lower).text, path_from(&arena, sized, "changes"),
                     path_from(&arena, sized, "files"), false, err);
    if (overlay < 0)
        return overlay;
    CLOSED int copy = mount_copy(overlay);
    r = copy < 0 ? copy : mount_cover(copy, point);
    return r < 0 ? fail_code(err, r, "cannot mount it") : 0;
}

/* The first of a pod's containers to use the directory gives it its size. */
static int limit_shared(const struct planned_mount *mount, struct error *err)
{
    ARENA(arena);
    const char *path = path_from(&arena, STAGE_SHARED, mount->name);
    CLOSED int shared = file_open(AT_FDCWD, STAGE_SHARED, O_RDONLY | O_DIRECTORY, 0, 0);
    if (shared < 0 || flock(shared, LOCK_EX) < 0)
        return fail_errno(err, "cannot lock " STAGE_SHARED);
    if (mkdir(path, 0700) < 0)
        return errno == EEXIST ? 0 : fail_errno(err, "cannot make %s", path);
    int r = sized_mount(SCRATCH, path, mount->size, err);
    if (r < 0)
        rmdir(path);
    return r;
}

/* Opens what a planned mount on scratch shows, ready for the workload to write. */
static int open_on_scratch(const char *id, int root, const struct plan *plan, size_t index,
                           struct error *err)
{
    ARENA(arena);
    const struct planned_mount *mount = &plan->mounts[index];
    if (plan->layer && mount->as_is) /* only a restriction has made it a mount */
        return rootfs_make_directory(root, mount->destination, err);
    int r = 0;
    if (mount->size > 0)
        r = mount->kind == MOUNT_SHARED ? limit_shared(mount, err)
                                        : separate_scratch(id, root, mount, index, err);
    if (r < 0)
        return fail_within(err, r, "cannot give %s its size", mount->destination);
    /* What a caller puts on a tmpfs must not be kept. */
    if (plan->layer && mount->kind == MOUNT_SCRATCH && mount->size == 0 && mount->tmpfs &&
        (r = separate_scratch(id, root, mount, index, err)) < 0)
        return fail_within(err, r, "cannot make the tmpfs %s", mount->destination);

    CLOSED int fd = -1;
    if (mount->kind == MOUNT_SCRATCH) {
        fd = rootfs_open_directory(root, mount->destination, err);
    } else if (mount->kind == MOUNT_SHARED) {
        CLOSED int shared = file_open(AT_FDCWD, STAGE_SHARED, O_RDONLY | O_DIRECTORY, 0, 0);
        fd = rootfs_open_directory(shared, mount->name, err);
    } else {
        const char *path = path_from(&arena, changes_path(&arena, id), "termination-log");
        fd = file_open(AT_FDCWD, path, O_RDONLY | O_CREAT | O_EXCL, 0600, 0);
        if (fd < 0)
            return fail_code(err, fd, "cannot make %s", mount->destination);
    }
    if (fd < 0)
        return fd;

    /* A pod's containers may run as different users, so what they share is open to all. */
    if (mount->kind == MOUNT_SCRATCH && mount->write)
        r = rootfs_grant(fd, mount->sticky, id_on_host(&plan->uids, plan->uid),
                         id_on_host(&plan->gids, plan->gid));
    if (mount->kind == MOUNT_SHARED && fchmod(fd, mount->sticky ? 01777 : 0777) < 0)
        r = negative_errno();
    if (mount->kind == MOUNT_TERMINATION_LOG && fchmod(fd, 0666) < 0)
        r = negative_errno();
    return r < 0 ? fail_code(err, r, "cannot make %s writable", mount->destination) : fd_take(&fd);
}

static int open_empty(const char *id, const struct planned_mount *mount, size_t index,
                      struct error *err)
{
    ARENA(arena);
    const char *path = numbered_path(&arena, id, "empty-", index);
    int r = mount->kind == MOUNT_EMPTY_FILE ? mknod(path, S_IFREG | 0444, 0) : mkdir(path, 0555);
    int fd = r < 0 ? negative_errno() : file_open(AT_FDCWD, path, O_PATH, 0, 0);
    return fd < 0 ? fail_code(err, fd, "cannot make the mask for %s", mount->destination) : fd;
}

/* runsc makes a missing mount point, but cannot where the plan has made its parent read-only.
 * Only a mount in read-only scratch has its parents opened up: a restriction must not do that. */
static int make_mount_point(int root, const struct plan *plan, size_t index, const char *source,
                            struct error *err)
{
    ARENA(arena);
    const char *path = plan->mounts[index].destination, *parent = path_parent(&arena, path);
    const struct planned_mount *base = plan_find_base(plan, parent);
    bool needed = false, open_up = false;
    for (size_t i = 0; i < index; i++) {
        const struct planned_mount *above = &plan->mounts[i];
        if (!path_within(path, above->destination))
            continue;
        needed |= above->kind == MOUNT_PART || !above->write;
        open_up |= above->kind == MOUNT_SCRATCH && !above->write && !plan->mounts[index].mask;
    }
    if (!needed || (base && base->kind != MOUNT_SCRATCH))
        return 0;
    struct stat status;
    bool file = stat(source, &status) == 0 && !S_ISDIR(status.st_mode);
    const char *directory = file ? parent : path;
    CLOSED int fd = open_up ? rootfs_open_directory(root, directory, err)
                            : rootfs_make_directory(root, directory, err);
    if (fd >= 0 && file && mknodat(fd, path_name(path), S_IFREG | 0644, 0) < 0 && errno != EEXIST)
        return fail_errno(err, "cannot make the mount point %s", path);
    return SMALLER(fd, 0);
}

static int add_mount(const char *id, int root, const struct plan *plan, size_t index, int source,
                     struct error *err)
{
    ARENA(arena);
    const struct planned_mount *mount = &plan->mounts[index];
    const char *path = numbered_path(&arena, id, "mounts/", index);
    if (mount->kind == MOUNT_PART)
        return 0; /* its directory may be one that a later mount makes */
    if (plan->layer && mount->as_is && !mount->bound)
        return 0;
    int r;
    if (mount->kind == MOUNT_HOST) {
        r = mount_attach(source, path, mount->write, err);
    } else {
        bool empty = mount->kind == MOUNT_EMPTY_FILE || mount->kind == MOUNT_EMPTY_DIRECTORY;
        CLOSED int fd =
            empty ? open_empty(id, mount, index, err) : open_on_scratch(id, root, plan, index, err);
        r = fd < 0 || !mount->bound ? fd : mount_bind(fd, path, mount->write, err);
    }
    return r < 0 || !mount->bound || mount->inner ? r
                                                  : make_mount_point(root, plan, index, path, err);
}

/* Comes after every directory is made, since making one opens up its parents. */
static int set_ownership(int root, const struct plan *plan, const struct planned_mount *mount,
                         struct error *err)
{
    ARENA(arena);
    CLOSED int fd =
        mount->kind == MOUNT_SHARED
            ? file_open(AT_FDCWD, path_from(&arena, STAGE_SHARED, mount->name),
                        O_RDONLY | O_DIRECTORY, 0, 0)
            : file_open(root, mount->destination + 1, O_RDONLY | O_DIRECTORY, 0, NO_ESCAPE);
    const struct ownership *wanted = mount->ownership;
    uid_t uid = id_on_host(&plan->uids, wanted->uid);
    gid_t gid = id_on_host(&plan->gids, wanted->gid);
    if (uid == ID_UNMAPPED || gid == ID_UNMAPPED)
        return fail(err, -EINVAL, "the owner of %s is outside the user namespace",
                    mount->destination);
    if (fd < 0 || fchown(fd, uid, gid) < 0 || fchmod(fd, wanted->mode) < 0)
        return fail_errno(err, "cannot set the owner and mode of %s", mount->destination);
    return 0;
}

/* A host mount can change meanwhile, so this follows no link, and mounts on what it has opened. */
static int add_restriction(const char *id, int root, const struct plan *plan, size_t index,
                           struct error *err)
{
    ARENA(arena);
    const struct planned_mount *mount = &plan->mounts[index];
    const char *path = numbered_path(&arena, id, "mounts/", index);
    CLOSED int point = -1;
    if (mount->inner) {
        const struct planned_mount *base =
            plan_find_base(plan, path_parent(&arena, mount->destination));
        CLOSED int top =
            file_open(AT_FDCWD, numbered_path(&arena, id, "mounts/", (size_t)(base - plan->mounts)),
                      O_PATH, 0, 0);
        point = top < 0 ? top
                        : file_open(top, path_within(mount->destination, base->destination), O_PATH,
                                    0, NO_ESCAPE);
    } else {
        point = file_open(root, mount->destination + 1, O_PATH, 0, NO_ESCAPE);
    }
    if (point < 0)
        return fail_code(err, point, "cannot restrict %s", mount->destination);
    int r = mount->kind == MOUNT_PART ? mount_bind(point, path, mount->write, err) : 0;
    if (r < 0 || !mount->inner)
        return r;

    CLOSED int source = file_open(AT_FDCWD, path, O_PATH, 0, 0);
    CLOSED int copy = source < 0 ? source : mount_copy(source);
    r = copy < 0 ? copy : mount_cover(copy, point);
    return r < 0 ? fail_code(err, r, "cannot restrict %s", mount->destination) : 0;
}

static int add_mounts(const char *id, int root, const struct plan *plan,
                      const struct stage_sources *sources, struct error *err)
{
    int r = 0;
    for (size_t i = 0; r >= 0 && i < plan->mount_count; i++) {
        r = add_mount(id, root, plan, i, sources->mounts[i], err);
        /* The workload may have put a file of its own in a plain directory's place. */
        if (sources->restored && plan->mounts[i].kind == MOUNT_SCRATCH && !plan->mounts[i].bound)
            r = 0;
    }
    for (size_t i = 0; r >= 0 && i < plan->mount_count; i++)
        r = plan->mounts[i].ownership ? set_ownership(root, plan, &plan->mounts[i], err) : 0;
    for (size_t i = 0; r >= 0 && i < plan->mount_count; i++)
        if (plan->mounts[i].inner || plan->mounts[i].kind == MOUNT_PART)
            r = add_restriction(id, root, plan, i, err);
    return r;
}

static int add_launcher(const char *id, const struct plan *plan, int launcher, struct error *err)
{
    ARENA(arena);
    BUFFER(filter);
    seccomp_workload_filter(&filter, plan->writes_host, plan->ptrace);
    int r = file_replace(AT_FDCWD, stage_path(&arena, id, "guest/filter"), 0444, filter.data,
                         filter.size);
    if (r < 0)
        return fail_code(err, r, "cannot write the seccomp filter");
    if (symlink("launcher", stage_path(&arena, id, "guest/seal")) < 0)
        return fail_errno(err, "cannot add the seal");
    return mount_attach(launcher, stage_path(&arena, id, "guest/launcher"), false, err);
}

static int add_stand_ins(const char *id, const struct plan *plan, struct error *err)
{
    ARENA(arena);
    JSON_FOREACH(file, plan->stand_in_files) {
        const char *name = arena_printf(&arena, "guest/" STAND_IN_PREFIX "%s", file->key);
        int r = file_replace(AT_FDCWD, stage_path(&arena, id, name), 0444, file->text,
                             strlen(file->text));
        if (r < 0)
            return fail_code(err, r, "cannot write the stand-in for %s", file->key);
    }
    return 0;
}

static int add_root(const char *id, int image, bool kept, struct error *err)
{
    static const char *const reserved[] = { "dev", "dev/shm", "proc", "sys", &GUEST_DIRECTORY[1] };
    ARENA(arena);
    int r = mount_attach(image, stage_path(&arena, id, "image"), false, err);
    if (r < 0)
        return r;
    CLOSED int root = rootfs_mount(stage_path(&arena, id, "image"), changes_path(&arena, id),
                                   stage_path(&arena, id, "rootfs"), kept, err);
    r = root;
    for (size_t i = 0; r >= 0 && i < LENGTH(reserved); i++)
        r = rootfs_reserve(root, reserved[i], err);
    /* The guest's /dev is not the image's, but runsc follows the image's links to a mount there. */
    if (r >= 0 && (r = file_remove_tree(root, "dev/termination-log")) < 0)
        return fail_code(err, r, "cannot clear the image's /dev/termination-log");
    /* Deleting a kept file takes a whiteout. The overlay links them all to its first, so making
     * that now lets a workload that has used up its files on disk delete some. `start` writes
     * these. */
    CLOSED int etc = r >= 0 && kept ? file_open(root, "etc", O_PATH, 0, NO_ESCAPE) : -1;
    if (etc >= 0 && unlinkat(etc, "hostname", 0) < 0)
        unlinkat(etc, "hosts", 0);
    return r < 0 ? r : fd_take(&root);
}

/* In a user namespace, gVisor has no rights over the files of the host's root.
 * So until act_for_host, what is made here belongs to the container's root. */
static int act_for_container(const struct plan *plan, struct error *err)
{
    int r = plan->uids.count > 0
                ? idmap_create_as(id_on_host(&plan->uids, 0), id_on_host(&plan->gids, 0))
                : 0;
    return r < 0 ? fail_code(err, r, "cannot make files as the user namespace's root") : 0;
}

/* Passes on the `result` of what came between. */
static int act_for_host(const struct plan *plan, int result, struct error *err)
{
    int r = plan->uids.count > 0 ? idmap_create_as(0, 0) : 0;
    return r < 0 ? fail_code(err, r, "cannot make files as root again") : result;
}

static int add_files(const char *id, const struct plan *plan, const struct stage_sources *sources,
                     struct error *err)
{
    ARENA(arena);
    if (mkdir(stage_path(&arena, id, "mounts"), 0700) < 0)
        return fail_errno(err, "cannot make the private bundle");
    CLOSED int root = add_root(id, sources->image, plan->layer != NULL, err);
    int r = root < 0 ? root : add_launcher(id, plan, sources->launcher, err);
    if (r >= 0)
        r = add_stand_ins(id, plan, err);
    if (r < 0)
        return r;
    /* In a restored root, /etc is as the workload left it, which may be no directory. */
    r = accounts_add_workload(root, plan, err);
    return r < 0 && !sources->restored ? r : add_mounts(id, root, plan, sources, err);
}

int stage_add_container(const char *id, const struct plan *plan,
                        const struct stage_sources *sources, struct error *err)
{
    ARENA(arena);
    BUFFER(spec);
    /* A mount of its own, so that one call detaches everything below it. */
    const char *bundle = stage_path(&arena, id, "");
    if (mkdir(bundle, 0711) < 0 || mount(bundle, bundle, NULL, MS_BIND, NULL) < 0 ||
        mkdir(stage_path(&arena, id, "guest"), 0755) < 0)
        return fail_errno(err, "cannot make the private bundle");
    json_write(&spec, plan->spec);
    int r =
        file_replace(AT_FDCWD, stage_path(&arena, id, "config.json"), 0600, spec.data, spec.size);
    if (r < 0)
        return fail_code(err, r, "cannot write the private bundle");

    r = act_for_container(plan, err);
    return r < 0 ? r : act_for_host(plan, add_files(id, plan, sources, err), err);
}

static int write_names(const char *id, const struct plan *plan, const struct profile *profile,
                       struct error *err)
{
    ARENA(arena);
    BUFFER(hosts);
    BUFFER(resolv);
    CLOSED int root = file_open(AT_FDCWD, stage_path(&arena, id, "rootfs"), O_PATH, 0, 0);
    if (root < 0)
        return fail_code(err, root, "cannot open the container's root");
    network_guest_files(profile, plan->hostname, plan->resolv_source, plan->hosts_source, &hosts,
                        &resolv);

    const char *hostname = arena_printf(&arena, "%s\n", plan->hostname);
    int r = rootfs_write_etc(root, "hostname", span_of_text(hostname), err);
    r = rootfs_write_etc(root, "hosts", span_of(hosts.data, hosts.size), err) ?: r;
    return rootfs_write_etc(root, "resolv.conf", span_of(resolv.data, resolv.size), err) ?: r;
}

int stage_write_names(const char *id, const struct plan *plan, const struct profile *profile,
                      struct error *err)
{
    int r = act_for_container(plan, err);
    return r < 0 ? r : act_for_host(plan, write_names(id, plan, profile, err), err);
}

void stage_remove_container(const char *id)
{
    ARENA(arena);
    umount2(stage_path(&arena, id, ""), MNT_DETACH);
    file_remove_tree(AT_FDCWD, stage_path(&arena, id, ""));
    file_remove_tree(AT_FDCWD, changes_path(&arena, id));
}
