/* Runs the command of a job or a session in another directory, or on a terminal of the sandbox's
 * own. The host sees three pipes either way, and no terminal of the caller's is inside.
 *
 *     stdin ──> keys and sizes (channel/terminal.h) ──> pty ──> the command
 *     stdout <───────────────────────────────────────── pty <──┘                          */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "channel/terminal.h"
#include "guest/launcher/launcher.h"

enum {
    CANNOT_ENTER = 126,
    /* What the command left in the background may never stop writing. */
    LAST_READS_MAX = 64
};

struct terminal {
    int master, slave, signals;
    bool input_ended;
    pid_t child;
    struct buffer input, keys;
};

static char chunk[16 * 1024];

static void resize(const struct terminal *terminal, struct terminal_size size)
{
    ioctl(terminal->master, TIOCSWINSZ, &(struct winsize){ size.rows, size.columns });
    /* Not every gVisor says so itself. */
    pid_t foreground = terminal->child > 0 ? tcgetpgrp(terminal->slave) : 0;
    if (foreground > 1)
        kill(-foreground, SIGWINCH);
}

/* This process leads the session, so that the host ends the command as it ends any other. */
static bool open_terminal(struct terminal *terminal)
{
    const sigset_t all = block_signals(NULL);
    terminal->signals = signalfd(-1, &all, SFD_CLOEXEC);
    terminal->master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal->signals < 0 || terminal->master < 0 || unlockpt(terminal->master) < 0 ||
        fd_set_nonblocking(terminal->master) < 0 ||
        ptsname_r(terminal->master, chunk, sizeof(chunk)) != 0)
        return false;
    terminal->slave = open(chunk, O_RDWR | O_NOCTTY | O_CLOEXEC);
    return terminal->slave >= 0 && ioctl(terminal->slave, TIOCSCTTY, 0) == 0;
}

static _Noreturn void become(int slave, char **command)
{
    sigset_t none;
    sigemptyset(&none);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || setpgid(0, 0) < 0 ||
        tcsetpgrp(slave, getpid()) < 0 || dup2(slave, 0) < 0 || dup2(slave, 1) < 0 ||
        dup2(slave, 2) < 0) {
        perror("runmoat: cannot give the command its terminal");
        _exit(LAUNCHER_FAILED);
    }
    sigprocmask(SIG_SETMASK, &none, NULL);
    execute(command);
}

static void read_input(struct terminal *terminal)
{
    ssize_t n = read(STDIN_FILENO, chunk, sizeof(chunk));
    terminal->input_ended = n <= 0;
    if (n <= 0)
        return;
    buffer_append(&terminal->input, chunk, (size_t)n);
    struct span rest = span_of(terminal->input.data, terminal->input.size);
    for (struct terminal_size size; terminal_take(&rest, &terminal->keys, &size);)
        resize(terminal, size);
    buffer_consume(&terminal->input, terminal->input.size - rest.size);
}

static void write_keys(struct terminal *terminal)
{
    ssize_t n = write(terminal->master, terminal->keys.data, terminal->keys.size);
    if (n > 0 || errno != EAGAIN)
        buffer_consume(&terminal->keys, n > 0 ? (size_t)n : terminal->keys.size);
}

static bool move_output(const struct terminal *terminal)
{
    ssize_t n = read(terminal->master, chunk, sizeof(chunk));
    if (n > 0)
        fd_write_all(STDOUT_FILENO, chunk, (size_t)n);
    return n > 0;
}

/* Returns whether the command has ended. */
static bool take_signal(const struct terminal *terminal, int *ret_status)
{
    struct signalfd_siginfo info;
    if (read(terminal->signals, &info, sizeof(info)) != sizeof(info))
        return false;
    if (info.ssi_signo != SIGCHLD) {
        kill(terminal->child, (int)info.ssi_signo);
        return false;
    }
    if (waitpid(terminal->child, ret_status, WNOHANG | WUNTRACED) <= 0)
        return false;
    /* After Ctrl-Z, no shell is there to bring it back. */
    if (WIFSTOPPED(*ret_status) && WSTOPSIG(*ret_status) == SIGTSTP)
        kill(-terminal->child, SIGCONT);
    return !WIFSTOPPED(*ret_status);
}

static int relay(struct terminal *terminal)
{
    int status = 0;
    for (bool ended = false; !ended;) {
        bool typing = terminal->keys.size > 0;
        struct pollfd waits[] = {
            { typing || terminal->input_ended ? -1 : STDIN_FILENO, POLLIN },
            { terminal->master, typing ? POLLIN | POLLOUT : POLLIN },
            { terminal->signals, POLLIN },
        };
        if (poll(waits, LENGTH(waits), -1) < 0)
            continue;
        if (waits[0].revents)
            read_input(terminal);
        if (waits[1].revents & POLLOUT)
            write_keys(terminal);
        if (waits[1].revents & POLLIN)
            move_output(terminal);
        ended = waits[2].revents && take_signal(terminal, &status);
    }
    for (int i = 0; i < LAST_READS_MAX && move_output(terminal); i++)
        continue;
    return shell_status(status);
}

int run_call(const char *directory, const char *size, char **command)
{
    if (directory[0] && chdir(directory) < 0) {
        fprintf(stderr, "runmoat: cannot enter %s: %s\n", directory, strerror(errno));
        return CANNOT_ENTER;
    }
    struct terminal_size first;
    if (!terminal_size_parse(span_of_text(size), &first))
        execute(command);

    static struct terminal terminal;
    bool opened = open_terminal(&terminal);
    if (opened)
        resize(&terminal, first);
    if (!opened || (terminal.child = fork()) < 0) {
        perror("runmoat: cannot make a terminal");
        return LAUNCHER_FAILED;
    }
    if (terminal.child == 0)
        become(terminal.slave, command);
    return relay(&terminal);
}
