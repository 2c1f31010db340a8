#include "shim/roots.h"

#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/program.h"

#define LINKS "/run/runmoat/roots"

enum {
    LONG_ID_SIZE = 64,
    SHORT_ID_MIN = 12 /* as Docker and `runmoat audit` print them */
};

static const char *const usual_roots[] = { DEFAULT_STATE_ROOT, "/run/docker/runtime-runc/*",
                                           "/run/containerd/runc/*" };

/* So that a caller with a fresh root for each container does not fill the directory. */
static void forget_missing(void)
{
    CLEANUP(globfree) glob_t links = { 0 };
    glob(LINKS "/*", GLOB_NOSORT, NULL, &links);
    for (size_t i = 0; i < links.gl_pathc; i++)
        if (access(links.gl_pathv[i], F_OK) < 0 && errno == ENOENT)
            unlink(links.gl_pathv[i]);
}

void roots_remember(const char *root)
{
    ARENA(arena);
    const char *link = arena_printf(&arena, LINKS "/%016" PRIx64, text_hash(root));
    if (text_is(root, DEFAULT_STATE_ROOT) || access(link, F_OK) == 0)
        return;
    if (file_make_directories(LINKS, 0755) == 0 && symlink(root, link) == 0)
        forget_missing();
}

/* A container's state names the runsc that root will run. A link outlives its directory, and in
 * /tmp anyone can then make another of that name. */
static bool is_roots_alone(struct arena *arena, const char *real)
{
    for (const char *path = real;; path = path_parent(arena, path)) {
        struct stat status;
        if (lstat(path, &status) < 0 || status.st_uid != 0)
            return false;
        bool sticky_parent = path != real && status.st_mode & S_ISVTX;
        if (status.st_mode & (S_IWGRP | S_IWOTH) && !sticky_parent)
            return false;
        if (text_is(path, "/"))
            return true;
    }
}

static void add_root(struct json *roots, const char *path, bool given)
{
    FREED char *real = realpath(path, NULL);
    if (!real)
        return;
    JSON_FOREACH(root, roots)
        if (text_is(root->text, real))
            return;
    if (given || is_roots_alone(roots->arena, real))
        json_add_string(roots, NULL, real);
    else
        program_warn("skipped %s, which others than root can write or replace", real);
}

static void add_matches(struct json *roots, const char *pattern)
{
    CLEANUP(globfree) glob_t paths = { 0 };
    glob(pattern, 0, NULL, &paths);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        add_root(roots, paths.gl_pathv[i], false);
}

const char **roots_list(struct arena *arena, const char *first)
{
    struct json *roots = json_new(arena, JSON_ARRAY);
    add_root(roots, first, true);
    for (size_t i = 0; i < LENGTH(usual_roots); i++)
        add_matches(roots, usual_roots[i]);
    add_matches(roots, LINKS "/*");
    return json_as_strings(arena, roots);
}

/* Only an engine's random id can be shortened. Of ids that people choose, one may start another. */
static bool is_short_for(const char *given, const char *id)
{
    return strlen(given) >= SHORT_ID_MIN && text_after(id, given) && strlen(id) == LONG_ID_SIZE &&
           strspn(id, "0123456789abcdef") == LONG_ID_SIZE;
}

int roots_open(struct arena *arena, const char *first, const char *id, struct state *ret,
               struct error *err)
{
    const char *found_root = NULL, *found_id = NULL;
    for (const char **root = roots_list(arena, first); *root; root++) {
        for (const char **other = state_list(arena, *root); *other; other++) {
            if (!text_is(*other, id) && !is_short_for(id, *other))
                continue;
            if (found_id)
                return fail(err, -ENOTUNIQ,
                            "%s could be %s in %s, or %s in %s: give --root and the whole id", id,
                            found_id, found_root, *other, *root);
            found_root = *root;
            found_id = *other;
        }
    }
    if (!found_id)
        return fail(err, -ENOENT, "container %s does not exist", id);
    return state_open(arena, found_root, found_id, ret, err);
}
