#include "shim/container/child.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/process.h"
#include "hooks/namespace.h"
#include "shim/control.h"

pid_t child_fork(struct handshake *handshake, const struct streams *streams, bool as_init,
                 struct child *ret, struct error *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start a monitor");
    CLOSED int ours = ends[0];
    CLOSED int theirs = ends[1];

    fflush(NULL);
    pid_t pid = as_init ? namespace_fork_init() : fork();
    if (pid < 0)
        return as_init ? fail_code(err, pid, "cannot make a pid namespace")
                       : fail_errno(err, "cannot start a monitor");
    if (pid > 0) {
        *ret = (struct child){ pid, fd_take(&ours) };
        return pid;
    }
    handshake->creator = fd_take(&theirs);
    handshake->console_socket = streams->console_socket;
    memcpy(handshake->stdio, streams->stdio, sizeof(handshake->stdio));
    return 0;
}

int child_write_pid(const char *pid_file, pid_t pid, struct error *err)
{
    char text[16];
    int size = snprintf(text, sizeof(text), "%d", pid);
    int r = pid_file ? file_replace(AT_FDCWD, pid_file, 0644, text, (size_t)size) : 0;
    return r < 0 ? fail_code(err, r, "cannot write the pid file %s", pid_file) : 0;
}

void child_proceed(const struct child *child)
{
    message_answer(child->link, 0, NULL, NULL);
}

void child_abort(struct child *child)
{
    if (child->pid > 0) {
        kill(child->pid, SIGKILL);
        process_wait(child->pid, -1);
    }
    fd_close(&child->link);
    child->pid = 0;
}

static int relay_signals(pid_t monitor)
{
    const sigset_t set = monitor_signals();
    sigprocmask(SIG_BLOCK, &set, NULL);

    int status = 0;
    while (waitpid(monitor, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(&set, NULL);
        if (number > 0 && number != SIGCHLD)
            kill(monitor, number);
    }
    return process_shell_status(status);
}

int child_attend(const struct child *child, bool terminal)
{
    struct termios before, raw;
    if (!terminal || tcgetattr(STDIN_FILENO, &before) < 0)
        return relay_signals(child->pid);
    raw = before;
    cfmakeraw(&raw);
    tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    int status = relay_signals(child->pid);
    tcsetattr(STDIN_FILENO, TCSADRAIN, &before);
    return status;
}
