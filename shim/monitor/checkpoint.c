/* Writes the memory of a session's sandbox to its keeper's directory (shim/snapshot.h).
 *
 *     our helpers leave the guest ──> runsc pause ──> runsc checkpoint ──> the lists
 *
 * It stays paused, also after a failure, so that the keeper can pack the files as the memory knows
 * them. The keeper then sends "resume" or "sleep". */
#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "shim/monitor/sandbox.h"

#define LOOK_USEC (2 * USEC_PER_MS)
#define HELPERS_USEC (20 * USEC_PER_SEC)

struct checkpoint {
    char directory[PATH_MAX];
    uint64_t deadline;
    bool thorough;
};

/* Once it is ending, monitor_finish answers. */
static void conclude(struct monitor *monitor, int result, const struct error *err)
{
    if (monitor->phase == PHASE_PAUSED)
        requests_complete(monitor, SMALLER(result, 0), err);
}

static void on_listed(struct monitor *monitor, const struct outcome *outcome)
{
    conclude(monitor, outcome->result, outcome->err);
}

static int write_list(const struct sandbox *sandbox, const char *name, const struct buffer *list,
                      struct error *err)
{
    ARENA(arena);
    const char *path = path_from(&arena, sandbox->checkpoint->directory, name);
    int r = file_replace(AT_FDCWD, path, 0600, list->data, list->size);
    return r < 0 ? fail_code(err, r, "cannot write %s", path) : 0;
}

/* So that the keeper can tell whether the root has changed beneath the image. */
static int list_used_files(void *context, struct error *err)
{
    ARENA(arena);
    BUFFER(list);
    const struct sandbox *sandbox = context;
    DIR *entries = opendir(arena_printf(&arena, "/proc/%d/fd", sandbox->gvisor));
    if (!entries)
        return fail_errno(err, "cannot list gVisor's files");
    for (const struct dirent *entry;
         list.size < SNAPSHOT_LIST_MAX - PATH_MAX && (entry = readdir(entries));) {
        char link[PATH_MAX] = "";
        if (readlinkat(dirfd(entries), entry->d_name, link, sizeof(link) - 1) <= 0)
            continue;
        struct span path = runsc_guest_path(link);
        if (path.size == 0)
            continue;
        buffer_append(&list, path.data, path.size);
        buffer_append(&list, "", 1);
    }
    closedir(entries);
    return write_list(sandbox, SNAPSHOT_USED, &list, err);
}

static void on_saved(struct monitor *monitor, const struct outcome *outcome)
{
    BUFFER(names);
    struct sandbox *sandbox = sandbox_of(monitor);
    int r = outcome->result;
    if (r < 0)
        runsc_explain_checkpoint(outcome->process, outcome->err);
    if (r >= 0 && !sandbox->network)
        return;
    if (r >= 0) {
        network_get_names(sandbox->network, &names);
        r = write_list(sandbox, SNAPSHOT_NAMES, &names, outcome->err);
    }
    if (r >= 0 && !sandbox->checkpoint->thorough)
        r = task_call(monitor, list_used_files, sandbox, on_listed, outcome->err);
    if (r < 0 || sandbox->checkpoint->thorough)
        conclude(monitor, r, outcome->err);
}

static void save(struct monitor *monitor, const struct outcome *outcome)
{
    struct runsc_task task;
    const char *directory = sandbox_of(monitor)->checkpoint->directory;
    int r = outcome->result;
    if (r >= 0 && monitor->phase != PHASE_PAUSED)
        return;
    if (r >= 0)
        r = runsc_checkpoint(&monitor->runsc, directory, &task, outcome->err);
    if (r < 0)
        conclude(monitor, r, outcome->err);
    else
        task_watch(monitor, &task, on_saved, TASK_LONG);
}

/* gVisor empties its cache of files for a checkpoint, so a list from before has those too. */
static void on_frozen(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    if (outcome->result < 0 || !sandbox->checkpoint->thorough)
        save(monitor, outcome);
    else if (task_call(monitor, list_used_files, sandbox, save, outcome->err) < 0)
        conclude(monitor, -EIO, outcome->err);
}

/* A helper in the guest holds descriptors of the host's, which no image can. */
static int freeze(UNUSED sd_event_source *source, UNUSED uint64_t due, void *context)
{
    struct monitor *monitor = context;
    struct runsc_task task;
    struct error err;
    uint64_t now = clock_boot_usec();
    bool busy = false;
    for (const struct task *other = monitor->tasks; other; other = other->next)
        busy |= other->process.verb != NULL;
    if (monitor->phase != PHASE_PAUSED)
        return 0;
    if (busy && (now > sandbox_of(monitor)->checkpoint->deadline ||
                 monitor_at(monitor, now + LOOK_USEC, freeze) < 0))
        conclude(monitor, fail(&err, -EBUSY, "a helper of runmoat's in the sandbox does not end"),
                 &err);
    else if (!busy && runsc_set_paused(&monitor->runsc, true, &task, &err) < 0)
        conclude(monitor, -EIO, &err);
    else if (!busy)
        task_watch(monitor, &task, on_frozen, TASK_BRIEF);
    return 0;
}

int checkpoint_save(const struct request *request, struct error *err)
{
    struct monitor *monitor = request->monitor;
    struct sandbox *sandbox = sandbox_of(monitor);
    const char *directory = json_get_string(request->message, "directory");
    if (!monitor->uses_agent || !directory || strlen(directory) >= PATH_MAX)
        return fail(err, -EINVAL, "only a keeper can have its sandbox checkpointed");
    if (!sandbox->checkpoint)
        sandbox->checkpoint = arena_new(monitor->state->arena, struct checkpoint);
    memcpy(sandbox->checkpoint->directory, directory, strlen(directory) + 1);
    sandbox->checkpoint->deadline = clock_boot_usec() + HELPERS_USEC;
    sandbox->checkpoint->thorough = json_get_bool(request->message, "thorough");
    if (monitor_at(monitor, 0, freeze) < 0)
        return fail(err, -EIO, "cannot start the checkpoint");
    monitor_set_phase(monitor, PHASE_PAUSED);
    memory_dismiss_killer(sandbox);
    return ANSWER_LATER;
}

int checkpoint_sleep(const struct request *request, UNUSED struct error *err)
{
    monitor_stop(request->monitor, REASON_SLEPT, NULL);
    return 0;
}
