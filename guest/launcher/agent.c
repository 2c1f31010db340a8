/* The agent: the first process of a job's or a session's sandbox, and the parent of its commands.
 * Its stdin and stdout are the channel to the host (channel/frame.h).
 *
 * It runs as the workload's user, so the workload can stop or imitate it. No limit rests on it. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/fd.h"
#include "channel/cell.h"
#include "guest/launcher/agent.h"
#include "guest/launcher/launcher.h"

enum {
    ENTRIES_MAX = 2000,
    DEPTH_MAX = 32
};

struct local {
    pid_t pid; /* 0 for a CELL_COMMAND */
    bool is_job, finished;
};

/* A session's last command was a process, so its next probably is. */
static bool spare_due;

static void mark_special_files(int parent, const char *name, int depth, int *budget)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return;
    for (const struct dirent *entry; (*budget)-- > 0 && (entry = readdir(directory));) {
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.' && depth < DEPTH_MAX)
            mark_special_files(fd, entry->d_name, depth + 1, budget);
        else if ((entry->d_type == DT_FIFO || entry->d_type == DT_SOCK) &&
                 (unlinkat(fd, entry->d_name, 0) < 0 ||
                  symlinkat(SPECIAL_FILE_MARK, fd, entry->d_name) < 0))
            break;
    }
    closedir(directory);
}

static void mark_special_results(void)
{
    int budget = ENTRIES_MAX;
    mark_special_files(AT_FDCWD, "/workspace/out", 1, &budget);
}

void agent_enter(const int *fds, int fd_count)
{
    /* A session of its own, by which end_session tells it from the other commands. */
    if (setsid() < 0)
        _exit(LAUNCHER_FAILED);
    /* The agent holds 0 to 3 for good. So none is overwritten before it has been copied. */
    for (int i = 0; i < fd_count; i++)
        if ((fds[i] == i ? fcntl(i, F_SETFD, 0) : dup2(fds[i], i)) < 0)
            _exit(LAUNCHER_FAILED);
}

void agent_execute(const struct run *run, int blocked)
{
    sigset_t mask;
    sigemptyset(&mask);
    if (blocked)
        sigaddset(&mask, blocked);
    if (setrlimit(RLIMIT_NPROC, &(struct rlimit){ run->processes, run->processes }) < 0)
        _exit(LAUNCHER_FAILED);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    execute((char **)run->args);
}

static _Noreturn void become(const struct run *run, const int *fds, int fd_count, int blocked)
{
    agent_enter(fds, fd_count);
    agent_execute(run, blocked);
}

pid_t agent_spawn(const struct run *run, const int *fds, int fd_count, int blocked)
{
    environ = (char **)run->env; /* execvp takes PATH from here */
    /* A new address space costs gVisor a host process, and fork would make one only to drop it. */
    pid_t pid = vfork(); // NOLINT(*vfork)
    if (pid == 0)
        become(run, fds, fd_count, blocked); // NOLINT(*Vfork)
    environ = NULL;
    return pid < 0 ? negative_errno() : pid;
}

int agent_make_streams(int *ours, int *theirs, size_t count)
{
    int r = 0;
    for (size_t i = 0; r >= 0 && i < count; i++) {
        int ends[2] = { -1, -1 };
        r = pipe2(ends, O_CLOEXEC) < 0 ? negative_errno() : fd_set_nonblocking(ends[i == 0]);
        ours[i] = ends[i == 0];
        theirs[i] = ends[i > 0];
    }
    fcntl(ours[STDOUT_FILENO], F_SETPIPE_SZ, WINDOW); /* only for speed */
    return r;
}

