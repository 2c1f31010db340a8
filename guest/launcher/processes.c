/* What only a look at all the processes of a sandbox can tell. */
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "channel/guest.h"
#include "guest/launcher/launcher.h"

enum {
    PID_LIMIT = (1 << 16) + 1, /* gVisor's */
    ROUNDS_MAX = 1000,
    SETTLE_ROUNDS = 200,
    SETTLE_USEC = 10000,
    /* Processes that hold less than this together are not what has filled the memory. */
    WORTH_KILLING = 32 * 1024 * 1024,
    DEATH_ROUNDS = 1000,
    DEATH_USEC = 2000
};

static bool doomed[PID_LIMIT];

static bool is_doomed(long pid)
{
    return pid > 1 && pid < PID_LIMIT && doomed[pid];
}

/* The numbers that follow the state in /proc/PID/stat. */
enum field {
    FIELD_PARENT,
    FIELD_GROUP,
    FIELD_SESSION,
    FIELD_PAGES = 20,
    FIELD_COUNT
};

struct process {
    long pid;
    char state;
    char name[16];
    long fields[FIELD_COUNT];
};

bool read_process_file(long pid, const char *name, char *text, size_t size)
{
    snprintf(text, size, "/proc/%ld/%s", pid, name);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, size - 1);
    close(fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* From "PID (NAME) STATE NUMBER...", where the name may hold anything. */
static bool read_process(long pid, struct process *ret)
{
    char text[512];
    if (!read_process_file(pid, "stat", text, sizeof(text)))
        return false;
    char *name = strchr(text, '('), *rest = strrchr(text, ')');
    if (!name || !rest || strlen(rest) < 4)
        return false;
    *ret = (struct process){ pid, rest[2] };
    snprintf(ret->name, sizeof(ret->name), "%.*s", (int)(rest - name - 1), name + 1);
    rest += 4;
    for (int field = 0; field < FIELD_COUNT; field++)
        ret->fields[field] = strtol(rest, &rest, 10);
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
    for (int field = FIELD_PARENT; field <= FIELD_SESSION && process->pid > 1; field++) {
        if (is_doomed(process->fields[field])) {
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

static struct process largest;
static long total_pages;

/* An init or an agent is small, and everything would end with it. */
static bool weigh(const struct process *process)
{
    if (strcmp(process->name, "launcher") == 0)
        return false;
    total_pages += process->fields[FIELD_PAGES];
    if (process->fields[FIELD_PAGES] > largest.fields[FIELD_PAGES])
        largest = *process;
    return true;
}

static long oldest_session(struct process process)
{
    for (int round = 0; round < ROUNDS_MAX && process.fields[FIELD_PARENT] > 1; round++)
        if (!read_process(process.fields[FIELD_PARENT], &process))
            break;
    return process.fields[FIELD_SESSION];
}

static bool tell(const struct kill_report *report)
{
    return write(STDOUT_FILENO, report, sizeof(*report)) == sizeof(*report);
}

static void kill_largest(void)
{
    largest = (struct process){ 0 };
    total_pages = 0;
    for_each_process(weigh);
    if (total_pages < WORTH_KILLING / getpagesize())
        return;
    struct kill_report report = {
        (uint64_t)largest.fields[FIELD_PAGES] * (uint64_t)getpagesize(),
        (int32_t)largest.pid,
        { (int32_t)largest.fields[FIELD_SESSION], (int32_t)oldest_session(largest) },
    };
    memcpy(report.name, largest.name, sizeof(largest.name));
    /* First, so that the host knows the cause when it sees the death. */
    tell(&report);
    kill(report.pid, SIGKILL);
    for (int round = 0;
         round < DEATH_ROUNDS && read_process(report.pid, &largest) && largest.state != 'Z';
         round++)
        usleep(DEATH_USEC);
}

int run_killer(void)
{
    block_signals(NULL);
    for (char request; tell(&(struct kill_report){ 0 }) && read(STDIN_FILENO, &request, 1) == 1;)
        kill_largest();
    return 0;
}
