/* runsc can signal one process or a whole container, and an exec is neither. gVisor makes each
 * exec the leader of a session, so from inside it can be told from the rest. */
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
    ROUNDS_MAX = 1000
};

static bool doomed[PID_LIMIT];

static bool is_doomed(long pid)
{
    return pid > 1 && pid < PID_LIMIT && doomed[pid];
}

/* From "PID (NAME) STATE PARENT GROUP SESSION", where the name may hold anything. */
static bool has_doomed_relative(long pid)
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
    rest += 4;
    for (int field = 0; field < 3; field++)
        if (is_doomed(strtol(rest, &rest, 10)))
            return true;
    return false;
}

/* Stops before it kills, so that none forks ahead of the search or is orphaned out of its sight. */
static bool stop_more(void)
{
    bool found = false;
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    for (struct dirent *entry; (entry = readdir(processes));) {
        long pid = strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid < PID_LIMIT && !doomed[pid] && has_doomed_relative(pid)) {
            kill((pid_t)pid, SIGSTOP);
            doomed[pid] = found = true;
        }
    }
    closedir(processes);
    return found;
}

int end_session(int leader)
{
    if (leader <= 1 || leader >= PID_LIMIT)
        return 1;
    doomed[leader] = true;
    kill(leader, SIGSTOP);
    for (int round = 0; round < ROUNDS_MAX && stop_more(); round++)
        continue;
    for (pid_t pid = 2; pid < PID_LIMIT; pid++)
        if (doomed[pid])
            kill(pid, SIGKILL);
    return 0;
}
