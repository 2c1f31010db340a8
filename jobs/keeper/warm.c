#include "jobs/keeper/warm.h"

#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "jobs/keeper/snapshot.h"

#define MANIFEST "manifest.json"
#define FAILURES "/run/runmoat/cache/warm"
#define PRELOAD_USEC (240 * USEC_PER_SEC)

enum {
    WARM_VERSION = 1,
    RETRY_SECONDS = 60
};

struct warm {
    struct job_sandbox *sandbox;
    const struct offer *offer;
    const char *path, *snapshot;
    const char *key;     /* all of the offer that goes into it */
    const char *failure; /* a file that says why it could not be made, if it could not */
    int lock;
};

static const char *make_key(const struct job_sandbox *sandbox, const struct offer *offer)
{
    BUFFER(text);
    struct json *all = json_new(sandbox->arena, JSON_ARRAY);
    json_add_uint(all, NULL, WARM_VERSION);
    json_add_uint(all, NULL, offer->edition);
    json_add_string(all, NULL, offer->preload);
    json_add_string(all, NULL, sandbox->rootfs);
    json_add_copy(all, NULL, sandbox->env);
    json_add_copy(all, NULL, offer->profile->resolved);
    json_write(&text, all);
    return arena_strdup(sandbox->arena, text.data);
}

static bool is_current(const struct warm *warm)
{
    struct json *manifest;
    struct error ignored;
    return json_load(warm->sandbox->arena, warm->lock, "snapshot/" MANIFEST, 16 * MIB, &manifest,
                     &ignored) == 0 &&
           text_is(json_get_string(manifest, "key"), warm->key) &&
           job_snapshot_has_whole_files(warm->snapshot, manifest) &&
           !job_snapshot_find_flaw(warm->sandbox, warm->snapshot, manifest);
}

/* It goes on record like any sandbox, since it runs the root's code. */
static int preload(struct job_sandbox *model, const char *modules, struct error *err)
{
    const struct order order = { ORDER_SESSION };
    struct job_plan plan;
    int r = plan_sandbox(model, NULL, err);
    if (r >= 0)
        r = plan_order(model, &order, &plan, err);
    if (r < 0)
        return r;
    plan.recorded.limits.time = PRELOAD_USEC;
    r = job_sandbox_boot(model, err);
    if (r >= 0)
        r = job_sandbox_take(model, &order, &plan, err);
    if (r >= 0)
        r = job_sandbox_start(model, &order, &plan, err);
    if (r >= 0)
        r = job_sandbox_tell_interpreter(model, "preload", modules, PRELOAD_USEC, err);
    return r < 0 ? fail_within(err, r, "cannot preload %s", modules) : 0;
}

static int store(const struct warm *warm, const struct job_sandbox *model, struct error *err)
{
    BUFFER(text);
    struct json *manifest = json_new(model->arena, JSON_OBJECT);
    json_add_string(manifest, "key", warm->key);
    int r = mkdir(warm->snapshot, 0700) < 0
                ? fail_errno(err, "cannot make %s", warm->snapshot)
                : job_snapshot_memory(model, warm->snapshot, SNAPSHOT_STRICT | SNAPSHOT_CACHE,
                                      manifest, err);
    if (r >= 0)
        r = job_snapshot_files(model, warm->snapshot, UINT64_MAX, manifest, err);
    if (r < 0)
        return r;
    json_write(&text, manifest);
    r = file_replace(warm->lock, "snapshot/" MANIFEST, 0600, text.data, text.size);
    return r < 0 ? fail_code(err, r, "cannot write to %s", warm->snapshot) : 0;
}

/* Or with a full disk, every job would wait its turn to import the modules in vain. */
static bool has_just_failed(const struct warm *warm, struct error *err)
{
    BUFFER(text);
    struct stat status;
    if (stat(warm->failure, &status) < 0 || time(NULL) - status.st_mtime > RETRY_SECONDS ||
        file_read(AT_FDCWD, warm->failure, MIB, &text) < 0 ||
        !text_after(buffer_text(&text), warm->key))
        return false;
    error_set(err, "%s", text_after(text.data, warm->key));
    return true;
}

static void note_failure(const struct warm *warm, const struct error *err)
{
    const char *text = arena_printf(warm->sandbox->arena, "%s%s", warm->key, err->text);
    if (file_make_directories(FAILURES, 0700) < 0 ||
        file_replace(AT_FDCWD, warm->failure, 0600, text, strlen(text)) < 0)
        return; /* only slower */
}

/* Gives 1 if the modules are fine, but the snapshot could not be made. */
static int make(const struct warm *warm, struct error *err)
{
    struct job_sandbox model = *warm->sandbox;
    model.id = arena_printf(model.arena, "preload-%08x%08x", arc4random(), arc4random());
    model.bundle = (struct bundle){ .rootfs = -1 };
    model.preloads = true;
    model.pooled = false;
    model.owner = 0;
    model.profile.limits.time = PRELOAD_USEC;
    file_remove_tree(AT_FDCWD, warm->snapshot);
    int r = preload(&model, warm->offer->preload, err);
    if (r >= 0 && store(warm, &model, err) < 0) {
        file_remove_tree(AT_FDCWD, warm->snapshot);
        note_failure(warm, err);
        r = 1;
    }
    job_sandbox_destroy(&model);
    return r;
}

static int take_lock(const struct warm *warm, int how, struct error *err)
{
    if (warm->lock >= 0 && TEMP_FAILURE_RETRY(flock(warm->lock, how)) == 0)
        return 0;
    error_set_cause(err, warm->lock < 0 ? warm->lock : errno, "cannot lock %s", warm->path);
    return 1;
}

/* Returns as `make` does, and on 0 holds a lock. */
static int provide(const struct warm *warm, struct error *err)
{
    int r = take_lock(warm, LOCK_SH, err);
    if (r != 0 || is_current(warm))
        return r;
    r = take_lock(warm, LOCK_EX, err);
    if (r == 0 && !is_current(warm))
        r = has_just_failed(warm, err) ? 1 : make(warm, err);
    /* Another keeper may replace it in between, and then it is no older. */
    return r != 0 ? r : take_lock(warm, LOCK_SH, err);
}

int warm_boot(struct job_sandbox *sandbox, const struct offer *offer, struct error *err)
{
    struct arena *arena = sandbox->arena;
    const char *kind = sandbox->kind == ORDER_JOB ? "job" : "session";
    const char *path = arena_printf(arena, WARM_DIRECTORY "/%s/%s", offer->pool, kind);
    sandbox->rehearses = true;
    int r = plan_sandbox(sandbox, NULL, err);
    if (r < 0)
        return r;
    r = file_make_directories(path, 0700);
    CLOSED int lock = r < 0 ? r : file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0, 0);
    const struct warm warm = { sandbox,
                               offer,
                               path,
                               path_from(arena, path, "snapshot"),
                               make_key(sandbox, offer),
                               arena_printf(arena, FAILURES "/%s.%s", offer->pool, kind),
                               lock };
    r = provide(&warm, err);
    if (r < 0 || (r == 0 && job_snapshot_restore(sandbox, warm.snapshot, true, err) >= 0))
        return r;

    sandbox->cold_because = arena_printf(arena, "%.300s", err->text);
    if (lock >= 0)
        unlinkat(lock, "snapshot/" MANIFEST, 0); /* so that the next keeper makes another */
    fd_close(&lock);
    bundle_close(&sandbox->bundle);
    r = plan_sandbox(sandbox, NULL, err);
    if (r >= 0)
        r = job_sandbox_boot(sandbox, err);
    return r < 0 ? r : job_sandbox_await_boot(sandbox, err);
}
