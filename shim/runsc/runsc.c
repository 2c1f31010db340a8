#include "shim/runsc/runsc.h"

#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/namespace.h"
#include "shim/bundle.h"
#include "shim/runsc/barrier.h"
#include "shim/runsc/spec.h"
#include "shim/runsc/trace.h"

#define SANDBOX_PID_FILE STAGE_DIRECTORY "/sandbox.pid"
#define CRASH_FILE STAGE_DIRECTORY "/crash.log"

enum {
    KNOWS_DIRECTFS = 20230501,
    KNOWS_PASS_FD = 20230501,
    RESUMES_AFTER_CHECKPOINT = 20240729,
    KNOWS_NEW_SYSCTLS = 20240807,
    KNOWS_ALLOW_SUID = 20250901,
    REGISTERS_BARRIER_LAZILY = 20260721,
    SIGNAL_MAX = 31,
    OWN_FAILURE = 128,
    TIMEOUT_MS = 120000,
};

struct runsc_call {
    const char *const *words;      /* the verb and its flags */
    const char *last;              /* after the container's id */
    const int *stdio;              /* NULL captures stdout */
    const struct runsc_exec *exec; /* gives descriptors 4 to 6 */
    bool terminal;
    bool hide_sysctls;
    bool traced;
    const struct cgroup *entered;
};

struct preparation {
    const struct runsc *runsc;
    const struct runsc_call *command;
};

static int prepare(void *context)
{
    const struct runsc *runsc = ((const struct preparation *)context)->runsc;
    const struct runsc_call *command = ((const struct preparation *)context)->command;
    /* When memory runs out, the kernel should take any of gVisor's processes before the monitor. */
    int r = file_set(AT_FDCWD, "/proc/self/oom_score_adj", "1000");
    if (r < 0)
        return r;
    struct error ignored;
    if (runsc->to_enter && (r = cgroup_enter(runsc->to_enter, &ignored)) < 0)
        return r;
    if (command->terminal && (setsid() < 0 || ioctl(command->stdio[0], TIOCSCTTY, 0) < 0))
        return negative_errno();
    /* runsc must be given the cgroup, to size the guest from it, and then joins it twice. */
    if (command->entered && unshare(CLONE_NEWNS) == 0)
        cgroup_mute_joining(command->entered);
    /* Older releases take a namespace with net.core sysctls for the host's, and since Linux 6.11
     * every namespace has them. This one is the inner namespace, which we made. */
    if (command->hide_sysctls &&
        (unshare(CLONE_NEWNS) < 0 || mount("none", "/proc/sys/net", "tmpfs", MS_RDONLY, NULL) < 0))
        return negative_errno();
    if (runsc->release < REGISTERS_BARRIER_LAZILY)
        barrier_skip_registration();
    return 0;
}

/* runsc stores none of its global flags, so every call repeats them. */
static const char **make_argv(struct arena *arena, const struct runsc *runsc,
                              const struct runsc_call *command)
{
    struct json *argv = json_new(arena, JSON_ARRAY);
    const char *const always[] = {
        runsc->path,
        ("--root=" STAGE_DIRECTORY "/runsc"),
        ("--panic-log=" CRASH_FILE),
        "--log=/proc/self/fd/3",
        "--log-format=json",
        "--network=sandbox",
        "--cpu-num-from-quota",
        runsc->shared_root ? "--file-access=shared" : "--file-access=exclusive",
        runsc->shared_mounts ? "--file-access-mounts=shared" : "--file-access-mounts=exclusive",
        /* Its own overlay would keep writes outside scratch, and outside scratch's limits. */
        "--overlay2=none",
    };
    for (size_t i = 0; i < LENGTH(always); i++)
        json_add_string(argv, NULL, always[i]);
    if (runsc->through_gofer && runsc->release >= KNOWS_DIRECTFS)
        json_add_string(argv, NULL, "--directfs=false");
    if (runsc->setuid && runsc->release >= KNOWS_ALLOW_SUID)
        json_add_string(argv, NULL, "--allow-suid");
    /* Or one open connection would make a checkpoint fail. Later releases have it by default. */
    if (runsc_can_checkpoint(runsc))
        json_add_string(argv, NULL, "--net-disconnect-ok");
    if (command->traced)
        json_add_string(argv, NULL, "--pod-init-config=" TRACE_CONFIG);
    for (const char *const *word = command->words; *word; word++)
        json_add_string(argv, NULL, *word);
    json_add_printf(argv, NULL, "%s%s", runsc->member ? "member-" : RUNSC_SANDBOX_ID,
                    runsc->member ? runsc->member : "");
    json_add_string(argv, NULL, command->last);
    return json_as_strings(arena, argv);
}

