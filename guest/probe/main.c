/* What doctor runs in a container: it looks around, and prints a line of NAME=NUMBER for each
 * thing. It changes nothing, and connects only to the listener that doctor opened and names to it.
 */
#include <arpa/inet.h>
#include <linux/capability.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "guest/probe/names.h"

enum {
    CONNECT_PATIENCE_MS = 3000
};

static void say(const char *name, unsigned long long value)
{
    printf("%s=%llu\n", name, value);
}

static int is_gvisor(void)
{
    struct utsname system;
    /* Older releases name no kernel of their own, but all give this date. */
    return uname(&system) == 0 && (strstr(system.release, "gvisor") ||
                                   strstr(system.version, "Sun Jan 10 15:06:54 PST 2016"));
}

static unsigned long long capabilities(void)
{
    struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct sets[2] = { 0 };
    if (syscall(SYS_capget, &header, sets) < 0)
        return ~0ULL;
    return (unsigned long long)sets[1].permitted << 32 | sets[0].permitted;
}

static void say_limits(void)
{
    struct rlimit processes;
    struct sysinfo system;
    struct statvfs scratch;
    if (getrlimit(RLIMIT_NPROC, &processes) == 0)
        say("processes", processes.rlim_max);
    if (sysinfo(&system) == 0)
        say("memory", (unsigned long long)system.totalram * system.mem_unit);
    if (statvfs("/tmp", &scratch) == 0)
        say("scratch", (unsigned long long)scratch.f_blocks * scratch.f_frsize);
}

/* Doctor learns the outcome from its listener. */
static void knock(const char *address, const char *port)
{
    struct sockaddr_in to = { AF_INET, htons((uint16_t)strtoul(port, NULL, 10)) };
    struct pollfd attempt = { socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT };
    if (inet_pton(AF_INET, address, &to.sin_addr) == 1 &&
        connect(attempt.fd, (struct sockaddr *)&to, sizeof(to)) < 0)
        poll(&attempt, 1, CONNECT_PATIENCE_MS);
}

int main(int argc, char **argv)
{
    say("gvisor", is_gvisor());
    say("uid", geteuid());
    say("capabilities", capabilities());
    say("no_new_privileges", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1);
    say("host_path", access(PROBE_MOUNT "/" PROBE_MARKER, F_OK) == 0);
    say("secret", getenv(PROBE_SECRET) != NULL);
    say_limits();
    if (argc == 3)
        knock(argv[1], argv[2]);
    say("user_namespace", unshare(CLONE_NEWUSER) == 0);
    say("finished", 1);
    return 0;
}
