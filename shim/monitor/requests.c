#include "shim/monitor/requests.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "base/fd.h"
#include "base/text.h"
#include "shim/control.h"
#include "shim/monitor/sandbox.h"
#include "shim/monitor/task.h"

enum {
    WAITING_MAX = 64,
    SENDERS_MAX = 8
};

#define IN(phase) (1U << PHASE_##phase)
#define LIVE (IN(RUNNING) | IN(PAUSED))
#define ANY_PHASE (~0U)

struct request_type {
    const char *name;
    int (*handle)(const struct request *request, struct error *err);
    unsigned phases;
    enum {
        AT_ONCE,
        IN_TURN /* after the boot, and after those of its like that came before */
    } order;
    bool for_members;
    const char *otherwise; /* what a container that lives is, in another phase */
};

/* A request that takes turns, from its arrival to its answer. */
struct turn {
    struct turn *next;
    const struct request_type *type;
    struct arena arena;
    struct json *message;
    struct fd_list fds;
    int reply;
};

struct server {
    struct turn *waiting; /* oldest first */
    bool held, in_handler;
    int reply; /* of the one whose turn it is, or -1 */
};

static void on_signal_sent(UNUSED struct monitor *monitor, const struct outcome *outcome)
{
    message_answer(outcome->reply, outcome->result, outcome->err, NULL);
}

/* To all processes, or to one that may not exist. Only the latter waits for runsc's answer. */
static int signal_others(const struct request *request, int number, pid_t target, struct error *err)
{
    struct monitor *monitor = request->monitor;
    struct runsc_task sender;
    if (monitor->sandbox->ledger->status == STATUS_PAUSED)
        return fail(err, -EBUSY, "the container is paused: resume it first");
    if (task_count(monitor, on_signal_sent) >= SENDERS_MAX)
        return fail(err, -EAGAIN, "%d signals are still on their way", SENDERS_MAX);
    int r = runsc_signal(&monitor->runsc, number, target, &sender, err);
    if (r < 0)
        return r;
    struct task *task = task_watch(monitor, &sender, on_signal_sent, TASK_BRIEF);
    if (target != RUNSC_ALL_PROCESSES)
        task->reply = fcntl(request->peer->socket, F_DUPFD_CLOEXEC, 0);
    return task->reply < 0 ? 0 : ANSWER_LATER;
}

static int handle_signal(const struct request *request, struct error *err)
{
    struct monitor *monitor = request->monitor;
    int number = (int)(json_get_uint(request->message, "number", 0) % NSIG);
    pid_t pid = (pid_t)(json_get_uint(request->message, "pid", 0) % INT32_MAX);
    bool all = json_get_bool(request->message, "all"), live = LIVE & 1U << monitor->phase;
    if (pid > 0 && !all)
        return live ? signal_others(request, number, pid, err) : fail(err, -ESRCH, NOT_RUNNING);
    if (number == SIGKILL || monitor->phase < PHASE_STARTING) {
        monitor_stop(monitor, REASON_KILLED, NULL);
        return 0;
    }
    if (monitor->phase >= PHASE_DRAINING)
        return 0;
    if (all && live)
        return signal_others(request, number, RUNSC_ALL_PROCESSES, err);
    int r = runsc_check_signal(number, err);
    if (r >= 0)
        monitor_signal(monitor, number);
    return r;
}

static int handle_start(const struct request *request, struct error *err)
{
    int r = request->monitor->kind->start(request, err);
    if (r != ANSWER_LATER)
        monitor_started(request->monitor, r, err);
    return ANSWER_LATER;
}

static const struct request_type request_types[] = {
    /* From the verbs. A boot that failed leaves it BOOTING, for the next request to report. */
    { "start", handle_start, IN(BOOTING) | IN(CREATED), IN_TURN, true, "started already" },
    { "signal", handle_signal, ANY_PHASE, AT_ONCE, true },
    { "pause", sandbox_pause, IN(RUNNING), IN_TURN, false, "paused already" },
    { "resume", sandbox_resume, IN(PAUSED), IN_TURN, false, "not paused" },
    { "update", limits_update, IN(PARKED) | IN(CREATED) | LIVE, IN_TURN },
    { "network", picking_request, IN(BOOTING) | IN(PARKED) | IN(CREATED) | LIVE, IN_TURN },
    /* From a keeper, which then sends "start". */
    { "booted", boot_check, IN(BOOTING) | IN(PARKED), IN_TURN },
    { "take", parked_take, IN(BOOTING) | IN(PARKED), IN_TURN },
    { "listen", questions_listen, LIVE },
    { "answer", questions_answer, LIVE },
    { "secrets", parked_set_secrets, LIVE },
    { "checkpoint", checkpoint_save, IN(RUNNING), IN_TURN, false, "paused" },
    { "sleep", checkpoint_sleep, LIVE },
    /* From the monitors of members and execs. */
    { "attach", attached_add, LIVE },
    { "run", attached_run, LIVE },
    { "pod_notices", attached_tell_of_pod, LIVE },
    { "end_exec", attached_end, LIVE },
    { "detach", attached_remove, ANY_PHASE },
};

