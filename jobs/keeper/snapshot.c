#include "jobs/keeper/snapshot.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "shim/control.h"
#include "shim/snapshot.h"
#include "shim/stage.h"

#define CHUNK_SIZE (128 * KIB)

/* gVisor does not check its image. This finds damage, and is no defence: only root writes there. */
struct sum {
    uint64_t hash, bytes;
};

static int add_file(struct sum *sum, int directory, const char *path, bool durable)
{
    static char chunk[CHUNK_SIZE];
    CLOSED int fd = file_open(directory, path, O_RDONLY, 0, 0);
    if (fd < 0)
        return fd;
    ssize_t size;
    for (; (size = read(fd, chunk, sizeof(chunk))) > 0; sum->bytes += (uint64_t)size)
        sum->hash = XXH3_64bits_withSeed(chunk, (size_t)size, sum->hash);
    return size < 0 || (durable && fsync(fd) < 0) ? negative_errno() : 0;
}

static int add_status(struct sum *sum, int directory, const char *name)
{
    struct stat status;
    if (fstatat(directory, name, &status, 0) < 0)
        return negative_errno();
    sum->hash = XXH3_64bits_withSeed(&status.st_ctim, sizeof(status.st_ctim), sum->hash);
    sum->bytes += (uint64_t)status.st_size;
    return 0;
}

static int add_directory(struct sum *sum, const char *path, unsigned flags)
{
    bool durable = flags & SNAPSHOT_DURABLE;
    FREED struct dirent **entries = NULL;
    CLOSED int fd = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, 0);
    int count = fd < 0 ? 0 : scandirat(fd, ".", &entries, NULL, alphasort);
    int r = count < 0 ? negative_errno() : fd;
    for (int i = 0; i < count; i++) {
        if (r >= 0 && entries[i]->d_name[0] != '.')
            r = flags & SNAPSHOT_CACHE ? add_status(sum, fd, entries[i]->d_name)
                                       : add_file(sum, fd, entries[i]->d_name, durable);
        free(entries[i]);
    }
    return r >= 0 && durable && fsync(fd) < 0 ? negative_errno() : r;
}

static struct json *describe_sum(struct json *manifest, const char *key, struct sum sum)
{
    struct json *part = json_add_object(manifest, key);
    json_add_uint(part, "xxh3", sum.hash);
    json_add_uint(part, "bytes", sum.bytes);
    return part;
}

static bool is_described(const struct json *part, struct sum sum)
{
    return json_get_uint(part, "xxh3", 0) == sum.hash &&
           json_get_uint(part, "bytes", 0) == sum.bytes;
}

/* An image has the addresses of the launcher's code, and not the code. */
static uint64_t identify_launcher(const char *path)
{
    struct sum sum = { 0 };
    return path && add_file(&sum, AT_FDCWD, path, false) == 0 ? sum.hash : 0;
}

static const char *identify_runsc(struct arena *arena, const struct runsc *runsc)
{
    struct stat status;
    return arena_printf(arena, "%u, %jd bytes", runsc->release,
                        stat(runsc->path, &status) < 0 ? -1 : (intmax_t)status.st_size);
}

/* What gVisor enforces for the profile is part of the image, and would outlast a change. */
static uint64_t identify_plan(const struct job_sandbox *sandbox)
{
    ARENA(arena);
    BUFFER(text);
    const struct json *spec = sandbox->bundle.plan.spec;
    struct json *all = json_new(&arena, JSON_ARRAY);
    json_remove(json_add_copy(all, NULL, json_get(spec, "process")), "env");
    JSON_FOREACH(mount, json_get(spec, "mounts"))
        json_remove(json_add_copy(all, NULL, mount), "source");
    json_add_bool(all, NULL, json_get_bool(json_get(spec, "root"), "readonly"));
    json_add_copy(all, NULL, json_get(sandbox->profile.resolved, "user"));
    json_write(&text, all);
    return XXH3_64bits(text.data, text.size);
}

