#include "shim/stage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "hooks/mount.h"
#include "hooks/namespace.h"
#include "hooks/network/network.h"
#include "hooks/rootfs.h"
#include "hooks/scratch.h"
#include "profiles/seccomp.h"

#define SCRATCH STAGE_DIRECTORY "/scratch"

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
    };
    int r = SMALLER(sources.image, sources.launcher);
    for (; r >= 0 && sources.count < plan->mount_count; sources.count++) {
        const struct planned_mount *mount = &plan->mounts[sources.count];
        sources.mounts[sources.count] = -1;
        if (mount->kind == MOUNT_HOST)
            r = sources.mounts[sources.count] = mount_copy(mount->handle);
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
        mkdir(STAGE_DIRECTORY "/containers", 0711) < 0 || mkdir(STAGE_EXECS, 0700) < 0 ||
        mkdir(SCRATCH, 0700) < 0 || mknod(STAGE_INNER_NETWORK, S_IFREG | 0600, 0) < 0 ||
        mount(fd_path(inner_network).text, STAGE_INNER_NETWORK, NULL, MS_BIND, NULL) < 0)
        return fail_errno(err, "cannot set up " STAGE_DIRECTORY);

    r = scratch_mount(SCRATCH, limits->scratch, limits->scratch_files, on_disk, err);
    if (r == 0 && (mkdir(SCRATCH "/containers", 0700) < 0 || mkdir(STAGE_SHARED, 0700) < 0))
        return fail_errno(err, "cannot set up scratch");
    return r;
}

/* Opens what a planned mount on scratch shows, ready for the workload to write. */
static int open_on_scratch(const char *id, int root, const struct plan *plan,
                           const struct planned_mount *mount, struct error *err)
{
    ARENA(arena);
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
    int r =
        mount->kind == MOUNT_SCRATCH ? rootfs_grant(fd, mount->sticky, plan->uid, plan->gid) : 0;
    if (mount->kind == MOUNT_SHARED && fchmod(fd, mount->sticky ? 01777 : 0777) < 0)
        r = negative_errno();
    if (mount->kind == MOUNT_TERMINATION_LOG && fchmod(fd, 0666) < 0)
        r = negative_errno();
    return r < 0 ? fail_code(err, r, "cannot make %s writable", mount->destination) : fd_take(&fd);
}

static int add_mounts(const char *id, int root, const struct plan *plan,
                      const struct stage_sources *sources, struct error *err)
{
    ARENA(arena);
    int r = 0;
    for (size_t i = 0; r >= 0 && i < plan->mount_count; i++) {
        const struct planned_mount *mount = &plan->mounts[i];
        const char *path = stage_path(&arena, id, arena_printf(&arena, "mounts/%zu", i));
        if (mount->kind == MOUNT_HOST) {
            r = mount_attach(sources->mounts[i], path, mount->write, err);
        } else {
            CLOSED int fd = open_on_scratch(id, root, plan, mount, err);
            r = fd < 0 || !mount->bound ? fd : mount_bind(fd, path, mount->write, err);
        }
    }
    return r;
}

static int add_launcher(const char *id, const struct plan *plan, int launcher, struct error *err)
{
    ARENA(arena);
    BUFFER(filter);
    bool writes_host = false;
    for (size_t i = 0; i < plan->mount_count; i++)
        writes_host |= plan->mounts[i].kind == MOUNT_HOST && plan->mounts[i].write;
    seccomp_workload_filter(&filter, writes_host);
    int r = file_replace(AT_FDCWD, stage_path(&arena, id, "guest/filter"), 0444, filter.data,
                         filter.size);
    if (r < 0)
        return fail_code(err, r, "cannot write the seccomp filter");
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

static int add_root(const char *id, int image, struct error *err)
{
    static const char *const reserved[] = { "dev", "dev/shm", "proc", "sys", &GUEST_DIRECTORY[1] };
    ARENA(arena);
    int r = mount_attach(image, stage_path(&arena, id, "image"), false, err);
    if (r < 0)
        return r;
    CLOSED int root = rootfs_mount(stage_path(&arena, id, "image"), changes_path(&arena, id),
                                   stage_path(&arena, id, "rootfs"), err);
    r = root;
    for (size_t i = 0; r >= 0 && i < LENGTH(reserved); i++)
        r = rootfs_reserve(root, reserved[i], err);
    /* The guest's /dev is not the image's, but runsc follows the image's links to a mount there. */
    if (r >= 0 && (r = file_remove_tree(root, "dev/termination-log")) < 0)
        return fail_code(err, r, "cannot clear the image's /dev/termination-log");
    return r < 0 ? r : fd_take(&root);
}

int stage_add_container(const char *id, const struct plan *plan,
                        const struct stage_sources *sources, struct error *err)
{
    ARENA(arena);
    BUFFER(spec);
    /* A mount of its own, so that one call detaches everything below it. */
    const char *bundle = stage_path(&arena, id, "");
    if (mkdir(bundle, 0711) < 0 || mount(bundle, bundle, NULL, MS_BIND, NULL) < 0 ||
        mkdir(stage_path(&arena, id, "guest"), 0755) < 0 ||
        mkdir(stage_path(&arena, id, "mounts"), 0700) < 0)
        return fail_errno(err, "cannot make the private bundle");
    json_write(&spec, plan->spec);
    int r =
        file_replace(AT_FDCWD, stage_path(&arena, id, "config.json"), 0600, spec.data, spec.size);
    if (r < 0)
        return fail_code(err, r, "cannot write the private bundle");

    CLOSED int root = add_root(id, sources->image, err);
    r = root < 0 ? root : add_launcher(id, plan, sources->launcher, err);
    if (r >= 0)
        r = add_stand_ins(id, plan, err);
    return r < 0 ? r : add_mounts(id, root, plan, sources, err);
}

int stage_write_names(const char *id, const struct plan *plan, const struct profile *profile,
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
    if (r == 0)
        r = rootfs_write_etc(root, "hosts", span_of(hosts.data, hosts.size), err);
    if (r == 0)
        r = rootfs_write_etc(root, "resolv.conf", span_of(resolv.data, resolv.size), err);
    return r;
}

void stage_remove_container(const char *id)
{
    ARENA(arena);
    umount2(stage_path(&arena, id, ""), MNT_DETACH);
    file_remove_tree(AT_FDCWD, stage_path(&arena, id, ""));
    file_remove_tree(AT_FDCWD, changes_path(&arena, id));
}
