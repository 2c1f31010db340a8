/* A container's first process, and the parent of its command. It reaps orphans, which would
 * otherwise count against the process limit for ever, passes signals on, and ends with the
 * command's status. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel/guest.h"
#include "guest/launcher/launcher.h"

static uid_t real_user_of(pid_t pid)
{
    char text[1024];
    const char *line =
        read_process_file(pid, "status", text, sizeof(text)) ? strstr(text, "\nUid:") : NULL;
    return line ? (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10) : geteuid();
}

/* A command that began as root may have become another user, whom root without CAP_KILL cannot
 * signal. */
static void pass_on(pid_t child, int number)
{
    uid_t own = geteuid();
    if (kill(child, number) == 0 || errno != EPERM || seteuid(real_user_of(child)) < 0)
        return;
    kill(child, number);
    if (seteuid(own) < 0)
        _exit(LAUNCHER_FAILED);
}

static int attend(pid_t child, const sigset_t *signals)
{
    for (;;) {
        int number = sigwaitinfo(signals, NULL), status;
        if (number > 0 && number != SIGCHLD)
            pass_on(child, number == INIT_STOP_SIGNAL ? SIGSTOP : number);
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == child)
                return shell_status(status);
    }
}

int run_init(char **command)
{
    sigset_t before, all = block_signals(&before);

    /* A new address space costs gVisor a host process, and fork would make one only to drop it. */
    pid_t child = vfork(); // NOLINT(*vfork)
    /* Where the process limit has no room for two, it has none for an orphan either. */
    if (child <= 0) {
        /* A group of its own, in the foreground, so that Ctrl-C reaches it once. */
        setpgid(0, 0); // NOLINT(*Vfork)
        tcsetpgrp(STDIN_FILENO, getpid());
        sigprocmask(SIG_SETMASK, &before, NULL);
        execute(command);
    }
    /* So that `ps` and `pkill -f` find the command once. */
    for (char **word = command; *word; word++)
        memset(*word, 0, strlen(*word));
    /* Its streams stay open here, since images log to /proc/1/fd/1. */
    return attend(child, &all);
}
