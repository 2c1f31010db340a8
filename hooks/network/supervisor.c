#include "hooks/network/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/network/firewall.h"
#include "hooks/network/listeners.h"
#include "hooks/network/peers.h"

#define CHANGE_TIMEOUT (10 * USEC_PER_SEC)

enum {
    STOP_TIMEOUT_MS = 3000
};

static int store_settings(const struct profile *profile, const struct gateway_setup *setup)
{
    ARENA(arena);
    BUFFER(text);
    struct json *settings = json_new(&arena, JSON_OBJECT);
    json_add_uint(settings, "user", setup->user);
    json_add_uint(settings, "dialler_user", setup->dialler_user);
    json_add_bool(settings, "dial_from_host", setup->dial_from_host);
    struct json *sections = json_add_object(settings, "profile");
    json_add_copy(sections, "version", json_get(profile->resolved, "version"));
    json_add_copy(sections, "network", json_get(profile->resolved, "network"));
    json_add_copy(sections, "brokers", json_get(profile->resolved, "brokers"));
    json_write(&text, settings);
    return fd_from_bytes("settings", text.data, text.size);
}

/* Our end does not block. */
static int open_pair(int *ret_ours, int *ret_theirs)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return negative_errno();
    *ret_ours = ends[0];
    *ret_theirs = ends[1];
    return fd_set_nonblocking(ends[0]);
}

static int spawn_with(struct supervisor *supervisor, const struct gateway_setup *setup, int *fds,
                      struct error *err)
{
    ARENA(arena);
    const struct profile *profile = supervisor->reports.profile;
    const char *argv[] = {
        FENCE_PROGRAM,
        profile->brokers.count > 0 ? GATEWAY_PROGRAM_WITH_BROKERS : GATEWAY_PROGRAM,
        profile_uses_network(profile) ? DIALLER_PROGRAM : NULL,
        NULL,
    };
    for (const char **word = argv; *word; word++) {
        const char *name = *word;
        *word = program_find_helper(&arena, name);
        if (!*word)
            return fail(err, -ENOPKG, "%s is not installed in " RUNMOAT_LIBEXECDIR, name);
    }

    int r = fds[GATEWAY_FD_SETTINGS] = store_settings(profile, setup);
    if (r >= 0)
        r = open_pair(&supervisor->control, &fds[GATEWAY_FD_CONTROL]);
    if (r >= 0 && profile_uses_network(profile))
        r = open_pair(&supervisor->dialler, &fds[FENCE_FD_MONITOR]);
    int errors[2];
    if (r >= 0 && pipe2(errors, O_CLOEXEC | O_NONBLOCK) < 0)
        r = negative_errno();
    if (r < 0)
        return fail_code(err, r, "cannot start the gateway");
    supervisor->errors = errors[0];
    fds[STDERR_FILENO] = errors[1];

    pid_t pid = process_spawn(
        &(struct spawn){ .argv = argv, .fds = fds, .fd_count = GATEWAY_FD_COUNT }, err);
    if (pid < 0)
        return pid;
    supervisor->pidfd = pidfd_open(pid, 0);
    return supervisor->pidfd < 0 ? fail_errno(err, "cannot watch the gateway") : 0;
}

int supervisor_spawn(struct supervisor *supervisor, const struct gateway_setup *setup,
                     struct error *err)
{
    int fds[GATEWAY_FD_COUNT];
    for (size_t i = 0; i < LENGTH(fds); i++)
        fds[i] = i == FENCE_FD_HOST_NAMESPACE ? setup->host_namespace : -1;
    int r = listeners_open(fds, err);
    if (r >= 0)
        r = spawn_with(supervisor, setup, fds, err);
    for (size_t i = 0; i < LENGTH(fds); i++)
        if (i != FENCE_FD_HOST_NAMESPACE)
            fd_close(&fds[i]);
    return r;
}

/* With a NULL `text` there is only the type. */
static int send_message(int socket, const char *type, const char *key, const char *text,
                        const struct fd_list *fds)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "type", type);
    json_add_string(message, key, text);
    return message_send(socket, message, fds);
}

static int send_pick(int socket, const char *type, const struct pick *pick, const char *hostname,
                     const struct fd_list *fds)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "type", type);
    json_add_string(message, "hostname", hostname);
    json_add_string(message, "allow", pick->text);
    json_add_bool(message, "sealed", pick->sealed);
    return message_send(socket, message, fds);
}

static void end_change(struct supervisor *supervisor, bool applied, uint64_t reset)
{
    const struct network_reporter *reporter = &supervisor->reports.reporter;
    if (!supervisor->change)
        return;
    supervisor->change = sd_event_source_disable_unref(supervisor->change);
    reporter->changed(reporter->context, applied, reset);
}

