#include "shim/monitor/agent.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "channel/cell.h"
#include "cli/exit_status.h"

enum {
    ERRNO_LIMIT = 4096
};

struct agent_command {
    struct monitor *monitor;
    agent_ended *ended;
};

static int read_report(struct monitor *monitor, struct arena *arena, struct json **ret)
{
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    int r = message_receive(arena, monitor->command, ret, &fds);
    if (r < 0)
        return r;
    relay_count_lost(&monitor->relay, json_get_uint(*ret, "lost", 0) % UINT32_MAX);
    monitor->relay.displayed = json_get_uint(*ret, "displayed", 0) % UINT32_MAX;
    if (!json_get(*ret, "records"))
        return 0;
    if (monitor->cell == CELL_PHASE_NONE && *monitor->reason == REASON_NONE)
        monitor->cell = CELL_PHASE_RUNNING;
    struct json *rebuilt = json_new(arena, JSON_OBJECT);
    json_add_uint(rebuilt, "records", json_get_uint(*ret, "records", CELL_RECORDS_MAX));
    message_send(monitor->creator, rebuilt, &fds);
    return -EAGAIN;
}

void agent_hear(struct monitor *monitor)
{
    ARENA(arena);
    struct json *report;
    read_report(monitor, &arena, &report);
}

static int on_report(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    const struct agent_command *command = context;
    struct monitor *monitor = command->monitor;
    struct json *report;
    int r = read_report(monitor, &arena, &report);
    if (r == -EAGAIN)
        return 0;
    sd_event_source_set_enabled(source, SD_EVENT_OFF);
    /* The channel has ended, and the sandbox's monitor will end the rest. */
    if (r < 0 || json_get(report, "unfinished"))
        return 0;

    if (json_get(report, "errno")) {
        int code = (int)(json_get_uint(report, "errno", 0) % ERRNO_LIMIT);
        monitor_stop(monitor, REASON_ERROR,
                     arena_printf(&arena, "cannot start the command: %s", error_describe(code)));
    }
    command->ended(monitor,
                   (int)(json_get_uint(report, "status", EXIT_RUNMOAT_FAILED) & UINT8_MAX));
    return 0;
}

int agent_prepare(struct monitor *monitor, int process, agent_ended *ended, struct fd_list *ret,
                  struct error *err)
{
    struct agent_command *command = arena_new(monitor->state->arena, struct agent_command);
    *command = (struct agent_command){ monitor, ended };
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
        return fail_errno(err, "cannot reach the sandbox's agent");
    monitor->command = ends[0];
    for (size_t i = 0; i < LENGTH(monitor->relay.guest); i++)
        ret->fds[ret->count++] = fd_take(&monitor->relay.guest[i]);
    int r = ret->fds[ret->count++] = fcntl(process, F_DUPFD_CLOEXEC, 0);
    ret->fds[ret->count++] = ends[1];
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, monitor->command, EPOLLIN, on_report, command);
    return r < 0 ? fail(err, -EIO, "cannot reach the sandbox's agent") : 0;
}

void agent_signal(const struct monitor *monitor, int number)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_int(message, "signal", number);
    message_send(monitor->command, message, NULL);
}

void agent_hurry(const struct monitor *monitor)
{
    message_send_bytes(monitor->command, span_of_text("{\"hurry\": true}"), NULL);
}

static int on_grace_end(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct monitor *monitor = context;
    monitor->cell = CELL_PHASE_NONE;
    if (monitor->phase < PHASE_DRAINING)
        monitor->kind->kill(monitor);
    return 0;
}

bool agent_interrupt_first(struct monitor *monitor, uint64_t grace)
{
    if (monitor->cell == CELL_PHASE_RUNNING &&
        monitor_at(monitor, clock_boot_usec() + grace, on_grace_end) >= 0) {
        monitor->cell = CELL_PHASE_INTERRUPTED;
        agent_signal(monitor, SIGINT);
    }
    return monitor->cell == CELL_PHASE_INTERRUPTED;
}
