#include "jobs/keeper/image.h"

#include <inttypes.h>
#include <sha2.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "jobs/keeper/helper.h"
#include "jobs/protocol/offer.h"

#define DRAFT IMAGE_CACHE "/draft"

enum {
    INSPECT_TIMEOUT_MS = 60 * 1000,
    UNPACK_TIMEOUT_MS = 60 * 60 * 1000
};

struct image {
    struct arena *arena;
    const char *key;
    const char *docker, *docker_id; /* NULL for an archive */
    int archive;
};

/* Hashing the content would cost each job as much as unpacking it. Any write changes the ctime. */
static int identify_archive(struct image *image, const char *path, struct error *err)
{
    struct stat status;
    CLOSED int located = file_open(AT_FDCWD, path, O_PATH, 0, 0);
    image->archive = located < 0 ? located : file_reopen_regular(located);
    if (image->archive < 0 || fstat(image->archive, &status) < 0)
        return fail(err, -EINVAL, "cannot open it as a regular file");
    image->key = arena_printf(image->arena, "file-%jx-%jx-%jx-%jx.%lx", (uintmax_t)status.st_dev,
                              (uintmax_t)status.st_ino, (uintmax_t)status.st_size,
                              (uintmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return 0;
}

static int identify_in_docker(struct image *image, const char *name, struct error *err)
{
    BUFFER(output);
    image->docker = program_find(image->arena, "docker");
    if (!image->docker)
        return fail(err, -ENOENT, "docker is not installed (name an archive by a path, as in ./%s)",
                    "image.tar");
    const struct spawn spawn = { .argv = (const char *[]){ image->docker, "image", "inspect",
                                                           "--format={{.Id}}", "--", name, NULL } };
    int r = process_run(&spawn, INSPECT_TIMEOUT_MS, &output, err);
    if (r < 0)
        return r;
    const char *hex = text_after(buffer_text(&output), "sha256:");
    if (!hex || strspn(hex, "0123456789abcdef") != SHA256_DIGEST_STRING_LENGTH - 1)
        return fail(err, -EBADMSG, "docker gave no id for it");
    image->docker_id = arena_printf(image->arena, "sha256:%.64s", hex);
    image->key = arena_printf(image->arena, "docker-%.64s", hex);
    return 0;
}

static int save_from_docker(struct image *image, struct error *err)
{
    const char *path = DRAFT "/saved.tar";
    const struct spawn spawn = { .argv = (const char *[]){ image->docker, "image", "save", "-o",
                                                           path, image->docker_id, NULL } };
    int r = process_run(&spawn, UNPACK_TIMEOUT_MS, NULL, err);
    if (r < 0)
        return r;
    image->archive = file_open(AT_FDCWD, path, O_RDONLY, 0, 0);
    unlink(path);
    return image->archive < 0 ? fail_code(err, image->archive, "cannot open %s", path) : 0;
}

static int fill_draft(struct image *image, const struct job_policy *policy, struct error *err)
{
    /* Through its links an archive can make a tree too deep to remove. It must not block others. */
    if (file_remove_tree(AT_FDCWD, DRAFT) < 0)
        rename(DRAFT, arena_printf(image->arena, DRAFT "-%08x", arc4random()));
    if (mkdir(DRAFT, 0700) < 0 || mkdir(DRAFT "/rootfs", 0755) < 0)
        return fail_errno(err, "cannot make " DRAFT);
    int r = image->docker ? save_from_docker(image, err) : 0;
    if (r < 0)
        return r;
    CLOSED int root = file_open(AT_FDCWD, DRAFT "/rootfs", O_RDONLY | O_DIRECTORY, 0, 0);
    struct json *arguments = json_new(image->arena, JSON_OBJECT), *settings;
    json_add_uint(arguments, "size", policy->image_size);
    r = helper_run("runmoat-unpack", arguments, &(struct fd_list){ { image->archive }, 1 }, root,
                   UNPACK_TIMEOUT_MS, &settings, err);
    if (r < 0)
        return r;
    BUFFER(text);
    json_write(&text, settings);
    r = file_replace(AT_FDCWD, DRAFT "/settings.json", 0600, text.data, text.size);
    /* Or a crash could leave a finished name on files that never reached the disk. */
    if (r >= 0 && syncfs(root) < 0)
        r = negative_errno();
    return r < 0 ? fail_code(err, r, "cannot write to " IMAGE_CACHE) : 0;
}

/* One at a time, so that callers who want the same image wait for one unpacking. */
static int unpack(struct image *image, const char *place, const struct job_policy *policy,
                  struct error *err)
{
    int r = file_make_directories(IMAGE_CACHE, 0700);
    CLOSED int lock = r < 0 ? r : file_open(AT_FDCWD, IMAGE_CACHE, O_RDONLY | O_DIRECTORY, 0, 0);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot open " IMAGE_CACHE);
    if (access(place, F_OK) == 0)
        return 0;
    r = fill_draft(image, policy, err);
    if (r >= 0 && rename(DRAFT, place) < 0)
        r = fail_errno(err, "cannot make %s", place);
    file_remove_tree(AT_FDCWD, DRAFT);
    return r;
}

int image_provide(struct arena *arena, const char *name, const struct job_policy *policy,
                  const char **ret_rootfs, struct json *env, struct error *err)
{
    struct image image = { arena, "", .archive = -1 };
    struct json *settings = NULL;
    int r = image_is_archive(name) ? identify_archive(&image, name, err)
                                   : identify_in_docker(&image, name, err);
    const char *place = path_from(arena, IMAGE_CACHE, image.key);
    if (r >= 0 && access(place, F_OK) < 0)
        r = unpack(&image, place, policy, err);
    fd_close(&image.archive);
    if (r >= 0)
        r = json_load(arena, AT_FDCWD, path_from(arena, place, "settings.json"), MIB, &settings,
                      err);
    if (r < 0)
        return fail_within(err, r, "image %s", name);
    JSON_FOREACH(variable, json_get(settings, "env"))
        json_add_string(env, NULL, json_as_string(variable));
    *ret_rootfs = path_from(arena, place, "rootfs");
    return 0;
}
