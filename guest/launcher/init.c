/* What the engine's --init would have done, without mounting a host program to do it. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

static int attend(pid_t child, const sigset_t *signals)
{
    for (;;) {
        int number = sigwaitinfo(signals, NULL), status;
        if (number > 0 && number != SIGCHLD)
            kill(child, number);
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == child)
                return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
}

int supervise(char **command)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);

    /* A new address space costs gVisor a host process, and fork would make one only to drop it. */
    pid_t child = vfork(); // NOLINT(*vfork)
    if (child < 0) {
        perror("runmoat: cannot start the command");
        return 125;
    }
    if (child == 0) {
        /* A group of its own, in the foreground, so that Ctrl-C reaches it once. */
        setpgid(0, 0); // NOLINT(*Vfork)
        tcsetpgrp(STDIN_FILENO, getpid());
        command = command ? command : await_command();
        sigprocmask(SIG_SETMASK, &before, NULL);
        execute(command);
    }

    return attend(child, &all);
}
