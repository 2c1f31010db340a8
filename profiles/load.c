/* Finds a profile's files, checks who could have written them, and follows "extends". */
#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "profiles/layer.h"

enum {
    PROFILE_SIZE_MAX = 1024 * 1024,
    PROFILE_NAME_MAX = 64,
    EXTENDS_MAX = 16
};

struct layer {
    const char *name;
    const char *path;      /* NULL if it is shipped */
    const char *real_path; /* with links followed */
    struct json *tree;
};

static bool is_profile_name(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return size > 0 && size <= PROFILE_NAME_MAX && !name[size] && name[0] != '.';
}

/* A caller other than root may trust its own files, which often have a group of its own. */
static bool others_can_write(const struct stat *status)
{
    if (status->st_uid != 0 && status->st_uid == geteuid())
        return status->st_mode & S_IWOTH;
    return status->st_uid != 0 || status->st_mode & (S_IWGRP | S_IWOTH);
}

static int fail_writable(const char *path, struct error *err)
{
    return fail(err, -EPERM, "others than root can write %s (chown it to root, and chmod go-w it)",
                path);
}

/* Whoever can write a directory can replace all that is beneath it, unless it is sticky. */
static int check_directories(struct arena *arena, const char *file, struct error *err)
{
    FREED char *real = realpath(path_parent(arena, file), NULL);
    if (!real)
        return errno == ENOENT ? 0 : fail_errno(err, "cannot open its directory");
    for (const char *path = real;; path = path_parent(arena, path)) {
        struct stat status;
        if (stat(path, &status) < 0)
            return fail_errno(err, "cannot examine %s", path);
        if (status.st_mode & S_ISVTX && !text_is(path, PROFILE_DIRECTORY))
            status.st_mode &= ~(mode_t)(S_IWGRP | S_IWOTH);
        if (others_can_write(&status))
            return fail_writable(path, err);
        if (text_is(path, "/"))
            return 0;
    }
}

/* Gives -ENOENT only if nothing has that name: a broken link must not select the shipped one. */
static int read_layer(struct arena *arena, struct layer *layer, struct error *err)
{
    int r = check_directories(arena, layer->path, err);
    if (r < 0)
        return r;
    struct stat status;
    if (lstat(layer->path, &status) < 0)
        return fail_errno(err, "cannot open it");
    CLOSED int located = file_open(AT_FDCWD, layer->path, O_PATH, 0, 0);
    if (located < 0)
        return fail(err, -EIO, "cannot follow the link: %s", error_describe(located));
    layer->real_path = file_real_path(arena, located);
    if (!layer->real_path || fstat(located, &status) < 0 || !S_ISREG(status.st_mode))
        return fail(err, -EINVAL, "is not a regular file");
    if (others_can_write(&status))
        return fail_writable("it", err);
    r = check_directories(arena, layer->real_path, err);
    if (r < 0)
        return r;

    BUFFER(text);
    CLOSED int fd = file_reopen_regular(located);
    r = fd < 0 ? fd : fd_read_all(fd, PROFILE_SIZE_MAX, &text);
    if (r == -EFBIG)
        return fail(err, r, "is larger than the limit of %s", format_size(PROFILE_SIZE_MAX).text);
    if (r < 0)
        return fail(err, -EIO, "cannot read it: %s", error_describe(r));
    return profile_parse_layer(arena, span_of(buffer_text(&text), text.size), &layer->tree, err);
}

static int open_file(struct arena *arena, const char *name, const char *path, struct layer *ret,
                     struct error *err)
{
    *ret = (struct layer){ .name = name, .path = path };
    int r = read_layer(arena, ret, err);
    return r < 0 ? fail_within(err, r, "%s", path) : 0;
}

static int open_shipped(struct arena *arena, const char *name, struct layer *ret, struct error *err)
{
    const char *text = profile_shipped_text(name);
    if (!text)
        return fail(err, -ENOENT,
                    "no profile is named \"%s\", in " PROFILE_DIRECTORY " or shipped (see runmoat "
                    "profile list; a path needs a slash, as in ./my.json)",
                    name);
    *ret = (struct layer){ .name = name };
    return profile_parse_layer(arena, span_of_text(text), &ret->tree, err);
}

