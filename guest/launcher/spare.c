/* gVisor takes milliseconds to make a process. So an agent with nothing to do makes the one for its
 * next command in advance, which waits with its streams in place to be told what to execute.
 *
 * It is a vfork in two halves. The spare shares the agent's memory, since a copy would cost more
 * than it saves. So the agent waits on their link while the spare sets itself up, and again while
 * it executes the command. */
#include <sched.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/launcher/agent.h"
#include "guest/launcher/launcher.h"

enum {
    /* Room for a copy of the longest list of arguments. */
    STACK_SIZE = 1024 * 1024
};

static struct {
    pid_t pid; /* until it has executed a command, or has been reaped */
    int link;  /* -1 unless it is waiting */
    int streams[STREAM_RECORDS];
    const struct run *run;
} spare = { 0, -1, { -1, -1, -1 } };

struct far_ends {
    int link;
    int streams[STREAM_RECORDS];
};

static int await_order(void *context)
{
    const struct far_ends ends = *(struct far_ends *)context;
    char byte = 0;
    sigset_t none;
    agent_enter(ends.streams, STREAM_RECORDS);
    /* A signal that comes now must not wait for the command. */
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (write(ends.link, &byte, 1) != 1 || read(ends.link, &byte, 1) != 1)
        _exit(LAUNCHER_FAILED);
    agent_execute(spare.run, 0);
}

static void close_near_ends(void)
{
    fd_close(&spare.link);
    for (size_t i = 0; i < STREAM_RECORDS; i++)
        fd_close(&spare.streams[i]);
}

void spare_dismiss(void)
{
    if (spare.pid > 0)
        kill(spare.pid, SIGKILL);
    close_near_ends();
}

void spare_make(void)
{
    static _Alignas(16) char stack[STACK_SIZE];
    int link[2];
    char byte;
    if (spare.pid > 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link) < 0)
        return;
    struct far_ends ends = { link[1], { -1, -1, -1 } };
    spare.link = link[0];
    if (agent_make_streams(spare.streams, ends.streams, STREAM_RECORDS) >= 0)
        spare.pid = clone(await_order, stack + sizeof(stack), CLONE_VM | SIGCHLD, &ends);
    close(link[1]);
    if (read(spare.link, &byte, 1) != 1)
        spare_dismiss();
    for (size_t i = 0; i < STREAM_RECORDS; i++)
        fd_close(&ends.streams[i]);
}

pid_t spare_run(const struct run *run, int *ret_streams)
{
    char byte = 0;
    spare.run = run;
    environ = (char **)run->env;
    /* Its end of the link closes as it executes the command, or fails to. */
    bool taken =
        spare.link >= 0 && write(spare.link, &byte, 1) == 1 && read(spare.link, &byte, 1) == 0;
    environ = NULL;
    if (!taken) {
        spare_dismiss();
        return 0;
    }
    pid_t pid = spare.pid;
    spare.pid = 0;
    for (size_t i = 0; i < STREAM_RECORDS; i++)
        ret_streams[i] = fd_take(&spare.streams[i]);
    close_near_ends();
    return pid;
}

void spare_note_change(pid_t pid, int status)
{
    if (pid != spare.pid)
        return;
    if (!WIFSTOPPED(status))
        spare.pid = 0;
    spare_dismiss();
}
