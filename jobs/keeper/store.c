#include "jobs/keeper/store.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "shim/snapshot.h"

#define RECORD "session.json"
#define ASLEEP "asleep"
#define RECORD_SIZE_MAX (4 * MIB)
/* So that the quota also limits how many there are. */
#define CHARGE_LEAST MIB

enum {
    STORE_VERSION = 1,
    CREATE_ATTEMPTS = 10
};

static const char *user_path(struct arena *arena, uid_t owner)
{
    return arena_printf(arena, SESSION_STORE "/%u", owner);
}

struct stored stored_at(struct arena *arena, uid_t owner, const char *id)
{
    return (struct stored){ arena, owner, id, path_from(arena, user_path(arena, owner), id), -1 };
}

void stored_unlock(struct stored *stored)
{
    fd_close(&stored->lock);
}

/* -ENOENT also if it was removed while we waited. */
static int lock_directory(const char *path, int how)
{
    struct stat status;
    CLOSED int fd = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, 0);
    if (fd < 0)
        return fd;
    if (TEMP_FAILURE_RETRY(flock(fd, how)) < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    return status.st_nlink == 0 ? -ENOENT : fd_take(&fd);
}

int stored_lock(struct stored *stored, struct error *err)
{
    int r = stored->lock = lock_directory(stored->path, LOCK_EX | LOCK_NB);
    return r < 0 ? fail_code(err, r, "cannot lock %s", stored->path) : 0;
}

int stored_create(struct stored *stored, struct error *err)
{
    int r = stored->lock < 0 ? -ENOENT : 0;
    /* Until it is locked, an empty directory looks like debris, and may be removed. */
    for (int attempt = 0; r == -ENOENT && attempt < CREATE_ATTEMPTS; attempt++) {
        r = file_make_directories(stored->path, 0700);
        if (r >= 0)
            r = stored->lock = lock_directory(stored->path, LOCK_EX);
    }
    return r < 0 ? fail_code(err, r, "cannot make %s", stored->path) : 0;
}

int stored_read(struct stored *stored, struct error *err)
{
    struct json *record;
    const char *path = path_from(stored->arena, stored->path, RECORD);
    stored->record = NULL;
    int r = json_load(stored->arena, AT_FDCWD, path, RECORD_SIZE_MAX, &record, err);
    if (r < 0)
        return r == -ENOENT ? r : STORED_DAMAGED;
    if (json_get_uint(record, "version", 0) > STORE_VERSION)
        return fail(err, STORED_DAMAGED, "%s is from a later release of runmoat", path);
    if (json_get_uint(record, "version", 0) != STORE_VERSION ||
        !span_is_alnum(span_of_text(json_get_string(record, "snapshot") ?: ""), "") ||
        !json_get_string(record, "profile") || json_get_uint(record, "ends", 0) == 0)
        return fail(err, STORED_DAMAGED, "%s is not a session's record", path);
    stored->record = record;
    return 0;
}

const char *stored_snapshot(const struct stored *stored)
{
    return path_from(stored->arena, stored->path, json_get_string(stored->record, "snapshot"));
}

static const char *marker_path(const struct stored *stored)
{
    return path_from(stored->arena, stored_snapshot(stored), ASLEEP);
}

bool stored_is_asleep(const struct stored *stored)
{
    return access(marker_path(stored), F_OK) == 0;
}

bool stored_is_sealed(const struct stored *stored)
{
    return access(path_from(stored->arena, stored_snapshot(stored), SNAPSHOT_UNSEALED), F_OK) < 0;
}

static uint64_t count_bytes(const struct json *record, bool asleep)
{
    const struct json *manifest = json_get(record, "manifest");
    uint64_t memory = asleep ? json_get_uint(json_get(manifest, "memory"), "bytes", 0) : 0;
    return LARGER(json_get_uint(json_get(manifest, "files"), "bytes", 0) + memory, CHARGE_LEAST);
}

uint64_t stored_bytes(const struct stored *stored)
{
    return count_bytes(stored->record, stored_is_asleep(stored));
}

bool stored_has_expired(const struct stored *stored)
{
    /* Idleness ends only a session that is known to have had no call since. */
    return json_get_uint(stored->record, stored_is_asleep(stored) ? "ends" : "expires", 0) <=
           clock_wall_usec();
}

const char **store_names(struct arena *arena, const char *directory)
{
    FREED struct dirent **entries = NULL;
    struct json *names = json_new(arena, JSON_ARRAY);
    int count = scandir(directory, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (!text_is(entries[i]->d_name, ".") && !text_is(entries[i]->d_name, ".."))
            json_add_string(names, NULL, entries[i]->d_name);
        free(entries[i]);
    }
    return json_as_strings(arena, names);
}

const char **store_ids(struct arena *arena, uid_t owner)
{
    return store_names(arena, user_path(arena, owner));
}

