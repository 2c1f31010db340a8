/* What a job's launcher does before and after the command. */
#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"

enum {
    ENTRIES_MAX = 2000,
    DEPTH_MAX = 32,
    LINGER_MS = 100
};

static void mark_within(int parent, const char *name, int depth, int *budget)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    if (!directory)
        return;
    for (const struct dirent *entry; (*budget)-- > 0 && (entry = readdir(directory));) {
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.' && depth < DEPTH_MAX)
            mark_within(fd, entry->d_name, depth + 1, budget);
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
    mark_within(AT_FDCWD, "/workspace/out", 1, &budget);
}

static void leave_status(int status)
{
    char text[16];
    snprintf(text, sizeof(text), "%d", status);
    /* Exiting would take CPU from the monitor. If it misses the link, it waits for the exit. */
    if (symlink(text, "/dev/shm/" STATUS_LINK) == 0)
        poll(NULL, 0, LINGER_MS);
}

/* In gVisor the first touch of a page is slow, and so is the first new address space. A sandbox
 * that has time pays for both now. */
static void rehearse_if_idle(char *launcher)
{
    if (poll(&(struct pollfd){ STDIN_FILENO, POLLIN }, 1, 0) != 0)
        return;
    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    supervise((char *[]){ launcher, "--rehearse", NULL });
    sigprocmask(SIG_SETMASK, &mask, NULL);
    mark_special_results();
    (void)access("/dev/shm", F_OK);
}

int run_job(char *launcher)
{
    rehearse_if_idle(launcher);
    int status = supervise(NULL);
    mark_special_results();
    leave_status(status);
    return status;
}