int supervisor_tell(struct supervisor *supervisor, const char *type)
{
    return send_message(supervisor->control, type, NULL, NULL, NULL);
}

void supervisor_answer(struct supervisor *supervisor, bool allow)
{
    const char *destination = supervisor->reports.question.text;
    if (allow)
        send_message(supervisor->dialler, "allowed", "destination", destination, NULL);
    send_message(supervisor->control, "answer", "allow", allow ? destination : NULL, NULL);
}

void supervisor_leave_unanswered(struct supervisor *supervisor)
{
    send_message(supervisor->control, "answer", "unanswered", supervisor->reports.question.text,
                 NULL);
}

/* Each gets a file of its own, since the gateway could change a shared one. */
static int send_peers(int socket, const struct json *table, struct error *err)
{
    CLOSED int file = json_to_file(table, err);
    return file < 0 ? file
                    : send_message(socket, "peers", NULL, NULL, &(struct fd_list){ { file }, 1 });
}

/* The container may have joined another network since the last time. */
static int list_peers(struct supervisor *supervisor, struct arena *arena, struct json **ret,
                      struct error *err)
{
    *ret = peers_list(arena, supervisor->containers, supervisor->id);
    return (*ret)->count > 0 ? firewall_open_subnets(&supervisor->subnets, err) : 0;
}

static int answer_with_peers(struct supervisor *supervisor)
{
    ARENA(arena);
    struct json *table;
    struct error err;
    /* Without either of these a peer is refused, and the next request tries again. */
    if (list_peers(supervisor, &arena, &table, &err) >= 0)
        send_peers(supervisor->dialler, table, &err);
    return send_peers(supervisor->control, table, &err);
}

static int take_message(struct supervisor *supervisor)
{
    ARENA(arena);
    struct json *message;
    int r = message_receive(&arena, supervisor->control, &message, NULL);
    if (r < 0)
        return r == -EAGAIN ? 0 : r;
    const struct json *reply = reports_handle(&supervisor->reports, message);
    r = reply ? message_send(supervisor->control, reply, NULL) : 0;
    const char *type = json_get_string(message, "type");
    if (text_is(type, "peers"))
        r = answer_with_peers(supervisor);
    else if (text_is(type, "picked"))
        end_change(supervisor, true, json_get_uint(json_get(message, "fields"), "reset", 0));
    else if (text_is(type, "seal"))
        supervisor->reports.reporter.seal(supervisor->reports.reporter.context);
    return r == -EPIPE ? 0 : r; /* its last messages are still to be read */
}

/* The firewall stays, and nothing else holds the listeners: without it there is no network. */
static void kill_gateway(struct supervisor *supervisor)
{
    supervisor->source = sd_event_source_disable_unref(supervisor->source);
    supervisor->starting = sd_event_source_disable_unref(supervisor->starting);
    fd_close(&supervisor->errors);
    fd_close(&supervisor->control);
    fd_close(&supervisor->dialler);
    if (supervisor->pidfd >= 0)
        pidfd_send_signal(supervisor->pidfd, SIGKILL, NULL, 0);
}

static void lose_gateway(struct supervisor *supervisor)
{
    ARENA(arena);
    const struct network_reporter *reporter = &supervisor->reports.reporter;
    kill_gateway(supervisor);
    reporter->audit(reporter->context, "gateway_lost", json_new(&arena, JSON_OBJECT));
    reporter->notice(reporter->context, "the gateway has ended, so the sandbox has no network");
}

static int on_gateway_end(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                          void *context)
{
    end_change(context, false, 0);
    return 0;
}

/* A killed gateway holds its connections until it has exited, so the change ends only then. */
enum network_change supervisor_give_up(struct supervisor *supervisor)
{
    sd_event_source *end;
    if (supervisor->control >= 0)
        lose_gateway(supervisor);
    if (!supervisor->event || sd_event_add_io(supervisor->event, &end, supervisor->pidfd, EPOLLIN,
                                              on_gateway_end, supervisor) < 0)
        return CHANGE_FAILED;
    sd_event_source_disable_unref(supervisor->change);
    supervisor->change = end;
    return CHANGE_UNDER_WAY;
}

static int on_change_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    if (supervisor_give_up(context) == CHANGE_FAILED)
        end_change(context, false, 0);
    return 0;
}

