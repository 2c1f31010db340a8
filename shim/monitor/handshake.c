#include "shim/monitor/handshake.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "shim/control.h"
#include "shim/monitor/requests.h"
#include "shim/monitor/terminal.h"
#include "shim/monitor/view.h"

enum {
    REPORT_TIMEOUT_MS = 2000
};

static int compare_descriptors(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* An engine waits for end-of-file on whatever it passed to our creator. */
static void close_others(const struct handshake *handshake, const struct bundle *bundle)
{
    size_t mounts = bundle ? bundle->plan.mount_count : 0, count = 0;
    FREED int *keep = must_calloc(mounts + 4, sizeof(*keep));
    keep[count++] = handshake->creator;
    keep[count++] = handshake->state->directory;
    keep[count++] = handshake->sandbox->directory;
    keep[count++] = bundle ? bundle->rootfs : -1;
    for (size_t i = 0; i < mounts; i++)
        keep[count++] = bundle->plan.mounts[i].handle;
    qsort(keep, count, sizeof(*keep), compare_descriptors);

    int next = 3;
    for (size_t i = 0; i < count; i++) {
        if (keep[i] > next)
            close_range((unsigned)next, (unsigned)keep[i] - 1, 0);
        next = LARGER(next, keep[i] + 1);
    }
    close_range((unsigned)next, ~0U, 0);
}

int handshake_detach(const struct handshake *handshake, const struct bundle *bundle,
                     struct error *err)
{
    if (setsid() < 0)
        return fail_errno(err, "cannot start a session");
    int copies[3];
    for (int i = 0; i < 3; i++)
        copies[i] = handshake->stdio[i] < 0 ? open("/dev/null", O_RDWR | O_CLOEXEC)
                                            : fcntl(handshake->stdio[i], F_DUPFD_CLOEXEC, 3);
    for (int i = 0; i < 3; i++)
        if (dup2(copies[i], i) < 0)
            return fail_errno(err, "cannot take the standard streams");
    close_others(handshake, bundle);

    int r = handshake->console_socket ? terminal_give_engine(handshake->console_socket, err) : 0;
    if (r == 0 && chdir("/") < 0)
        return fail_errno(err, "cannot leave the working directory");
    return r;
}

struct monitor handshake_monitor(const struct handshake *handshake, const struct monitor_kind *kind)
{
    return (struct monitor){
        .kind = kind,
        .state = handshake->state,
        .sandbox = handshake->sandbox,
        .profile = handshake->profile,
        .uses_agent = handshake->uses_agent,
        .runsc = handshake->state->runsc,
        .creator = handshake->creator,
        .bound = handshake->bound,
    };
}

struct monitor handshake_container_monitor(const struct handshake *handshake,
                                           const struct monitor_kind *kind, const struct plan *plan)
{
    struct ledger *own = handshake->state->ledger, *sandbox = handshake->sandbox->ledger;
    own->cpus = plan->limits.cpus;
    own->memory = plan->limits.memory;
    own->processes = plan->limits.processes;
    own->time = plan->limits.time;
    own->output = plan->limits.output;
    own->output_total = plan->limits.output_total;

    /* A member that asked for less than its pod has gets that much once. A job's result is no log.
     */
    bool refills =
        plan->limits.refill > 0 && own->output >= sandbox->output && !handshake->uses_agent;
    struct monitor monitor = handshake_monitor(handshake, kind);
    monitor.reason = &own->reason;
    monitor.relay = (struct relay){
        .terminal = plan->terminal,
        .own = &own->container_output,
        .own_limit = refills ? UINT64_MAX : own->output,
        .shared = &sandbox->container_output,
        .shared_limit = sandbox->output,
        .forgiven = &sandbox->container_output_forgiven,
        .resumes = refills,
    };
    return monitor;
}

int handshake_join(const struct handshake *handshake, struct monitor *monitor,
                   const struct bundle *bundle, struct error *err)
{
    /* Not -1000, so that the kernel always has someone to kill. Where this is refused, it is
     * enough that gVisor's processes have the highest score. */
    file_set(AT_FDCWD, "/proc/self/oom_score_adj", "-998");
    int r = handshake_detach(handshake, bundle, err);
    if (r == 0)
        r = state_claim(handshake->state, err);
    if (r == 0)
        r = monitor_init(monitor, err);
    if (r == 0)
        r = requests_listen(monitor, err);
    if (r == 0)
        r = control_await(handshake->creator, NULL, err);
    return r < 0 ? r : cgroup_enter(&handshake->state->cgroup, err);
}

static int on_creator(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct monitor *monitor = context;
    struct json *message = NULL;
    struct error ignored;
    bool committed =
        message_receive(&arena, fd, &message, NULL) == 0 && message_result(message, &ignored) == 0;
    uint64_t number = committed ? json_get_uint(message, "signal", 0) : 0;
    if (number > 0 && number < NSIG && monitor->command >= 0 && monitor->phase == PHASE_RUNNING)
        monitor_signal(monitor, (int)number);
    if (!committed || !monitor->bound)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (!committed) {
        monitor->orphaned = true;
        monitor_stop(monitor, REASON_KILLED, NULL);
    }
    return 0;
}

struct completion {
    struct monitor *monitor;
    struct fd_list *fds;
};

static int complete(void *context, int result, struct error *err)
{
    const struct completion *completion = context;
    struct monitor *monitor = completion->monitor;
    if (result >= 0 && monitor->kind->begin)
        result = monitor->kind->begin(monitor, err);
    if (result >= 0 &&
        (fd_set_nonblocking(monitor->creator) < 0 ||
         sd_event_add_io(monitor->event, NULL, monitor->creator, EPOLLIN, on_creator, monitor) < 0))
        result = fail(err, -EIO, "cannot set up the monitor");
    if (result >= 0)
        monitor_set_phase(monitor, monitor->phase); /* from now on, engines see it as created */
    message_answer(monitor->creator, result, err, result < 0 ? NULL : completion->fds);
    if (completion->fds)
        fd_list_close(completion->fds);
    return result < 0 ? EXIT_FAILURE : monitor->kind->live(monitor);
}

void handshake_complete(struct monitor *monitor, const struct plan *plan, int result,
                        struct fd_list *fds, struct error *err)
{
    struct completion completion = { monitor, fds };
    /* No engine is given the pid of a session's call, so that needs no view. */
    if (result < 0 || (monitor->exec && monitor->uses_agent))
        _exit(complete(&completion, result, err));
    view_enter(monitor, plan, complete, &completion);
}

void handshake_report_end(const struct monitor *monitor)
{
    fd_wait(monitor->creator, POLLOUT, REPORT_TIMEOUT_MS);
    message_send(monitor->creator, monitor_describe_end(monitor), NULL);
}