static bool has_host_root(const struct job_sandbox *sandbox)
{
    return text_is(sandbox->rootfs, STAGE_DIRECTORY);
}

static uint64_t identify_root(const struct job_sandbox *sandbox)
{
    struct stat status;
    return has_host_root(sandbox) || stat(sandbox->rootfs, &status) < 0 ? 0 : status.st_ino;
}

static bool is_from_host(const struct job_sandbox *sandbox, const char *path)
{
    JSON_FOREACH(mount, sandbox->mounts)
        if (text_is(json_get_string(mount, "source"), json_get_string(mount, "destination")) &&
            path_within(path, json_get_string(mount, "source")))
            return true;
    return false;
}

/* gVisor opens each file again by its path, and would run on in a library that has been replaced.
 * The paths are the workload's, so they are only looked at, within the root. */
static const char *find_changed_file(const struct job_sandbox *sandbox, const char *memory,
                                     const struct json *part)
{
    BUFFER(list);
    struct arena *arena = sandbox->arena;
    CLOSED int root =
        file_open(AT_FDCWD, has_host_root(sandbox) ? "/" : sandbox->rootfs, O_PATH, 0, 0);
    if (root < 0 ||
        file_read(AT_FDCWD, path_from(arena, memory, SNAPSHOT_USED), SNAPSHOT_LIST_MAX, &list) < 0)
        return "/";
    for (const char *path = list.data; path < list.data + list.size; path += strlen(path) + 1) {
        struct stat status;
        if (has_host_root(sandbox) && !is_from_host(sandbox, path))
            continue;
        CLOSED int fd = file_open_in_root(root, path, O_PATH);
        if (fd >= 0 && fstat(fd, &status) == 0 &&
            (S_ISREG(status.st_mode) || json_get_bool(part, "strict")) &&
            (uint64_t)status.st_ctim.tv_sec * USEC_PER_SEC +
                    (uint64_t)status.st_ctim.tv_nsec / 1000 >
                json_get_uint(part, "since", 0))
            return text_escape(arena, path);
    }
    return NULL;
}

static bool is_full(const char *path)
{
    struct statvfs disk;
    return statvfs(path, &disk) == 0 && disk.f_bavail * disk.f_frsize < MIB;
}

int job_snapshot_memory(const struct job_sandbox *sandbox, const char *directory, unsigned flags,
                        struct json *manifest, struct error *err)
{
    struct arena *arena = manifest->arena;
    const char *memory = path_from(arena, directory, SNAPSHOT_MEMORY);
    struct json *request = control_request(arena, "checkpoint");
    struct sum sum = { 0 };
    if (!runsc_can_checkpoint(&sandbox->state.runsc))
        return fail(err, -ENOTSUP, "runsc %u is too old to store a sandbox's memory",
                    sandbox->state.runsc.release);
    json_add_string(request, "directory", memory);
    json_add_bool(request, "thorough", flags & SNAPSHOT_STRICT);
    int r = mkdir(memory, 0700) < 0 ? fail_errno(err, "cannot make %s", memory)
                                    : control_call(&sandbox->state, request, NULL, err);
    if (r >= 0 && (r = add_directory(&sum, memory, flags)) < 0)
        error_set_cause(err, r, "cannot write %s", memory);
    if (r < 0) {
        if (is_full(directory)) /* runsc may only say that it panicked */
            error_set(err, "%s", error_describe(ENOSPC));
        file_remove_tree(AT_FDCWD, memory);
        return fail_within(err, r, "cannot store its memory");
    }
    struct json *part = describe_sum(manifest, "memory", sum);
    json_add_string(part, "runsc", identify_runsc(arena, &sandbox->state.runsc));
    json_add_uint(
        part, "launcher",
        identify_launcher(stage_path_through(arena, sandbox->monitor.pid,
                                             stage_path(arena, sandbox->id, "guest/launcher"))));
    json_add_uint(part, "plan", identify_plan(sandbox));
    json_add_uint(part, "root", identify_root(sandbox));
    json_add_uint(part, "since", sandbox->planned);
    json_add_bool(part, "strict", flags & SNAPSHOT_STRICT);
    json_add_bool(part, "cache", flags & SNAPSHOT_CACHE);
    return 0;
}