/* The dialler reads all that we have sent before it takes an order, so it need not answer. */
enum network_change supervisor_change(struct supervisor *supervisor, const struct pick *pick)
{
    supervisor->reports.pick = pick;
    if (supervisor->control < 0)
        return supervisor_give_up(supervisor);
    if (!supervisor->event)
        return CHANGE_APPLIED;
    int r = supervisor->dialler < 0 ? 0 : send_pick(supervisor->dialler, "pick", pick, NULL, NULL);
    if (r >= 0)
        r = send_pick(supervisor->control, "pick", pick, NULL, NULL);
    if (r >= 0)
        r = sd_event_add_time(supervisor->event, &supervisor->change, CLOCK_BOOTTIME,
                              clock_boot_usec() + CHANGE_TIMEOUT, 0, on_change_timeout, supervisor);
    return r < 0 ? supervisor_give_up(supervisor) : CHANGE_UNDER_WAY;
}

static int on_message(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      void *context)
{
    struct supervisor *supervisor = context;
    if (take_message(supervisor) >= 0 || supervisor->control < 0)
        return 0;
    if (supervisor->change)
        return on_change_timeout(NULL, 0, supervisor);
    lose_gateway(supervisor);
    return 0;
}

/* One that dies before it can speak, as for a missing library, may have printed why. */
static int read_first_message(const struct supervisor *supervisor, struct error *err)
{
    ARENA(arena);
    struct json *message = NULL;
    if (message_receive(&arena, supervisor->control, &message, NULL) >= 0 &&
        text_is(json_get_string(message, "type"), "ready"))
        return 0;
    char printed[REPORT_TEXT_MAX];
    ssize_t size = read(supervisor->errors, printed, sizeof(printed));
    struct span why = span_trim(span_of(printed, (size_t)LARGER(size, 0)));
    if (json_get_string(message, "text") || why.size == 0)
        why = span_of_text(json_get_string(message, "text") ?: "it ended and gave no reason");
    return fail(err, -EIO, "the gateway did not start: %.*s", (int)why.size, why.data);
}

static int on_first_message(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                            void *context)
{
    struct supervisor *supervisor = context;
    const struct network_reporter *reporter = &supervisor->reports.reporter;
    struct error err;
    int r = read_first_message(supervisor, &err);
    supervisor->starting = sd_event_source_disable_unref(supervisor->starting);
    fd_close(&supervisor->errors);
    reporter->ready(reporter->context, r, &err);
    return 0;
}

int supervisor_watch(struct supervisor *supervisor, sd_event *event, struct error *err)
{
    int r = sd_event_add_io(event, &supervisor->starting, supervisor->control, EPOLLIN,
                            on_first_message, supervisor);
    return r < 0 ? fail_code(err, r, "cannot watch the gateway") : 0;
}

int supervisor_start(struct supervisor *supervisor, sd_event *event, const char *hostname,
                     const struct pick *pick, const struct fd_list *files, int resolv_conf,
                     struct error *err)
{
    ARENA(arena);
    struct json *peers;
    int r = list_peers(supervisor, &arena, &peers, err);
    if (r < 0)
        return r;
    if (supervisor->dialler >= 0)
        r = send_pick(supervisor->dialler, "start", pick, NULL,
                      &(struct fd_list){ { resolv_conf }, 1 });
    if (r >= 0)
        r = send_pick(supervisor->control, "start", pick, hostname, files);
    supervisor->event = event;
    supervisor->reports.pick = pick;
    if (r >= 0)
        r = sd_event_add_io(event, &supervisor->source, supervisor->control, EPOLLIN, on_message,
                            supervisor);
    return r < 0 ? fail_code(err, r, "cannot start the gateway") : 0;
}

static void take_last_messages(struct supervisor *supervisor, struct json *totals)
{
    ARENA(arena);
    struct reports *reports = &supervisor->reports;
    reports->totals = totals ? totals : json_new(&arena, JSON_OBJECT);
    reports->asking = false;
    supervisor_tell(supervisor, "stop");

    uint64_t deadline = clock_boot_usec() + STOP_TIMEOUT_MS * USEC_PER_MS;
    for (uint64_t now; reports->totals && (now = clock_boot_usec()) < deadline;)
        if (fd_wait(supervisor->control, POLLIN, (int)((deadline - now) / USEC_PER_MS)) <= 0 ||
            take_message(supervisor) < 0)
            break;
    reports->totals = NULL;
}

void supervisor_stop(struct supervisor *supervisor, struct json *totals)
{
    if (supervisor->source)
        take_last_messages(supervisor, totals);
    kill_gateway(supervisor);
    end_change(supervisor, false, 0);
    fd_close(&supervisor->pidfd);
    fd_close(&supervisor->containers);
    buffer_free(&supervisor->subnets);
}
