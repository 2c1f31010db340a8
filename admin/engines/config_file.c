#include "admin/engines/config_file.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "admin/engines/daemon.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/units.h"

#define CONFIG_SIZE_MAX MIB

static const char *backup_path(const struct config_file *file, bool existed)
{
    return arena_printf(file->arena, "%s.%sbefore-runmoat", file->path, existed ? "" : "absent-");
}

static int lock_directory(struct config_file *file, struct error *err)
{
    const char *directory = path_parent(file->arena, file->path);
    int r = file_make_directories(directory, 0755);
    if (r >= 0)
        r = file->lock = file_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, 0, 0);
    if (r >= 0 && (access(directory, W_OK) < 0 || flock(file->lock, LOCK_EX) < 0))
        r = negative_errno();
    if (r == -EACCES)
        return fail(err, r, "%s: only root can change it (use sudo, or --dry-run)", file->path);
    return r < 0 ? fail_code(err, r, "%s: cannot write in its directory", file->path) : 0;
}

/* `path` is as it was given, since containerd looks for imports beside a link, not its target. */
static int ask_containerd(struct config_file *file, const char *path, struct error *err)
{
    struct arena *arena = file->arena;
    const char *drop_ins = file->config.drop_ins, *given = file_absolute_path(arena, path);
    if (drop_ins)
        file->config.drop_ins =
            path_clean(arena, path_from(arena, path_parent(arena, given), drop_ins));
    file->given_path = given;
    file->daemon = daemon_find_program(arena, file->engine, "containerd");
    if (file->daemon && file->exists)
        return daemon_dump(arena, file->daemon, given, &file->in_force, err);
    if (file->config.imports && !file->in_force.caveat)
        file->in_force.caveat = "containerd is not installed, so what it imports was not read";
    return 0;
}

int config_open(struct arena *arena, const struct engine_type *engine, const char *path,
                bool to_change, struct config_file *file, struct error *err)
{
    FREED char *real = realpath(path, NULL);
    struct stat status;
    if (!real && lstat(path, &status) == 0)
        return fail(err, -EINVAL, "%s: is a link that leads nowhere", path);
    file->arena = arena;
    file->engine = engine;
    file->path = arena_strdup(arena, real ?: file_absolute_path(arena, path));
    int r = to_change ? lock_directory(file, err) : 0;
    if (r < 0)
        return r;

    r = file_read(AT_FDCWD, file->path, CONFIG_SIZE_MAX, &file->original);
    if (r == -EBADFD)
        return fail(err, r, "%s: is not a regular file", file->path);
    if (r < 0 && r != -ENOENT)
        return fail_code(err, r, "%s: cannot read it", file->path);
    file->exists = r >= 0;
    buffer_append(&file->text, buffer_text(&file->original), file->original.size);
    r = engine_read(arena, engine, &file->original, &file->config, err);
    file->in_force = file->config;
    if (r >= 0 && engine != &docker_engine)
        r = ask_containerd(file, path, err);
    return r < 0 ? fail_within(err, r, "%s", file->path) : 0;
}

void config_close(struct config_file *file)
{
    buffer_free(&file->original);
    buffer_free(&file->text);
    fd_close(&file->lock);
}

/* With the configuration's own mode and owner, since it may hold a registry's password. */
static int write_alike(const struct config_file *file, const char *path, const struct buffer *text,
                       struct error *err)
{
    struct stat like = { .st_mode = 0644, .st_uid = geteuid(), .st_gid = getegid() };
    int r = file->exists && stat(file->path, &like) < 0 ? negative_errno() : 0;
    const char *draft = arena_printf(file->arena, "%s.runmoat-draft", path);
    if (r >= 0)
        r = file_replace(AT_FDCWD, draft, 0600, buffer_text(text), text->size);
    CLOSED int fd = r < 0 ? r : file_open(AT_FDCWD, draft, O_RDONLY | O_NOFOLLOW, 0, 0);
    r = fd;
    if (r >= 0 && (fchown(fd, like.st_uid, like.st_gid) < 0 ||
                   fchmod(fd, like.st_mode & 0777) < 0 || fsync(fd) < 0 || rename(draft, path) < 0))
        r = negative_errno();
    if (r < 0)
        unlink(draft);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

int config_try(const struct config_file *file, struct engine_config *ret, struct error *err)
{
    const char *trial = arena_printf(file->arena, "%s.runmoat-trial", file->given_path);
    int r = write_alike(file, trial, &file->text, err);
    if (r >= 0)
        r = daemon_dump(file->arena, file->daemon, trial, ret, err);
    unlink(trial);
    return r;
}

/* One that dates from before runmoat's entries stays for as long as any of them does. */
static bool has_backup(const struct config_file *file)
{
    for (const struct runtime_entry *entry = file->config.entries; entry; entry = entry->next)
        if (runtime_profile(entry->name))
            return access(backup_path(file, true), F_OK) == 0 ||
                   access(backup_path(file, false), F_OK) == 0;
    return false;
}

int config_save(const struct config_file *file, const char **ret_backup, struct error *err)
{
    if (!has_backup(file)) {
        int r = write_alike(file, backup_path(file, file->exists), &file->original, err);
        if (r < 0)
            return r;
        unlink(backup_path(file, !file->exists));
    }
    *ret_backup = access(backup_path(file, true), F_OK) == 0 ? backup_path(file, true) : NULL;
    return write_alike(file, file->path, &file->text, err);
}

int config_restore(const struct config_file *file, struct error *err)
{
    BUFFER(before);
    bool existed = access(backup_path(file, false), F_OK) < 0;
    const char *backup = backup_path(file, existed);
    if (file_read(AT_FDCWD, backup, CONFIG_SIZE_MAX, &before) < 0 ||
        !engine_is_undone(file->engine, &before, &file->text))
        return 0;
    if (!existed && unlink(file->path) < 0)
        return fail_errno(err, "cannot remove %s", file->path);
    int r = existed ? write_alike(file, file->path, &before, err) : 0;
    if (r < 0)
        return r;
    unlink(backup);
    return 1;
}
