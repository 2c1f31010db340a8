/* What only a look at all the processes of a sandbox can tell. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

enum {
    PID_LIMIT = (1 << 16) + 1, /* gVisor's */
    ROUNDS_MAX = 1000,
    SETTLE_ROUNDS = 200,
    SETTLE_USEC = 10000
};

static bool doomed[PID_LIMIT];

static bool is_doomed(long pid)
{
    return pid > 1 && pid < PID_LIMIT && doomed[pid];
}

struct process {
    long pid;
    char state;
    long relatives[3]; /* its parent, group and session */
};

/* From "PID (NAME) STATE PARENT GROUP SESSION", where the name may hold anything. */
static bool read_process(long pid, struct process *ret)
{
    char text[256];
    snprintf(text, sizeof(text), "/proc/%ld/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof(text) - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';

    char *rest = strrchr(text, ')');
    if (!rest || strlen(rest) < 4)
        return false;
    *ret = (struct process){ pid, rest[2] };
    rest += 4;
    for (int field = 0; field < 3; field++)
        ret->relatives[field] = strtol(rest, &rest, 10);
    return true;
}

/* Whether `look` said yes for any other process. It sees each of them. */
static bool for_each_process(bool (*look)(const struct process *process))
{
    bool found = false;
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    for (struct dirent *entry; (entry = readdir(processes));) {
        struct process process;
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 0 && pid < PID_LIMIT && pid != getpid() && !doomed[pid] &&
            read_process(pid, &process))
            found |= look(&process);
    }
    closedir(processes);
    return found;
}

/* Stops before it kills, so that none forks ahead of the search or is orphaned out of its sight. */
static bool stop_if_related(const struct process *process)
{
    for (int field = 0; field < 3 && process->pid > 1; field++) {
        if (is_doomed(process->relatives[field])) {
            kill((pid_t)process->pid, SIGSTOP);
            return doomed[process->pid] = true;
        }
    }
    return false;
}

static bool is_busy(const struct process *process)
{
    return process->state == 'R' || process->state == 'D';
}

int settle(void)
{
    /* Twice in a row, since a process can be seen asleep just as it is woken. */
    for (int round = 0, calm = 0; round < SETTLE_ROUNDS; round++) {
        calm = for_each_process(is_busy) ? 0 : calm + 1;
        if (calm == 2)
            break;
        usleep(SETTLE_USEC);
    }
    return 0;
}

/* runsc can signal one process or a whole container, and an exec is neither. But each is the
 * leader of a session, so from inside it can be told from the rest. */
int end_session(int leader)
{
    if (leader <= 1 || leader >= PID_LIMIT)
        return 1;
    doomed[leader] = true;
    kill(leader, SIGSTOP);
    for (int round = 0; round < ROUNDS_MAX && for_each_process(stop_if_related); round++)
        continue;
    for (pid_t pid = 2; pid < PID_LIMIT; pid++)
        if (doomed[pid])
            kill(pid, SIGKILL);
    return 0;
}