static const struct request_type *find_type(const struct monitor *monitor,
                                            const struct json *message)
{
    for (size_t i = 0; i < LENGTH(request_types); i++)
        if (text_is(request_types[i].name, json_get_string(message, "request")) &&
            (request_types[i].for_members || monitor->kind->role == MONITOR_OF_SANDBOX))
            return &request_types[i];
    return NULL;
}

static int dispatch(const struct request_type *type, const struct request *request,
                    struct error *err)
{
    const struct monitor *monitor = request->monitor;
    bool ending = *monitor->reason != REASON_NONE;
    if (type->phases & 1U << monitor->phase && !(ending && type->order == IN_TURN))
        return type->handle(request, err);
    if (type->otherwise && LIVE & 1U << monitor->phase && !ending)
        return fail(err, -EALREADY, "container %s is %s", monitor->state->id, type->otherwise);
    return fail(err, -ESRCH, NOT_RUNNING);
}

static void answer_turn(struct server *server, int result, const struct error *err)
{
    if (server->reply >= 0)
        message_answer(server->reply, result, err, NULL);
    fd_close(&server->reply);
    server->held = false;
}

static void take_turns(struct monitor *monitor)
{
    struct server *server = monitor->server;
    /* A handler that ends the container completes its own request, and must return first. */
    if (server->in_handler)
        return;
    for (struct turn *turn; !server->held && (turn = server->waiting);) {
        struct error err;
        server->waiting = turn->next;
        server->reply = turn->reply;
        server->held = server->in_handler = true;
        int r = dispatch(turn->type, &(struct request){ monitor, NULL, turn->message, &turn->fds },
                         &err);
        server->in_handler = false;
        if (r != ANSWER_LATER)
            answer_turn(server, r, &err);
        fd_list_close(&turn->fds);
        arena_free(&turn->arena);
        free(turn);
    }
}

void requests_hold(struct monitor *monitor)
{
    monitor->server->held = true;
}

void requests_complete(struct monitor *monitor, int result, const struct error *err)
{
    if (!monitor->server)
        return;
    answer_turn(monitor->server, result, err);
    take_turns(monitor);
}

/* Takes over what `arrived` holds. */
static int wait_for_turn(const struct peer *peer, struct turn *arrived, struct error *err)
{
    struct turn **end = &peer->monitor->server->waiting;
    size_t count = 0;
    for (; *end; end = &(*end)->next)
        count++;
    arrived->reply = count < WAITING_MAX ? fcntl(peer->socket, F_DUPFD_CLOEXEC, 0) : -1;
    if (arrived->reply < 0)
        return fail(err, -EAGAIN, "%zu requests are waiting for the container already", count);
    *end = arrived;
    take_turns(peer->monitor);
    return ANSWER_LATER;
}

static void drop(struct peer *peer)
{
    sd_event_source_disable_unref(peer->source);
    fd_close(&peer->socket);
    if (peer->attached)
        attached_lose(peer->attached);
    if (peer->listens)
        questions_lose(peer);
    free(peer);
}

static int on_message(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct peer *peer = context;
    struct turn *arrived = must_calloc(1, sizeof(*arrived));
    struct error err;
    int r = message_receive(&arrived->arena, fd, &arrived->message, &arrived->fds);
    if (r == 0) {
        const struct request request = { peer->monitor, peer, arrived->message, &arrived->fds };
        const struct request_type *type = arrived->type = find_type(peer->monitor, request.message);
        if (!type)
            r = fail(&err, -ENOTSUP, "this container's monitor does not take that request");
        else if (type->order == AT_ONCE)
            r = dispatch(type, &request, &err);
        else if ((r = wait_for_turn(peer, arrived, &err)) == ANSWER_LATER)
            return 0;
        if (r != ANSWER_LATER)
            message_answer(fd, r, &err, NULL);
    } else if (r != -EAGAIN) {
        drop(peer);
    }
    fd_list_close(&arrived->fds);
    arena_free(&arrived->arena);
    free(arrived);
    return 0;
}

static int on_connection(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                         void *context)
{
    struct monitor *monitor = context;
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return 0;
    struct peer *peer = must_calloc(1, sizeof(*peer));
    *peer = (struct peer){ monitor, .socket = socket };
    if (sd_event_add_io(monitor->event, &peer->source, socket, EPOLLIN, on_message, peer) < 0)
        drop(peer);
    return 0;
}

int requests_listen(struct monitor *monitor, struct error *err)
{
    monitor->server = arena_new(monitor->state->arena, struct server);
    monitor->server->reply = -1;
    int r = socket_listen(monitor->state->directory, STATE_CONTROL, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (r >= 0)
        r = sd_event_add_io(monitor->event, NULL, r, EPOLLIN, on_connection, monitor);
    return r < 0 ? fail_code(err, r, "cannot make the monitor's socket") : 0;
}