static int launch(const struct runsc *runsc, const struct runsc_call *command,
                  struct runsc_task *ret, struct error *err)
{
    ARENA(arena);
    CLOSED int log = memfd_create("runsc-log", MFD_CLOEXEC);
    CLOSED int output = command->stdio ? -1 : memfd_create("runsc-output", MFD_CLOEXEC);
    if (log < 0 || (!command->stdio && output < 0))
        return fail_errno(err, "cannot run runsc");

    const int *stdio = command->stdio ? command->stdio : (int[]){ -1, output, -1 };
    const struct runsc_exec *exec = command->exec;
    const struct spawn spawn = {
        .argv = make_argv(&arena, runsc, command),
        .fds = (int[]){ stdio[0], stdio[1], stdio[2], log, exec ? exec->process : -1,
                        exec ? exec->pid_pipe : -1, exec && exec->extra ? *exec->extra : -1 },
        .fd_count = exec ? 7 : 4,
        .prepare = prepare,
        .context = &(struct preparation){ runsc, command },
    };
    pid_t pid = namespace_spawn(runsc->monitor, &spawn, err);
    if (pid < 0)
        return pid;
    *ret = (struct runsc_task){ command->words[0], pid, fd_take(&log), fd_take(&output) };
    return 0;
}

void runsc_task_close(struct runsc_task *task)
{
    fd_close(&task->log);
    fd_close(&task->output);
    task->pid = 0;
}

/* The first error is the cause. Later ones only say that the sandbox went away. */
static const char *first_error(struct arena *arena, int log)
{
    BUFFER(text);
    fd_read_back(log, MIB, &text);
    struct span rest = span_of(text.data, text.size), piece;
    /* The entries are not always on lines of their own. */
    for (const uint8_t *start = rest.data; span_take_until(&rest, '}', &piece);) {
        struct json *entry;
        struct error ignored;
        if (json_parse(arena, span_of(start, (size_t)(rest.data - start)), &entry, &ignored) == 0)
            return json_get_string(entry, "msg");
        if (rest.data - start > 8192)
            break;
    }
    return NULL;
}

int runsc_conclude(struct runsc_task *task, int status, struct error *err)
{
    ARENA(arena);
    task->pid = 0;
    if (status < 0)
        return fail_code(err, status, "runsc %s did not finish", task->verb);
    if (status == 0)
        return 0;
    const char *why = first_error(&arena, task->log);
    return fail(err, -EIO, "runsc %s failed: %s", task->verb,
                why ? why : arena_printf(&arena, "exit status %d", status));
}

int runsc_await(struct runsc_task *task, struct error *err)
{
    return runsc_conclude(task, process_wait(task->pid, TIMEOUT_MS), err);
}

static int run(const struct runsc *runsc, const struct runsc_call *command, struct buffer *output,
               struct error *err)
{
    CLEANUP(runsc_task_close) struct runsc_task task = RUNSC_NO_TASK;
    int r = launch(runsc, command, &task, err);
    if (r == 0)
        r = runsc_await(&task, err);
    if (output)
        fd_read_back(task.output, MIB, output);
    return r;
}

int runsc_create(const struct runsc *runsc, const char *bundle, const int stdio[3],
                 const char *console_socket, struct runsc_task *ret, struct error *err)
{
    ARENA(arena);
    const char *words[] = {
        "create",
        arena_printf(&arena, "--bundle=%s", bundle),
        runsc->member ? "--pid-file=" : "--pid-file=" SANDBOX_PID_FILE,
        console_socket ? arena_printf(&arena, "--console-socket=%s", console_socket) : NULL,
        NULL,
    };
    const struct runsc_call command = { words, .stdio = runsc->member ? NULL : stdio,
                                        .traced = !runsc->member, .entered = runsc->entered };
    return launch(runsc, &command, ret, err);
}

