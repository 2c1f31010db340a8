#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "base/units.h"
#include "shim/runsc/runsc.h"

#define CACHE_DIRECTORY "/run/runmoat/cache"

enum {
    OLDEST_RELEASE = 20221219,
    TIMEOUT_MS = 30000
};

unsigned runsc_parse_release(const char *text)
{
    struct span rest = span_of(text, strcspn(text, "\n"));
    if (!span_accept(&rest, "runsc version "))
        return 0;
    while (rest.size > 0) {
        uint64_t number;
        if (span_take_decimal(&rest, &number) && number > 20180000 && number < 21000000)
            return (unsigned)number;
        if (!span_skip(&rest, 1))
            break;
    }
    /* Built from a checkout. Taking it for new applies no workaround, and those relax checks. */
    return RUNSC_UNDATED_RELEASE;
}

/* Asking costs as much as any other runsc call, so the answer is kept for each build of it. */
static int ask_version(const char *path, struct buffer *out, struct error *err)
{
    ARENA(arena);
    struct stat file;
    if (stat(path, &file) < 0)
        return fail_errno(err, "cannot use runsc at %s", path);
    const char *cache =
        arena_printf(&arena, CACHE_DIRECTORY "/runsc-%jx-%jx-%jx.%lx", (uintmax_t)file.st_dev,
                     (uintmax_t)file.st_ino, (uintmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    if (file_read(AT_FDCWD, cache, 4 * KIB, out) == 0)
        return 0;

    const struct spawn spawn = { .argv = (const char *[]){ path, "--version", NULL } };
    int r = process_run(&spawn, TIMEOUT_MS, out, err);
    if (r < 0)
        return fail_within(err, r, "cannot use runsc at %s", path);
    if (out->size < 4 * KIB && file_make_directories(CACHE_DIRECTORY, 0755) == 0 &&
        file_replace(AT_FDCWD, cache, 0644, out->data, out->size) < 0)
        return 0; /* only slower */
    return 0;
}

int runsc_find(struct arena *arena, const char *path, struct runsc *ret, struct error *err)
{
    if (!path || !strchr(path, '/'))
        path = program_find(arena, path ? path : "runsc");
    if (!path)
        return fail(err, -ENOENT,
                    "gVisor's runsc is not installed (install it, or name it with --runsc)");
    FREED char *real = realpath(path, NULL);
    if (!real)
        return fail_errno(err, "cannot use runsc at %s", path);

    BUFFER(version);
    int r = ask_version(real, &version, err);
    if (r < 0)
        return r;
    unsigned release = runsc_parse_release(buffer_text(&version));
    if (release == 0)
        return fail(err, -EINVAL, "%s is not gVisor's runsc", path);
    if (release < OLDEST_RELEASE)
        return fail(err, -ENOTSUP, "runsc at %s is release %u, and the oldest that works is %d",
                    path, release, OLDEST_RELEASE);
    *ret = (struct runsc){ .path = arena_strdup(arena, real), .release = release, .monitor = -1 };
    return 0;
}