static int check_quota(const struct stored *stored, uint64_t quota, uint64_t needed, uint64_t *ret,
                       struct error *err)
{
    ARENA(ids);
    uint64_t used = 0;
    if (quota == 0)
        return fail(err, -EPERM,
                    "its profile keeps no session on disk (an operator can set job.sleep_quota)");
    for (const char **id = store_ids(&ids, stored->owner); *id; id++) {
        ARENA(arena);
        struct stored other = stored_at(&arena, stored->owner, *id);
        if (!text_is(*id, stored->id) && stored_read(&other, err) == 0)
            used += stored_bytes(&other);
    }
    if (used > quota || needed > quota - used)
        return fail(err, -EDQUOT,
                    "it needs %s of disk, and your other sessions have %s of the quota of %s (stop "
                    "one; an operator can raise job.sleep_quota)",
                    format_size((needed + MIB - 1) / MIB * MIB).text,
                    format_size(used / MIB * MIB).text, format_size(quota).text);
    *ret = quota - used;
    return 0;
}

int stored_find_room(const struct stored *stored, uint64_t quota, uint64_t *ret, struct error *err)
{
    return check_quota(stored, quota, CHARGE_LEAST, ret, err);
}

int stored_draft(const struct stored *stored, struct arena *arena, const char **ret,
                 struct error *err)
{
    const char *path = arena_printf(arena, "%s/%08x", stored->path, arc4random());
    if (mkdir(path, 0700) < 0)
        return fail_errno(err, "cannot make %s", path);
    *ret = path;
    return 0;
}

static int share(struct arena *arena, const char *from, const char *to, const char *name)
{
    return link(path_from(arena, from, name), path_from(arena, to, name));
}

int stored_share(const struct stored *from, const char *draft, struct error *err)
{
    ARENA(arena);
    const char *memory = path_from(&arena, stored_snapshot(from), SNAPSHOT_MEMORY);
    const char *copy = path_from(&arena, draft, SNAPSHOT_MEMORY);
    int r =
        share(&arena, stored_snapshot(from), draft, SNAPSHOT_FILES) < 0 ? -1 : mkdir(copy, 0700);
    for (const char **name = store_names(&arena, memory); r >= 0 && *name; name++)
        r = share(&arena, memory, copy, *name);
    return r < 0 ? fail_errno(err, "cannot write %s", draft) : 0;
}

static int sync_path(const char *path)
{
    CLOSED int fd = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    return fd < 0 ? fd : fsync(fd) < 0 ? negative_errno() : 0;
}

int stored_commit(struct stored *stored, struct json *record, const char *draft, unsigned marks,
                  uint64_t quota, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    uint64_t room;
    bool asleep = marks & STORED_ASLEEP;
    const char *user = user_path(&arena, stored->owner), *next = path_from(&arena, draft, RECORD);
    json_remove(record, "version");
    json_remove(record, "snapshot");
    json_add_uint(record, "version", STORE_VERSION);
    json_add_string(record, "snapshot", path_name(draft));
    json_write(&text, record);
    int r = file_replace(AT_FDCWD, next, 0600, text.data, text.size);
    if (r >= 0 && asleep)
        r = file_replace(AT_FDCWD, path_from(&arena, draft, ASLEEP), 0600, "", 0);
    if (r >= 0 && !(marks & STORED_SEALED))
        r = file_replace(AT_FDCWD, path_from(&arena, draft, SNAPSHOT_UNSEALED), 0600, "", 0);
    const char *const paths[] = { next, draft, stored->path, user, SESSION_STORE };
    for (size_t i = 0; r >= 0 && i < LENGTH(paths); i++)
        r = sync_path(paths[i]);
    /* One at a time, so that two cannot both take the last of the quota. */
    CLOSED int turn = r < 0 ? r : lock_directory(user, LOCK_EX);
    if (turn < 0)
        return fail_code(err, turn, "cannot write %s", next);
    uint64_t needed = marks & STORED_OVERDRAWS ? CHARGE_LEAST : count_bytes(record, asleep);
    r = check_quota(stored, quota, needed, &room, err);
    if (r < 0)
        return r;
    if (renameat(AT_FDCWD, next, stored->lock, RECORD) < 0)
        return fail_errno(err, "cannot write %s/" RECORD, stored->path);
    fd_close(&turn);
    stored->record = record;
    /* The old snapshot stays unless the new record is sure to. */
    if (fsync(stored->lock) == 0)
        stored_prune(stored);
    return 0;
}

int stored_mark_awake(const struct stored *stored, struct error *err)
{
    int r = unlink(marker_path(stored)) < 0 && errno != ENOENT ? negative_errno()
                                                               : sync_path(stored_snapshot(stored));
    return r < 0 ? fail_code(err, r, "cannot write %s", stored->path) : 0;
}

void stored_prune(struct stored *stored)
{
    ARENA(arena);
    const char *snapshot = json_get_string(stored->record, "snapshot");
    if (stored->lock < 0)
        return;
    if (!snapshot) {
        stored_remove(stored);
        return;
    }
    for (const char **name = store_names(&arena, stored->path); *name; name++)
        if (!text_is(*name, RECORD) && !text_is(*name, snapshot))
            file_remove_tree(stored->lock, *name);
    if (!stored_is_asleep(stored))
        file_remove_tree(stored->lock, path_from(&arena, snapshot, SNAPSHOT_MEMORY));
}

void stored_remove(struct stored *stored)
{
    if (stored->lock < 0)
        return;
    if (unlinkat(stored->lock, RECORD, 0) == 0)
        fsync(stored->lock);
    file_remove_tree(AT_FDCWD, stored->path);
    rmdir(user_path(stored->arena, stored->owner)); /* if that was the last */
    stored->record = NULL;
    stored_unlock(stored);
}