int runsc_start(const struct runsc *runsc, const int stdio[3], struct runsc_task *ret,
                struct error *err)
{
    const struct runsc_call command = {
        (const char *[]){ "start", NULL },
        .stdio = runsc->member ? stdio : NULL,
        .hide_sysctls = !runsc->member && runsc->release < KNOWS_NEW_SYSCTLS,
    };
    return launch(runsc, &command, ret, err);
}

bool runsc_can_checkpoint(const struct runsc *runsc)
{
    return runsc->release >= RESUMES_AFTER_CHECKPOINT;
}

int runsc_checkpoint(const struct runsc *runsc, const char *directory, struct runsc_task *ret,
                     struct error *err)
{
    const char *words[] = { "checkpoint",   "--leave-running", "--compression=none",
                            "--image-path", directory,         NULL };
    return launch(runsc, &(struct runsc_call){ words }, ret, err);
}

void runsc_explain_checkpoint(const struct runsc_task *task, struct error *err)
{
    BUFFER(log);
    fd_read_back(task->log, MIB, &log);
    err->text[strcspn(err->text, "\n")] = '\0';
    if (strstr(buffer_text(&log), "deleted and invalidated dentries"))
        error_set(err, "a process holds a deleted file open, which this runsc cannot store");
}

int runsc_restore(const struct runsc *runsc, const char *directory, struct runsc_task *ret,
                  struct error *err)
{
    const struct runsc_call command = {
        (const char *[]){ "restore", "--detach", "--image-path", directory, NULL },
        .hide_sysctls = runsc->release < KNOWS_NEW_SYSCTLS,
    };
    return launch(runsc, &command, ret, err);
}

struct span runsc_guest_path(const char *link)
{
    static const char deleted[] = " (deleted)";
    /* The gofer, which opened it, has the guest's files there. */
    if (!text_after(link, "/root/"))
        return span_of("", 0);
    const char *path = link + strlen("/root");
    return span_of(path, strlen(path) - (text_ends_with(path, deleted) ? strlen(deleted) : 0));
}

pid_t runsc_sandbox_pid(struct error *err)
{
    BUFFER(text);
    uint64_t pid;
    if (file_read(AT_FDCWD, SANDBOX_PID_FILE, 32, &text) < 0 ||
        !parse_uint(buffer_text(&text), &pid) || pid <= 1 || pid > INT32_MAX)
        return fail(err, -EIO, "runsc did not say which process the sandbox is");
    return (pid_t)pid;
}

const char *runsc_crash(struct arena *arena)
{
    BUFFER(text);
    int r = file_read(AT_FDCWD, CRASH_FILE, 4 * KIB, &text);
    if (r < 0 && r != -EFBIG)
        return NULL;
    const char *line = strstr(buffer_text(&text), "panic: ");
    if (!line)
        line = strstr(buffer_text(&text), "fatal error: ");
    return line ? arena_copy(arena, line, SMALLER(strcspn(line, "\n"), 300)) : NULL;
}

bool runsc_exec_takes_extra(const struct runsc *runsc)
{
    return runsc->release >= KNOWS_PASS_FD;
}

int runsc_exec(const struct runsc *runsc, const struct runsc_exec *exec, struct runsc_task *ret,
               struct error *err)
{
    ARENA(arena);
    const char *words[] = {
        "exec",
        "--process=/proc/self/fd/4",
        arena_printf(&arena, "--internal-pid-file=%s", exec->pid_file ?: "/proc/self/fd/5"),
        exec->extra ? "--pass-fd=6:3" : NULL,
        NULL,
    };
    /* As the terminal's session leader, runsc gets its signals and passes them to the guest. */
    const struct runsc_call command = { words, .stdio = exec->stdio, .exec = exec,
                                        .terminal = exec->terminal };
    return launch(runsc, &command, ret, err);
}

