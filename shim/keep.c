#include "shim/keep.h"

#include <dirent.h>
#include <linux/major.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/mount.h"
#include "hooks/reserve.h"
#include "mirror/mirror.h"
#include "shim/stage.h"

/* In the container's state: {"version", "rootfs", "layer", "mount", "setuid", "hurried"}. */
#define RECORD "keep.json"
#define TEXT_MAX (64 * KIB)
#define STORE_LIST_MAX (16 * MIB)

enum {
    RECORD_VERSION = 1,
    HURRIED_TIMEOUT_MS = 20000, /* Docker kills a `delete` after 30 seconds, and never repeats it */
    UNWRITTEN_BLOCKS_MAX = 4096
};

/* The upper directory of the overlay that is topmost at `root`, or NULL. */
static const char *find_upper(struct arena *arena, const char *root)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return NULL;
    char *line = arena_array(arena, TEXT_MAX, 1);
    const char *upper = NULL;
    for (struct mntent entry; getmntent_r(table, &entry, line, (int)TEXT_MAX);) {
        if (!text_is(entry.mnt_dir, root))
            continue;
        bool usable = text_is(entry.mnt_type, "overlay") && !hasmntopt(&entry, "userxattr") &&
                      !text_is(entry.mnt_fsname, "runmoat");
        const char *value = usable ? text_after(hasmntopt(&entry, "upperdir"), "upperdir=") : NULL;
        upper = value ? arena_copy(arena, value, strcspn(value, ",")) : NULL;
    }
    endmntent(table);
    /* For an image of many layers, engines mount ID/merged from the directory above. */
    return upper ? path_from(arena, path_parent(arena, path_parent(arena, root)), upper) : NULL;
}

/* `podman run --rootfs` can name any overlay of the host's, so ask Podman's store whose it is. The
 * bundle is STORE/overlay-containers/ID/userdata. */
static bool is_podmans_layer(const char *id, const char *bundle, const char *layer)
{
    static const char *const lists[] = { "containers.json", "volatile-containers.json" };
    ARENA(arena);
    const char *directory = path_parent(&arena, path_parent(&arena, bundle));
    for (size_t i = 0; i < LENGTH(lists); i++) {
        struct json *list;
        struct error ignored;
        if (json_load(&arena, AT_FDCWD, path_from(&arena, directory, lists[i]), STORE_LIST_MAX,
                      &list, &ignored) < 0)
            continue;
        JSON_FOREACH(container, list) {
            if (!text_is(json_get_string(container, "id"), id))
                continue;
            const char *name = json_get_string(container, "layer") ?: "";
            FREED char *own =
                realpath(arena_printf(&arena, "%s/../overlay/%s/diff", directory, name), NULL);
            FREED char *given = realpath(layer, NULL);
            return own && text_is(given, own);
        }
    }
    return false;
}

int keep_find_layer(struct arena *arena, const char *id, const struct profile *profile,
                    struct bundle *bundle, struct error *err)
{
    struct plan *plan = &bundle->plan;
    bool buildah = plan->engine == ENGINE_NONE && text_after(id, "buildah-") &&
                   text_is(plan->rootfs, path_from(arena, bundle->path, "mnt/rootfs"));
    plan->builds |= buildah;
    if (!profile->keep_files ||
        (plan->engine != ENGINE_DOCKER && plan->engine != ENGINE_PODMAN && !buildah))
        return 0;
    const char *root = file_real_path(arena, bundle->rootfs);
    plan->layer = root ? find_upper(arena, root) : NULL;
    if (!plan->layer)
        return fail(err, -ENOTSUP,
                    "filesystem.keep needs an engine that stores containers on overlayfs, and %s "
                    "is not such a mount (an operator can set the key to false)",
                    plan->rootfs);
    if (plan->engine == ENGINE_PODMAN && !is_podmans_layer(id, bundle->path, plan->layer))
        return fail(err, -EPERM,
                    "filesystem.keep writes only to the container's own layer, and Podman's store "
                    "does not list %s as that",
                    plan->layer);
    return 0;
}