static int start(struct channel *channel, const struct frame *frame, const struct run *run)
{
    int ours[STREAM_COUNT] = { -1, -1, -1, -1 }, theirs[STREAM_COUNT] = { -1, -1, -1, -1 };
    bool for_cells = strcmp(run->args[0], CELL_COMMAND) == 0;
    if (for_cells)
        spare_dismiss();
    pid_t pid = spare_run(run, ours);
    int r = pid ? 0 : agent_make_streams(ours, theirs, for_cells ? STREAM_COUNT : STREAM_RECORDS);
    struct command *command = channel_add(channel, frame->command, ours);
    struct local *local = command->owner = must_calloc(1, sizeof(*local));
    local->is_job = run->is_job;
    spare_due = !for_cells && !run->is_job;
    if (r >= 0 && for_cells)
        return cells_add(command, frame->payload, theirs) ? 0 : -EPROTO;

    if (pid == 0)
        pid = r < 0 ? r : agent_spawn(run, theirs, STREAM_RECORDS, 0);
    for (size_t i = 0; i < STREAM_COUNT; i++)
        fd_close(&theirs[i]);
    local->pid = LARGER(pid, 0);
    local->finished = pid < 0;
    channel_send(channel, &(struct frame){ pid < 0 ? FRAME_FAILED : FRAME_STARTED, 0,
                                           frame->command, .number = (uint32_t)abs(pid) });
    return 0;
}

static int on_frame(struct channel *channel, struct command *command, const struct frame *frame)
{
    if (frame->type == FRAME_SIGNAL) {
        const struct local *local = command ? command->owner : NULL;
        if (local && local->pid > 0)
            kill(local->pid, (int)frame->number);
        else if (local)
            cells_signal(channel, command, (int)frame->number);
        return 0;
    }
    struct run run;
    if (frame->type != FRAME_RUN || !run_read(frame->payload, &run))
        return -EPROTO;
    int r = start(channel, frame, &run);
    free((void *)run.args);
    return r;
}

void agent_finish(struct channel *channel, struct command *command, int status)
{
    struct local *local = command->owner;
    local->pid = 0;
    local->finished = true;
    if (local->is_job)
        mark_special_results();
    channel_overdraw(channel, command);
    channel_send(channel,
                 &(struct frame){ FRAME_EXIT, 0, command->number, .number = (uint32_t)status });
}

static void note_exit(struct channel *channel, pid_t pid, int status)
{
    for (struct command *command = channel->commands; command; command = command->next)
        if (((struct local *)command->owner)->pid == pid)
            agent_finish(channel, command, shell_status(status));
    cells_note_exit(channel, pid, status);
}

static int on_watched(struct channel *channel, struct command *command)
{
    struct signalfd_siginfo info;
    int status;
    if (command) {
        cells_hear(channel, command);
        return 0;
    }
    if (read(channel->watched, &info, sizeof(info)) < 0)
        return 0;
    if (info.ssi_signo == SIGALRM)
        cells_tick();
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        spare_note_change(pid, status);
        if (!WIFSTOPPED(status))
            note_exit(channel, pid, status);
    }
    return 0;
}

/* What a command left in the background may hold its pipes, until the host stops reading them. */
static void forget_finished(struct channel *channel)
{
    for (struct command *command = channel->commands, *next; command; command = next) {
        next = command->next;
        if (((struct local *)command->owner)->finished && command->flows[1].fd < 0 &&
            command->flows[2].fd < 0)
            channel_remove(channel, command);
    }
}

/* In gVisor the first touch of a page is slow, and so is the first new address space. A pool's
 * sandbox has time to pay for both now. */
static void rehearse(const char *launcher)
{
    const char *const args[] = { launcher, "--rehearse", NULL };
    spare_make();
    pid_t pid = agent_spawn(&(struct run){ false, 1, args, args + 2 }, (int[]){ 2, 2, 2 }, 3, 0);
    if (pid > 0)
        waitpid(pid, NULL, 0);
    mark_special_results();
}

int run_agent(const char *launcher, bool warm)
{
    static const struct channel_end end = { true, on_frame, on_watched };
    sigset_t watched;
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGALRM);
    /* Not every gVisor keeps signals from a first process, as Linux does. */
    block_signals(NULL);
    struct channel channel = { &end, STDIN_FILENO, STDOUT_FILENO,
                               signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK) };
    if (channel.watched < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        fd_set_nonblocking(channel.in) < 0 || fd_set_nonblocking(channel.out) < 0)
        return LAUNCHER_FAILED;

    if (warm)
        rehearse(launcher);
    channel_send(&channel, &(struct frame){ FRAME_HELLO, .number = CHANNEL_VERSION });
    while (channel_step(&channel) >= 0) {
        cells_advance(&channel);
        forget_finished(&channel);
        if (spare_due && !channel.commands) {
            channel_flush(&channel); /* the last status must not wait for it */
            spare_make();
            spare_due = false;
        }
    }
    return LAUNCHER_FAILED;
}