int job_snapshot_files(const struct job_sandbox *sandbox, const char *directory, uint64_t most,
                       struct json *manifest, struct error *err)
{
    const char *path = path_from(manifest->arena, directory, SNAPSHOT_FILES);
    struct sum sum = { 0 };
    CLOSED int archive = file_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0600, 0);
    int r = archive < 0 ? fail_code(err, archive, "cannot write %s", path)
                        : snapshot_pack(sandbox->scratch, sandbox->id, archive, most, err);
    if (r >= 0 && (r = add_file(&sum, AT_FDCWD, path, true)) < 0)
        return fail_code(err, r, "cannot write %s", path);
    if (r >= 0)
        describe_sum(manifest, "files", sum);
    return r;
}

bool job_snapshot_resume(const struct job_sandbox *sandbox)
{
    ARENA(arena);
    struct error ignored;
    int r = 0;
    /* runsc refuses this if it had not paused it yet, or was killed as it did. */
    for (int attempt = 0; attempt < 2 && (attempt == 0 || r == -EIO); attempt++)
        r = control_call(&sandbox->state, control_request(&arena, "resume"), NULL, &ignored);
    return r >= 0 || r == -EALREADY;
}

const char *job_snapshot_find_flaw(const struct job_sandbox *sandbox, const char *directory,
                                   const struct json *manifest)
{
    struct arena *arena = sandbox->arena;
    const struct json *part = json_get(manifest, "memory");
    const char *memory = path_from(arena, directory, SNAPSHOT_MEMORY);
    struct runsc runsc;
    struct error ignored;
    struct sum sum = { 0 };
    if (!part)
        return "no memory was stored";
    if (runsc_find(arena, sandbox->call.runsc, &runsc, &ignored) < 0 ||
        !text_is(identify_runsc(arena, &runsc), json_get_string(part, "runsc")))
        return "runsc has changed";
    if (identify_launcher(program_find_helper(arena, "runmoat-launcher")) !=
        json_get_uint(part, "launcher", 0))
        return "runmoat has changed";
    if (identify_plan(sandbox) != json_get_uint(part, "plan", 0))
        return "the profile has changed";
    if (identify_root(sandbox) != json_get_uint(part, "root", 0))
        return "the root has been replaced";
    unsigned flags = json_get_bool(part, "cache") ? SNAPSHOT_CACHE : 0;
    if (add_directory(&sum, memory, flags) < 0 || !is_described(part, sum))
        return "the stored memory is damaged";
    const char *changed = find_changed_file(sandbox, memory, part);
    return changed ? arena_printf(arena, "the root's %.200s has changed", changed) : NULL;
}

bool job_snapshot_has_whole_files(const char *directory, const struct json *manifest)
{
    ARENA(arena);
    struct sum sum = { 0 };
    return add_file(&sum, AT_FDCWD, path_from(&arena, directory, SNAPSHOT_FILES), false) == 0 &&
           is_described(json_get(manifest, "files"), sum);
}

int job_snapshot_restore(struct job_sandbox *sandbox, const char *directory, bool with_memory,
                         struct error *err)
{
    const struct restoration restoration = {
        path_from(sandbox->arena, directory, SNAPSHOT_FILES),
        with_memory ? path_from(sandbox->arena, directory, SNAPSHOT_MEMORY) : NULL,
        sandbox->woken ? directory : NULL,
    };
    sandbox->bundle.restoration = &restoration;
    int r = job_sandbox_boot(sandbox, err);
    sandbox->bundle.restoration = NULL;
    if (r >= 0)
        r = job_sandbox_await_boot(sandbox, err);
    if (r < 0)
        job_sandbox_destroy(sandbox);
    return r;
}
