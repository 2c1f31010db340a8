#include "shim/runsc/sidecars.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/process.h"
#include "base/text.h"

#define KERNEL "gvisor_sentry"
#define SILENT_END "cannot read client sync file"

enum {
    USES_SIDECARS = 20260803,
    NEEDS_SIDECARS = 20260831,
    TIMEOUT_MS = 30000
};

/* gVisor starts some of them after it has given up root. */
static int check_executable(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) < 0)
        return fail_errno(err, "cannot use %s", path);
    if (!(status.st_mode & S_IXOTH))
        return fail(err, -EACCES, "%s must be executable by every user (chmod 755)", path);
    return 0;
}

/* Returns how many programs it holds. */
static int check_directory(struct arena *arena, const char *directory, struct error *err)
{
    struct dirent **entries;
    int count = scandir(directory, &entries, NULL, alphasort), programs = 0;
    if (count < 0)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot read %s", directory);
    int r = check_executable(directory, err);
    for (int i = 0; i < count; i++) {
        if (r >= 0 && entries[i]->d_name[0] != '.') {
            r = check_executable(path_from(arena, directory, entries[i]->d_name), err);
            programs++;
        }
        free(entries[i]);
    }
    free((void *)entries);
    return r < 0 ? r : programs;
}

static int ask_release(struct arena *arena, const char *path, const char **ret, struct error *err)
{
    BUFFER(text);
    const struct spawn spawn = { .argv = (const char *[]){ path, "--version", NULL } };
    int r = process_run(&spawn, TIMEOUT_MS, &text, err);
    if (r < 0)
        return fail_within(err, r, "cannot use %s", path);
    const char *label = text_after(buffer_text(&text), "runsc version ") ?: buffer_text(&text);
    *ret = arena_copy(arena, label, SMALLER(strcspn(label, "\n"), 100));
    return 0;
}

int sidecars_check(const struct runsc *runsc, struct error *err)
{
    ARENA(arena);
    if (runsc->release < USES_SIDECARS)
        return 0;
    const char *directory = path_from(&arena, path_parent(&arena, runsc->path), "gvisor-bin");
    const char *kernel = path_from(&arena, directory, KERNEL), *wanted, *found;
    int count = check_directory(&arena, directory, err);
    /* gVisor asks no more than that of a build from a checkout. */
    if (count < 0 || runsc->release == RUNSC_UNDATED_RELEASE)
        return count;
    if (access(kernel, F_OK) < 0)
        return runsc->release < NEEDS_SIDECARS
                   ? count
                   : fail(err, -ENOENT, "%s is missing, and release %u of runsc needs it", kernel,
                          runsc->release);
    int r = ask_release(&arena, runsc->path, &wanted, err);
    if (r >= 0)
        r = ask_release(&arena, kernel, &found, err);
    if (r >= 0 && !text_is(found, wanted))
        return fail(err, -EINVAL, "%s is from %s, but runsc is from %s", kernel, found, wanted);
    return r < 0 ? r : count;
}

bool runsc_hides_boot_failure(const struct error *err)
{
    return strstr(err->text, SILENT_END);
}

int runsc_explain_boot(const struct runsc *runsc, struct error *err)
{
    ARENA(arena);
    const char *crash = runsc_crash(&arena);
    if (crash)
        return fail(err, -EIO, "gVisor crashed while it booted: %s", crash);
    /* runsc appends this when it finds its own file's mode at fault. */
    const char *added = strstr(err->text, "EOF: ");
    if (added)
        return fail(err, -EIO, "gVisor cannot boot: %s", arena_strdup(&arena, added + 5));
    /* A kernel of another release ends at a flag that it does not know, before it has a log. */
    int r = sidecars_check(runsc, err);
    if (r < 0)
        return fail_within(err, r, "gVisor cannot boot");
    return fail(err, -EIO,
                "gVisor's kernel ended while it booted and left no message, so something may have "
                "killed it (see the host's kernel log, and run runmoat doctor)");
}
