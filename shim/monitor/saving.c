/* Saves a container's files at its end, and tells the caller whenever they will not last. */
#include <string.h>

#include "cli/exit_status.h"
#include "shim/monitor/sandbox.h"

#define REMEDY "(an operator can set filesystem.keep, as the dev profile does)"

enum {
    ATTEMPTS_MAX = 3
};

void saving_announce(struct sandbox *sandbox)
{
    struct monitor *monitor = &sandbox->monitor;
    const struct plan *plan = sandbox->plan;
    if (plan->builds && !plan->layer)
        monitor_notice(monitor, "this build step's files are discarded, so its layer of the image "
                                "will be empty " REMEDY);
    /* A job and a pod's container are never started again or committed, under any runtime. */
    if (monitor->profile->keep_files && !plan->layer && plan->engine == ENGINE_NONE &&
        !monitor->uses_agent)
        monitor_notice(monitor, "files are discarded when this container ends: filesystem.keep "
                                "works only in a layer of Docker's or Podman's");
    if (sandbox->keep.was_unsaved)
        monitor_notice(monitor, "the last run's changes were not all saved: each file is whole, "
                                "but some are missing or as they were before that run");
    if (sandbox->keep.left_out)
        monitor_notice(monitor, "not loaded: %s", sandbox->keep.left_out);
}

/* A pause is all that a runtime sees of a commit. */
void saving_note_pause(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    if (plan->layer || sandbox->told_of_commit ||
        (plan->engine != ENGINE_DOCKER && plan->engine != ENGINE_PODMAN))
        return;
    sandbox->told_of_commit = true;
    monitor_notice(&sandbox->monitor,
                   "paused; if that is for a commit, the image will lack this container's "
                   "changes " REMEDY);
}

/* `failure` and `left_out` may be NULL. */
static void conclude(struct sandbox *sandbox, const char *failure, const char *left_out)
{
    struct monitor *monitor = &sandbox->monitor;
    int status = sandbox->saving.status;
    /* A signal or a limit that came during the save is not what ended the workload. */
    *monitor->reason = sandbox->saving.reason;
    json_add_string(sandbox->totals, "not_kept", failure ?: left_out);
    if (failure)
        monitor_notice(monitor, "the container's files were not all saved: %s", failure);
    else if (left_out)
        monitor_notice(monitor, "not kept: %s", left_out);
    /* So that a build stops. */
    monitor_finish(monitor, failure && status == 0 ? EXIT_RUNMOAT_FAILED : status, 0);
}

static task_done on_saved;

static void save(struct sandbox *sandbox)
{
    struct runsc_task saver;
    struct error err;
    bool again = sandbox->saving.attempts++ > 0;
    if (keep_start_save(&sandbox->keep, sandbox->monitor.state->id, again, &saver, &err) < 0)
        conclude(sandbox, err.text, NULL);
    else
        task_watch(&sandbox->monitor, &saver, on_saved, TASK_LONG);
}

static void on_saved(struct monitor *monitor, const struct outcome *outcome)
{
    struct sandbox *sandbox = sandbox_of(monitor);
    /* The clock's backstop and the memory limit kill it like any other process. */
    if (outcome->signalled && sandbox->saving.attempts < ATTEMPTS_MAX) {
        save(sandbox);
    } else if (outcome->result < 0) {
        outcome->err->text[strcspn(outcome->err->text, "\n")] = '\0';
        conclude(sandbox, outcome->err->text, NULL);
    } else {
        conclude(sandbox, NULL, keep_left_out(monitor->state->arena, outcome->process));
    }
}

void saving_finish(struct sandbox *sandbox, int status)
{
    if (!sandbox->plan->layer) {
        monitor_finish(&sandbox->monitor, status, 0);
    } else if (sandbox->saving.attempts == 0) {
        sandbox->saving.status = status;
        sandbox->saving.reason = *sandbox->monitor.reason;
        save(sandbox);
    }
}
