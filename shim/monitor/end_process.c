/* Ending part of a sandbox from its monitor. That takes several runsc calls, so a child does it. */
#include <dirent.h>
#include <unistd.h>

#include "base/process.h"
#include "base/units.h"
#include "shim/monitor/sandbox.h"
#include "shim/stage.h"

enum {
    ENDER_TIMEOUT_MS = 5000
};

struct victim {
    struct runsc runsc;
    pid_t pid;
};

static int end_exec(void *context, struct error *err)
{
    const struct victim *victim = context;
    struct runsc_task task;
    /* runsc gives the pid in the sandbox's first pid namespace, which a member does not see. */
    if (!victim->runsc.member &&
        runsc_run_launcher(&victim->runsc, "--end", victim->pid, &task, err) == 0)
        process_wait(task.pid, ENDER_TIMEOUT_MS);
    /* From outside as well, since a workload that is root could have stopped the launcher. */
    int r = runsc_signal(&victim->runsc, SIGKILL, victim->pid, &task, err);
    return r < 0 ? r : runsc_await(&task, err);
}

static int end_member(void *context, struct error *err)
{
    const struct victim *victim = context;
    int r = runsc_delete(&victim->runsc, err);
    stage_remove_container(victim->runsc.member);
    return r;
}

/* Both fail for a process that has ended by itself. */
static void on_ended(UNUSED struct monitor *monitor, UNUSED const struct outcome *outcome)
{
}

void end_process(struct monitor *monitor, const char *member, pid_t pid)
{
    struct error ignored;
    struct victim victim = { monitor->runsc, pid };
    victim.runsc.member = member;
    if (task_call(monitor, pid > 0 ? end_exec : end_member, &victim, on_ended, &ignored) < 0)
        monitor_stop(monitor, REASON_ERROR, "could not end one process alone, so ended them all");
}

void end_visiting_processes(void)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    /* Their session's leader is outside our pid namespace, so it shows as 0. */
    for (struct dirent *entry; (entry = readdir(processes));) {
        uint64_t pid;
        if (parse_uint(entry->d_name, &pid) && pid > 1 && getsid((pid_t)pid) == 0)
            kill((pid_t)pid, SIGKILL);
    }
    closedir(processes);
}