/* Whether only root can reach what is in the directory. */
static bool is_private(const char *directory)
{
    ARENA(arena);
    FREED char *real = realpath(directory, NULL);
    struct stat status;
    for (const char *path = real; path && path[1];) {
        path = path_parent(&arena, path);
        if (stat(path, &status) == 0 && status.st_uid == 0 && !(status.st_mode & S_IXOTH) &&
            (status.st_gid == 0 || !(status.st_mode & S_IXGRP)))
            return true;
    }
    return false;
}

static bool may_keep_setuid(const struct profile *profile, const struct plan *plan)
{
    return profile->setuid && is_private(plan->layer) && is_private(plan->rootfs);
}

static bool is_unsaved(int root)
{
    return getxattr(fd_path(root).text, MIRROR_UNSAVED, NULL, 0) >= 0;
}

static int copy_mount_at(const char *path)
{
    CLOSED int fd = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    return fd < 0 ? fd : mount_copy(fd);
}

/* Unlike scratch, the engine's mounts would let runmoat-mirror open an image's devices. */
static int copy_engines_mount_at(const char *path)
{
    CLOSED int fd = file_open(AT_FDCWD, path, O_PATH | O_DIRECTORY, 0, 0);
    return fd < 0 ? fd : mount_copy_inert(fd);
}

int keep_cover_layer(const struct state *state, const struct profile *profile,
                     const struct bundle *bundle, int changes, struct error *err)
{
    const struct plan *plan = &bundle->plan;
    BUFFER(text);
    struct json *record = json_new(state->arena, JSON_OBJECT);
    json_add_int(record, "version", RECORD_VERSION);
    json_add_string(record, "rootfs", plan->rootfs);
    json_add_string(record, "layer", plan->layer);
    json_add_uint(record, "mount", mount_identity(changes, ""));
    json_add_bool(record, "setuid", may_keep_setuid(profile, plan));
    json_add_bool(record, "hurried", plan->engine == ENGINE_DOCKER);
    json_write(&text, record);

    CLOSED int layer = file_open(AT_FDCWD, plan->layer, O_PATH | O_DIRECTORY, 0, 0);
    int r = layer < 0 ? layer : file_replace(state->directory, RECORD, 0600, text.data, text.size);
    if (r >= 0 && setxattr(fd_path(bundle->rootfs).text, MIRROR_UNSAVED, "y", 1, 0) < 0)
        r = negative_errno();
    if (r >= 0 && !is_unsaved(layer))
        return fail(err, -EINVAL, "filesystem.keep: %s is not the layer of %s", plan->layer,
                    plan->rootfs);
    if (r >= 0)
        r = mount_cover(changes, layer);
    return r < 0 ? fail_code(err, r, "filesystem.keep: cannot mount scratch on %s", plan->layer)
                 : 0;
}

struct copying {
    int from, to, view;
    bool load, setuid, again;
};

