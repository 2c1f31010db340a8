#include "shim/monitor/task.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/units.h"

#define BRIEF_USEC (120 * USEC_PER_SEC)

static int on_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    kill(((struct task *)context)->process.pid, SIGKILL);
    return 0;
}

struct task *task_watch(struct monitor *monitor, const struct runsc_task *process, task_done *done,
                        enum task_length length)
{
    struct task *task = must_calloc(1, sizeof(*task));
    *task = (struct task){ monitor->tasks, *process, done, .reply = -1 };
    if (length == TASK_BRIEF &&
        sd_event_add_time(monitor->event, &task->timeout, CLOCK_BOOTTIME,
                          clock_boot_usec() + BRIEF_USEC, 0, on_timeout, task) < 0)
        kill(process->pid, SIGKILL);
    return monitor->tasks = task;
}

int task_call(struct monitor *monitor, int (*function)(void *context, struct error *err),
              void *context, task_done *done, struct error *err)
{
    CLOSED int log = memfd_create("error", MFD_CLOEXEC);
    pid_t pid = log < 0 ? -1 : fork();
    if (pid < 0)
        return fail_errno(err, "the monitor cannot start a child");
    if (pid > 0) {
        task_watch(monitor, &(struct runsc_task){ NULL, pid, fd_take(&log), -1 }, done, TASK_BRIEF);
        return 0;
    }
    close_range(0, (unsigned)log - 1, 0);
    close_range((unsigned)log + 1, ~0U, 0);
    if (!fd_fill_stdio())
        _exit(EXIT_FAILURE);
    int r = function(context, err);
    if (r < 0)
        fd_write_all(log, err->text, strlen(err->text));
    _exit(r < 0);
}

size_t task_count(const struct monitor *monitor, task_done *done)
{
    size_t count = 0;
    for (const struct task *task = monitor->tasks; task; task = task->next)
        count += task->done == done;
    return count;
}

void task_kill(const struct monitor *monitor, task_done *done)
{
    for (const struct task *task = monitor->tasks; task; task = task->next)
        if (task->done == done)
            kill(task->process.pid, SIGKILL);
}

static int conclude(struct task *task, int status, struct error *err)
{
    BUFFER(text);
    if (task->process.verb)
        return runsc_conclude(&task->process, status, err);
    if (status == 0)
        return 0;
    fd_read_back(task->process.log, sizeof(err->text), &text);
    return text.size > 0 ? fail(err, -EIO, "%s", text.data)
                         : fail(err, -EIO, "a child of the monitor's ended with status %d", status);
}

static void finish(struct monitor *monitor, struct task *task, int wait_status)
{
    struct error err;
    int status = process_shell_status(wait_status);
    const struct outcome outcome = {
        &task->process, status,      WIFSIGNALED(wait_status), conclude(task, status, &err),
        &err,           task->reply,
    };
    sd_event_source_disable_unref(task->timeout);
    task->done(monitor, &outcome);
    runsc_task_close(&task->process);
    fd_close(&task->reply);
    free(task);
}

static void note_end(struct monitor *monitor, pid_t pid, int wait_status)
{
    struct task **link = &monitor->tasks;
    while (*link && (*link)->process.pid != pid)
        link = &(*link)->next;
    struct task *task = *link;
    if (!task) /* an orphan, of which pid 1 gets many */
        return;
    *link = task->next;
    finish(monitor, task, wait_status);
}

void task_await(struct monitor *monitor, task_done *done)
{
    const struct task *task = monitor->tasks;
    while (task && task->done != done)
        task = task->next;
    int status;
    if (task && TEMP_FAILURE_RETRY(waitpid(task->process.pid, &status, 0)) > 0)
        note_end(monitor, task->process.pid, status);
}

void task_reap(struct monitor *monitor)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        note_end(monitor, pid, status);
}