/* `child` is the layer that extends it, or NULL. A shipped profile extends only shipped ones, so it
 * means the same on every host, and a file that extends its own name gets the shipped one. */
static int open_layer(struct arena *arena, const char *name, const struct layer *child,
                      struct layer *ret, struct error *err)
{
    if (strchr(name, '/')) {
        const char *path = child ? path_from(arena, path_parent(arena, child->path), name) : name;
        return open_file(arena, name, path, ret, err);
    }
    if (!is_profile_name(name))
        return fail(err, -EINVAL, "\"%.80s\" is not a profile's name", name);
    if (child && !child->path)
        return open_shipped(arena, name, ret, err);
    int r =
        open_file(arena, name, arena_printf(arena, PROFILE_DIRECTORY "/%s.json", name), ret, err);
    if (r == -ENOENT || (r >= 0 && child && text_is(ret->real_path, child->real_path) &&
                         profile_shipped_text(name)))
        return open_shipped(arena, name, ret, err);
    return r;
}

/* Opens the layer that chain[count - 1] extends. */
static int open_parent(struct arena *arena, struct layer *chain, size_t count, struct error *err)
{
    const struct layer *child = &chain[count - 1];
    const struct json *extends = json_get(child->tree, "extends");
    int r = count == EXTENDS_MAX
                ? fail(err, -ELOOP, "more than %d profiles extend each other", EXTENDS_MAX)
                : open_layer(arena, extends ? extends->text : "default", child, &chain[count], err);
    for (size_t i = 0; r >= 0 && i < count; i++)
        if (text_is(chain[i].real_path, chain[count].real_path))
            r = fail(err, -ELOOP, "\"%s\" ends up extending itself", chain[i].name);
    const char *file = child->path ?: child->name;
    if (r < 0 && extends)
        return fail_within(err, r, "%s: line %u: extends", file, extends->line);
    return r < 0 ? fail_within(err, r, "%s: with no \"extends\", it extends \"default\"", file) : 0;
}

int profile_load(struct arena *arena, const char *name, struct profile *ret, struct error *err)
{
    struct layer chain[EXTENDS_MAX];
    size_t count = 1;
    int r = open_layer(arena, name, NULL, &chain[0], err);
    while (r >= 0 && (chain[count - 1].path || !text_is(chain[count - 1].name, "default")))
        r = open_parent(arena, chain, count++, err);
    if (r < 0)
        return r;

    struct profile profile = { 0 };
    while (count-- > 0) {
        r = profile_apply_layer(arena, profile.resolved, chain[count].tree, &profile, err);
        if (r < 0)
            return fail_within(err, r, "%s", chain[count].path ?: chain[count].name);
    }
    profile.name = name;
    profile.path = chain[0].path;
    *ret = profile;
    return 0;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

int profile_list(struct arena *arena, const char *const **ret, struct error *err)
{
    DIR *directory = opendir(PROFILE_DIRECTORY);
    if (!directory && errno != ENOENT)
        return fail_errno(err, "cannot read " PROFILE_DIRECTORY);
    struct json *names = json_new(arena, JSON_ARRAY);
    for (size_t i = 0; profile_shipped_name(i); i++)
        json_add_string(names, NULL, profile_shipped_name(i));
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (!text_ends_with(entry->d_name, ".json"))
            continue;
        char *name = arena_copy(arena, entry->d_name, strlen(entry->d_name) - strlen(".json"));
        if (is_profile_name(name) && !profile_shipped_text(name))
            json_add_string(names, NULL, name);
    }
    if (directory)
        closedir(directory);
    const char **sorted = json_as_strings(arena, names);
    qsort((void *)sorted, names->count, sizeof(*sorted), compare_names);
    *ret = sorted;
    return 0;
}
