#include "shim/snapshot.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "shim/stage.h"

#define PROGRAM "runmoat-archive"

enum {
    TIMEOUT_MS = 30 * 60 * 1000
};

static int enter(void *scratch)
{
    /* If memory runs out, it goes before the monitor does. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    return fchdir(*(int *)scratch) < 0 ? negative_errno() : 0;
}

static int run(int scratch, const char *id, int archive, struct json *arguments, struct error *err)
{
    BUFFER(text);
    const char *program = program_find_helper(arguments->arena, PROGRAM);
    if (!program)
        return fail(err, -ENOENT, PROGRAM " is missing from " RUNMOAT_LIBEXECDIR);
    struct json *trees = json_add_array(arguments, "trees");
    json_add_string(trees, NULL, path_within(stage_upper_path(trees->arena, id), STAGE_SCRATCH));
    json_add_string(trees, NULL, path_within(STAGE_SHARED, STAGE_SCRATCH));
    json_write(&text, arguments);
    const struct spawn spawn = {
        .argv = (const char *[]){ program, text.data, NULL },
        .fds = &archive,
        .fd_count = 1,
        .prepare = enter,
        .context = &scratch,
    };
    return process_run(&spawn, TIMEOUT_MS, NULL, err);
}

int snapshot_pack(int scratch, const char *id, int archive, uint64_t most, struct error *err)
{
    ARENA(arena);
    struct json *arguments = json_new(&arena, JSON_OBJECT);
    json_add_uint(arguments, "most", most);
    int r = run(scratch, id, archive, arguments, err);
    return r < 0 ? fail_within(err, r, "cannot store its files") : 0;
}

/* The boot writes these afresh, and in a scratch that the workload has filled, theirs is the only
 * room for that. */
static void drop_name_files(int upper)
{
    static const char *const names[] = { "hostname", "hosts", "resolv.conf" };
    CLOSED int etc = file_open(upper, "etc", O_PATH, 0, NO_ESCAPE);
    for (size_t i = 0; etc >= 0 && i < LENGTH(names); i++)
        unlinkat(etc, names[i], 0);
}

/* The workload can rename a directory that has a mount in it, and leave a link or a file in its
 * place. That is moved aside, or the session could never wake. */
static void clear_way(int upper, const struct planned_mount *mount)
{
    ARENA(arena);
    struct span rest = span_of_text(mount->destination + 1), piece;
    CLOSED int directory = file_open(upper, ".", O_PATH, 0, 0);
    while (directory >= 0 && span_take_field(&rest, '/', &piece)) {
        struct stat status;
        CLOSED int parent = fd_take(&directory);
        const char *name = arena_copy(&arena, piece.data, piece.size);
        directory = file_open(parent, name, O_PATH | O_DIRECTORY, 0, NO_ESCAPE);
        if (directory >= 0 || fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool may_be_file = rest.size == 0 && mount->kind != MOUNT_SHARED;
        if (S_ISLNK(status.st_mode) || (S_ISREG(status.st_mode) && !may_be_file))
            renameat2(parent, name, parent,
                      arena_printf(&arena, "%s.moved-%08x", name, arc4random()), RENAME_NOREPLACE);
    }
}

int snapshot_unpack(const struct restoration *restoration, const char *id, const struct plan *plan,
                    struct error *err)
{
    ARENA(arena);
    const char *path = restoration->files;
    CLOSED int archive = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    CLOSED int scratch = file_open(AT_FDCWD, STAGE_SCRATCH, O_PATH, 0, 0);
    if (archive < 0 || scratch < 0 || rmdir(STAGE_SHARED) < 0 ||
        mkdir(path_parent(&arena, stage_upper_path(&arena, id)), 0700) < 0)
        return fail_errno(err, "cannot restore its files from %s", path);
    int r = run(scratch, id, archive, json_new(&arena, JSON_OBJECT), err);
    if (r < 0)
        return fail_within(err, r, "cannot restore its files");
    CLOSED int upper = file_open(AT_FDCWD, stage_upper_path(&arena, id), O_PATH, 0, 0);
    drop_name_files(upper);
    /* Not beneath a memory that knows the files as they were. Failing with it tells the caller. */
    for (size_t i = 0; !restoration->memory && i < plan->mount_count; i++)
        if (plan->mounts[i].bound)
            clear_way(upper, &plan->mounts[i]);
    return 0;
}

int snapshot_mark_sealed(const char *directory)
{
    CLOSED int fd = file_open(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY, 0, 0);
    int r = fd < 0                                                    ? fd
            : unlinkat(fd, SNAPSHOT_UNSEALED, 0) < 0 || fsync(fd) < 0 ? negative_errno()
                                                                      : 0;
    return r == -ENOENT ? 0 : r;
}
