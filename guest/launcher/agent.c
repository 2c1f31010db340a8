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
#include "channel/channel.h"
#include "guest/launcher/launcher.h"

enum {
    ENTRIES_MAX = 2000,
    DEPTH_MAX = 32
};

struct local {
    pid_t pid; /* 0 once it has exited */
    bool is_job;
};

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

static _Noreturn void become(const struct run *run, const int streams[STREAM_COUNT])
{
    sigset_t none;
    sigemptyset(&none);
    /* A session of its own, by which end_session tells it from the other commands. */
    if (setsid() < 0 || dup2(streams[0], 0) < 0 || dup2(streams[1], 1) < 0 ||
        dup2(streams[2], 2) < 0 ||
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ run->processes, run->processes }) < 0)
        _exit(LAUNCHER_FAILED);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execute((char **)run->args);
}

static pid_t spawn(const struct run *run, const int streams[STREAM_COUNT])
{
    environ = (char **)run->env; /* execvp takes PATH from here */
    /* A new address space costs gVisor a host process, and fork would make one only to drop it. */
    pid_t pid = vfork(); // NOLINT(*vfork)
    if (pid == 0)
        become(run, streams); // NOLINT(*Vfork)
    environ = NULL;
    return pid < 0 ? negative_errno() : pid;
}

static void start(struct channel *channel, uint32_t number, const struct run *run)
{
    int ours[STREAM_COUNT] = { -1, -1, -1 }, theirs[STREAM_COUNT] = { -1, -1, -1 }, r = 0;
    for (size_t i = 0; r >= 0 && i < STREAM_COUNT; i++) {
        int ends[2] = { -1, -1 };
        r = pipe2(ends, O_CLOEXEC) < 0 ? negative_errno() : fd_set_nonblocking(ends[i == 0]);
        ours[i] = ends[i == 0];
        theirs[i] = ends[i > 0];
    }
    pid_t pid = r < 0 ? r : spawn(run, theirs);
    for (size_t i = 0; i < STREAM_COUNT; i++)
        fd_close(&theirs[i]);

    struct local *local = must_calloc(1, sizeof(*local));
    *local = (struct local){ LARGER(pid, 0), run->is_job };
    channel_add(channel, number, ours)->owner = local;
    channel_send(channel, &(struct frame){ pid < 0 ? FRAME_FAILED : FRAME_STARTED, 0, number,
                                           .number = (uint32_t)abs(pid) });
}

static int on_frame(struct channel *channel, struct command *command, const struct frame *frame)
{
    if (frame->type == FRAME_SIGNAL) {
        const struct local *local = command ? command->owner : NULL;
        if (local && local->pid > 0)
            kill(local->pid, (int)frame->number);
        return 0;
    }
    struct run run;
    if (frame->type != FRAME_RUN || !run_read(frame->payload, &run))
        return -EPROTO;
    start(channel, frame->command, &run);
    free((void *)run.args);
    return 0;
}

static void note_exit(struct channel *channel, pid_t pid, int status)
{
    for (struct command *command = channel->commands; command; command = command->next) {
        struct local *local = command->owner;
        if (local->pid != pid)
            continue;
        local->pid = 0;
        if (local->is_job)
            mark_special_results();
        channel_overdraw(channel, command);
        channel_send(channel, &(struct frame){ FRAME_EXIT, 0, command->number,
                                               .number = (uint32_t)shell_status(status) });
    }
}

static int on_children(struct channel *channel, UNUSED struct command *command)
{
    struct signalfd_siginfo info;
    int status;
    if (read(channel->watched, &info, sizeof(info)) < 0)
        return 0;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        note_exit(channel, pid, status);
    return 0;
}

/* What a command left in the background may hold its pipes, until the host stops reading them. */
static void forget_finished(struct channel *channel)
{
    for (struct command *command = channel->commands, *next; command; command = next) {
        next = command->next;
        if (((struct local *)command->owner)->pid == 0 && command->flows[1].fd < 0 &&
            command->flows[2].fd < 0)
            channel_remove(channel, command);
    }
}

/* In gVisor the first touch of a page is slow, and so is the first new address space. A pool's
 * sandbox has time to pay for both now. */
static void rehearse(const char *launcher)
{
    const char *const args[] = { launcher, "--rehearse", NULL };
    pid_t pid = spawn(&(struct run){ false, 1, args, args + 2 }, (int[]){ 2, 2, 2 });
    if (pid > 0)
        waitpid(pid, NULL, 0);
    mark_special_results();
}

int run_agent(const char *launcher, bool warm)
{
    static const struct channel_end end = { true, on_frame, on_children };
    sigset_t all, children;
    sigfillset(&all);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    /* Not every gVisor keeps signals from a first process, as Linux does. */
    sigprocmask(SIG_BLOCK, &all, NULL);
    struct channel channel = { &end, STDIN_FILENO, STDOUT_FILENO,
                               signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK) };
    if (channel.watched < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        fd_set_nonblocking(channel.in) < 0 || fd_set_nonblocking(channel.out) < 0)
        return LAUNCHER_FAILED;

    if (warm)
        rehearse(launcher);
    channel_send(&channel, &(struct frame){ FRAME_HELLO, .number = CHANNEL_VERSION });
    while (channel_step(&channel) >= 0)
        forget_finished(&channel);
    return LAUNCHER_FAILED;
}
