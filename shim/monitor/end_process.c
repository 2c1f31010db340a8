#include "shim/monitor/end_process.h"

#include <dirent.h>
#include <signal.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/process.h"
#include "base/units.h"
#include "shim/stage.h"

enum {
    POLL_USEC = 20000,
    PID_POLLS = 1500,
    ENDER_TIMEOUT_MS = 5000
};

pid_t exec_guest_pid(const char *pid_file)
{
    BUFFER(text);
    uint64_t pid;
    if (file_read(AT_FDCWD, pid_file, 32, &text) < 0 || !parse_uint(buffer_text(&text), &pid))
        return 0;
    return pid <= INT32_MAX ? (pid_t)pid : 0;
}

/* As root, since the workload's user may be at its process limit. */
static void describe_ender(struct buffer *out, pid_t leader)
{
    static const char *const needs[] = { "CAP_KILL", NULL };
    ARENA(arena);
    struct json *process = json_new(&arena, JSON_OBJECT);
    json_add_strings(
        process, "args",
        (const char *[]){ GUEST_LAUNCHER, "--end", arena_printf(&arena, "%d", leader), NULL });
    json_add_strings(process, "env", (const char *[]){ "HOME=/", NULL });
    json_add_string(process, "cwd", "/");
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", 0);
    json_add_uint(user, "gid", 0);
    struct json *capabilities = json_add_object(process, "capabilities");
    json_add_strings(capabilities, "bounding", needs);
    json_add_strings(capabilities, "permitted", needs);
    json_add_strings(capabilities, "effective", needs);
    json_write(out, process);
}

static void end_exec(const struct runsc *runsc, pid_t leader)
{
    struct error ignored;
    struct runsc_task task = RUNSC_NO_TASK;
    /* runsc gives the pid in the sandbox's first pid namespace, which a member does not see. */
    if (!runsc->member) {
        BUFFER(process);
        describe_ender(&process, leader);
        if (runsc_exec(runsc, span_of(process.data, process.size), (int[]){ -1, -1, -1 }, false,
                       NULL, &task, &ignored) == 0)
            process_wait(task.pid, ENDER_TIMEOUT_MS);
    }
    /* From outside as well, since a workload that is root could have stopped the ender. */
    if (runsc_signal(runsc, SIGKILL, leader, &task, &ignored) == 0)
        process_wait(task.pid, -1);
}

/* Returns 0 in the child, which holds none of the monitor's streams or sockets. */
static pid_t fork_ender(void)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? negative_errno() : pid;
    close_range(0, ~0U, 0);
    if (!fd_fill_stdio())
        _exit(1);
    return 0;
}

int end_process_of_exec(const struct monitor *monitor, const char *member, const char *name)
{
    pid_t child = fork_ender();
    if (child != 0)
        return SMALLER(child, 0);

    ARENA(arena);
    struct runsc runsc = monitor->runsc;
    runsc.member = member;
    const char *pid_file = path_from(&arena, STAGE_EXECS, name);
    for (int poll = 0; poll < PID_POLLS && exec_guest_pid(pid_file) == 0; poll++)
        usleep(POLL_USEC);
    pid_t leader = exec_guest_pid(pid_file);
    unlink(pid_file);
    while (monitor->state->ledger->status == STATUS_PAUSED)
        usleep(POLL_USEC);
    if (leader > 0)
        end_exec(&runsc, leader);
    _exit(0);
}

int end_process_of_member(const struct monitor *monitor, const char *member)
{
    pid_t child = fork_ender();
    if (child != 0)
        return SMALLER(child, 0);

    struct error ignored;
    struct runsc runsc = monitor->runsc;
    runsc.member = member;
    int r = runsc_delete(&runsc, &ignored);
    stage_remove_container(member);
    _exit(r < 0);
}

void end_process_of_others(void)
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
