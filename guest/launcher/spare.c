/* gVisor takes milliseconds to make a process. So an agent that is parked makes the one for its
 * first command in advance, which waits with its streams in place to be told what to execute. */
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "guest/launcher/agent.h"
#include "guest/launcher/launcher.h"

static struct {
    pid_t pid;
    int orders;
    int streams[STREAM_RECORDS];
} spare = { 0, -1, { -1, -1, -1 } };

static _Noreturn void await_order(int orders, const int *streams)
{
    BUFFER(order);
    struct run run;
    agent_enter(streams, STREAM_RECORDS);
    if (fd_read_all(orders, FRAME_PAYLOAD_MAX, &order) < 0 ||
        !run_read(span_of(order.data, order.size), &run))
        _exit(LAUNCHER_FAILED);
    environ = (char **)run.env;
    agent_execute(&run, 0);
}

void spare_make(void)
{
    int orders[2], theirs[STREAM_RECORDS] = { -1, -1, -1 };
    if (pipe2(orders, O_CLOEXEC) < 0)
        return;
    CLOSED int reader = orders[0];
    spare.orders = orders[1];
    spare.pid = agent_make_streams(spare.streams, theirs, STREAM_RECORDS) < 0 ? -1 : fork();
    if (spare.pid == 0) {
        fd_close(&spare.orders);
        await_order(reader, theirs);
    }
    for (size_t i = 0; i < STREAM_RECORDS; i++)
        fd_close(&theirs[i]);
}

void spare_dismiss(void)
{
    spare.pid = 0;
    fd_close(&spare.orders);
    for (size_t i = 0; i < STREAM_RECORDS; i++)
        fd_close(&spare.streams[i]);
}

pid_t spare_run(struct span order, int *ret_streams)
{
    pid_t pid =
        spare.pid > 0 && fd_write_all(spare.orders, order.data, order.size) == 0 ? spare.pid : 0;
    for (size_t i = 0; pid > 0 && i < STREAM_RECORDS; i++)
        ret_streams[i] = fd_take(&spare.streams[i]);
    spare_dismiss();
    return pid;
}