static int prepare_mirror(void *context)
{
    const struct copying *copying = context;
    struct error ignored;
    /* If memory runs out, it goes before the monitor does. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    return copying->again && cgroup_leave(&ignored) < 0 ? -EPERM : 0;
}

static int start_mirror(struct copying *copying, struct runsc_task *ret, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    const char *program = program_find_helper(&arena, "runmoat-mirror");
    if (!program)
        return fail(err, -ENOENT, "runmoat-mirror is missing from " RUNMOAT_LIBEXECDIR);
    struct json *arguments = json_new(&arena, JSON_OBJECT);
    json_add_bool(arguments, "load", copying->load);
    json_add_bool(arguments, "setuid", copying->setuid);
    json_add_bool(arguments, "again", copying->again);
    json_write(&text, arguments);

    CLOSED int log = memfd_create("error", MFD_CLOEXEC);
    CLOSED int output = memfd_create("answer", MFD_CLOEXEC);
    if (log < 0 || output < 0)
        return fail_errno(err, "cannot start runmoat-mirror");
    const struct spawn spawn = {
        .argv = (const char *[]){ program, buffer_text(&text), NULL },
        .fds = (int[]){ -1, output, log, copying->from, copying->to, copying->view },
        .fd_count = copying->load ? MIRROR_VIEW + 1 : MIRROR_VIEW,
        .prepare = prepare_mirror,
        .context = copying,
    };
    pid_t pid = process_spawn(&spawn, err);
    if (pid < 0)
        return pid;
    *ret = (struct runsc_task){ NULL, pid, fd_take(&log), fd_take(&output) };
    return 0;
}

const char *keep_left_out(struct arena *arena, const struct runsc_task *task)
{
    BUFFER(text);
    struct json *answer;
    struct error ignored;
    fd_read_back(task->output, TEXT_MAX, &text);
    return json_parse(arena, span_of(text.data, text.size), &answer, &ignored) < 0
               ? NULL
               : json_get_string(answer, "left_out");
}

static int run_mirror(struct arena *arena, struct copying *copying, int timeout_ms,
                      const char **ret_left_out, struct error *err)
{
    BUFFER(text);
    CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
    int r = start_mirror(copying, &task, err);
    if (r < 0)
        return r;
    int status = process_wait(task.pid, timeout_ms);
    if (status == -ETIMEDOUT)
        return fail(err, status, "saving them took longer than the engine waits");
    if (status == 0) {
        *ret_left_out = keep_left_out(arena, &task);
        return 0;
    }
    fd_read_back(task.log, sizeof(err->text), &text);
    return text.size > 0 ? fail(err, -EIO, "%.*s", (int)text.size - 1, text.data)
                         : fail(err, -EIO, "runmoat-mirror ended with status %d", status);
}

static const char *save_late(struct arena *arena, const struct json *record, int from)
{
    struct error err;
    const char *left_out = NULL;
    CLOSED int to = copy_engines_mount_at(json_get_string(record, "rootfs") ?: "");
    if (from < 0 || to < 0 || !is_unsaved(to))
        return "the engine had unmounted the container's root before they were saved";
    struct copying copying = { from, to, .setuid = json_get_bool(record, "setuid"), .again = true };
    int timeout_ms = json_get_bool(record, "hurried") ? HURRIED_TIMEOUT_MS : -1;
    return run_mirror(arena, &copying, timeout_ms, &left_out, &err) < 0
               ? arena_strdup(arena, err.text)
               : left_out;
}

/* The last unmount of a scratch on disk would wait to write data that nobody can read again. The
 * kernel logs each shutdown, so it is only for when there is much, or may be. */
static void drop_unwritten(struct arena *arena, int changes, bool always)
{
    BUFFER(blocks);
    struct stat status;
    CLOSED int fd = file_open(changes, ".", O_RDONLY | O_DIRECTORY, 0, 0);
    if (fd < 0 || fgetxattr(fd, MIRROR_STAMP, NULL, 0) < 0 || fstat(fd, &status) < 0 ||
        major(status.st_dev) != LOOP_MAJOR)
        return;
    const char *path =
        arena_printf(arena, "/sys/fs/ext4/loop%u/delayed_allocation_blocks", minor(status.st_dev));
    if (always || (file_read(AT_FDCWD, path, 32, &blocks) >= 0 &&
                   strtoull(buffer_text(&blocks), NULL, 10) > UNWRITTEN_BLOCKS_MAX))
        reserve_shut_down(fd);
}

int keep_uncover_layer(const struct state *state, const char **ret_loss, int *ret_scratch,
                       struct error *err)
{
    struct json *record;
    if (faccessat(state->directory, RECORD, F_OK, 0) < 0 ||
        json_load(state->arena, state->directory, RECORD, TEXT_MAX, &record, err) < 0)
        return 0;
    const char *layer = json_get_string(record, "layer");
    uint64_t identity = json_get_uint(record, "mount", 0);
    CLOSED int cover = layer ? file_open(AT_FDCWD, layer, O_PATH | O_DIRECTORY, 0, 0) : -1;
    if (cover >= 0 && identity != 0 && mount_identity(cover, "") == identity) {
        /* It is unmounted first: if we are killed, the engine can still use and remove its layer.
         */
        CLOSED int changes = mount_copy(cover);
        int r = mount_uncover(layer, identity);
        if (r < 0)
            return fail_code(err, r, "cannot unmount scratch from %s", layer);
        bool unsaved = getxattr(layer, MIRROR_UNSAVED, NULL, 0) >= 0;
        if (unsaved)
            *ret_loss = save_late(state->arena, record, changes);
        drop_unwritten(state->arena, changes, unsaved);
        *ret_scratch = fd_take(&changes);
    }
    unlinkat(state->directory, RECORD, 0);
    return 0;
}

int keep_open(const struct profile *profile, const struct bundle *bundle, struct keep *ret,
              struct error *err)
{
    CLOSED int root = mount_copy_inert(bundle->rootfs);
    CLOSED int layer = root < 0 ? root : copy_engines_mount_at(bundle->plan.layer);
    if (layer < 0)
        return fail_code(err, layer, "filesystem.keep: cannot open %s", bundle->plan.layer);
    *ret = (struct keep){ .setuid = may_keep_setuid(profile, &bundle->plan),
                          .was_unsaved = is_unsaved(root) };
    ret->engine_root = fd_take(&root);
    ret->layer = fd_take(&layer);
    return 0;
}

static bool is_empty(int directory)
{
    DIR *entries = opendir(fd_path(directory).text);
    int count = 0;
    while (entries && count <= 2 && readdir(entries))
        count++;
    if (entries)
        closedir(entries);
    return count == 2;
}

int keep_load(struct keep *keep, const struct state *state, struct error *err)
{
    CLOSED int layer = fd_take(&keep->layer);
    if (is_empty(layer))
        return 0;
    const char *upper = stage_upper_path(state->arena, state->id);
    int r = file_make_directories(upper, 0700);
    CLOSED int to = r < 0 ? r : copy_mount_at(upper);
    struct copying copying = { layer, to, keep->engine_root, .load = true };
    r = to < 0 ? fail_code(err, to, "cannot open scratch")
               : run_mirror(state->arena, &copying, -1, &keep->left_out, err);
    return r < 0 ? fail_within(err, r, "cannot load the container's kept files") : 0;
}

int keep_begin(const char *id, struct error *err)
{
    ARENA(arena);
    const char *upper = stage_upper_path(&arena, id);
    const struct mirror_stamp stamp = mirror_now();
    CLOSED int fd = file_open(AT_FDCWD, upper, O_PATH, 0, 0);
    if (fd < 0 || setxattr(upper, MIRROR_STAMP, &stamp, sizeof(stamp), 0) < 0)
        return fail_errno(err, "filesystem.keep: cannot mark scratch");
    return mount_bind(fd, stage_path(&arena, id, "changes"), false, err);
}

int keep_copy_changes(const char *id, struct error *err)
{
    ARENA(arena);
    int copy = copy_mount_at(stage_path(&arena, id, "changes"));
    return copy < 0 ? fail_code(err, copy, "cannot open scratch") : copy;
}

int keep_start_save(const struct keep *keep, const char *id, bool again, struct runsc_task *ret,
                    struct error *err)
{
    CLOSED int from = keep_copy_changes(id, err);
    struct copying copying = { from, keep->engine_root, .setuid = keep->setuid, .again = again };
    return from < 0 ? from : start_mirror(&copying, ret, err);
}