bool runsc_exec_failed(const struct runsc_task *task, int status)
{
    ARENA(arena);
    return status == OWN_FAILURE && first_error(&arena, task->log);
}

bool runsc_exec_lacks_directory(const char *failure)
{
    return strstr(failure, "initial working directory");
}

static int run_launcher(const struct runsc *runsc, const char *flag, pid_t pid, const int stdio[3],
                        struct runsc_task *ret, struct error *err)
{
    static const char *const needs[] = { "CAP_KILL", NULL };
    ARENA(arena);
    struct json *process = json_new(&arena, JSON_OBJECT);
    json_add_strings(process, "args",
                     (const char *[]){ GUEST_LAUNCHER, flag,
                                       pid > 0 ? arena_printf(&arena, "%d", pid) : NULL, NULL });
    json_add_strings(process, "env", (const char *[]){ "HOME=/", NULL });
    json_add_string(process, "cwd", "/");
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", 0);
    json_add_uint(user, "gid", 0);
    struct json *capabilities = json_add_object(process, "capabilities");
    json_add_strings(capabilities, "bounding", needs);
    json_add_strings(capabilities, "permitted", needs);
    json_add_strings(capabilities, "effective", needs);
    CLOSED int file = json_to_file(process, err);
    const struct runsc_exec exec = { file, stdio, .pid_pipe = -1 };
    return file < 0 ? file : runsc_exec(runsc, &exec, ret, err);
}

int runsc_run_launcher(const struct runsc *runsc, const char *flag, pid_t pid,
                       struct runsc_task *ret, struct error *err)
{
    return run_launcher(runsc, flag, pid, (int[]){ -1, -1, -1 }, ret, err);
}

int runsc_run_killer(const struct runsc *runsc, int in, int out, struct runsc_task *ret,
                     struct error *err)
{
    return run_launcher(runsc, "--killer", 0, (int[]){ in, out, -1 }, ret, err);
}

int runsc_wait(const struct runsc *runsc, pid_t pid, struct runsc_task *ret, struct error *err)
{
    ARENA(arena);
    const char *words[] = { "wait", pid > 0 ? arena_printf(&arena, "--pid=%d", pid) : NULL, NULL };
    return launch(runsc, &(struct runsc_call){ words }, ret, err);
}

int runsc_waited_status(const struct runsc_task *task, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    struct json *result = NULL;
    fd_read_back(task->output, MIB, &text);
    if (json_parse(&arena, span_of(text.data, text.size), &result, err) < 0 ||
        json_get_uint(result, "exitStatus", 256) > 255)
        return fail(err, -EIO, "runsc wait gave no exit status");
    return (int)json_get_uint(result, "exitStatus", 0);
}

int runsc_check_signal(int number, struct error *err)
{
    if (number < 1 || number > SIGNAL_MAX)
        return fail(err, -EINVAL, "runsc cannot send signal %d, only 1 to %d", number, SIGNAL_MAX);
    return 0;
}

int runsc_signal(const struct runsc *runsc, int number, pid_t target, struct runsc_task *ret,
                 struct error *err)
{
    ARENA(arena);
    int r = runsc_check_signal(number, err);
    if (r < 0)
        return r;
    const char *words[] = { "kill", NULL, NULL };
    if (target != RUNSC_FIRST_PROCESS)
        words[1] = target > 0 ? arena_printf(&arena, "--pid=%d", target) : "--all";
    return launch(runsc, &(struct runsc_call){ words, arena_printf(&arena, "%d", number) }, ret,
                  err);
}

int runsc_set_paused(const struct runsc *runsc, bool paused, struct runsc_task *ret,
                     struct error *err)
{
    const char *words[] = { paused ? "pause" : "resume", NULL };
    return launch(runsc, &(struct runsc_call){ words }, ret, err);
}

int runsc_list_processes(const struct runsc *runsc, struct buffer *out, struct error *err)
{
    const char *words[] = { "ps", NULL };
    return run(runsc, &(struct runsc_call){ words }, out, err);
}

int runsc_delete(const struct runsc *runsc, struct error *err)
{
    const char *words[] = { "delete", "--force", NULL };
    return run(runsc, &(struct runsc_call){ words }, NULL, err);
}
