/* runmoat-channel: see channel/control.h. */
#include <signal.h>
#include <sys/resource.h>

#include "base/confine.h"
#include "base/fd.h"
#include "channel/control.h"
#include "channel/host.h"

int main(void)
{
    static const char *const syscalls[] = { "poll",  "ppoll", "recvmsg", "sendmsg",
                                            "fcntl", "pipe2", NULL };
    struct channel channel = { &host_end, CHANNEL_FD_FROM_AGENT, CHANNEL_FD_TO_AGENT,
                               CHANNEL_FD_MONITOR };
    struct error ignored;
    struct rlimit files; /* it holds up to six for each command */
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    signal(SIGPIPE, SIG_IGN);
    if (fd_set_nonblocking(channel.in) < 0 || fd_set_nonblocking(channel.out) < 0 ||
        confine_process(confine_own_user(), syscalls, &ignored) < 0)
        return CHANNEL_FAILED;

    int r;
    while ((r = channel_step(&channel)) >= 0)
        host_settle(&channel);
    host_close(&channel);
    return r == -EPIPE ? CHANNEL_HUNG_UP : r == -EPROTO ? CHANNEL_BAD_FRAME : CHANNEL_FAILED;
}
