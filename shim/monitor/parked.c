#include "shim/monitor/parked.h"

#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "base/text.h"
#include "base/units.h"
#include "guest/launcher/launcher.h"
#include "shim/monitor/boot.h"
#include "shim/record.h"
#include "shim/stage.h"

#define STATUS_DIRECTORY STAGE_SHARED "/shm"

int parked_take(const struct request *request, struct network *network, struct error *err)
{
    ARENA(arena);
    struct monitor *monitor = request->monitor;
    struct relay *relay = &monitor->relay;
    relay->own_limit = relay->shared_limit = monitor->state->ledger->output;
    relay_keep_tail(relay, json_get_uint(request->message, "tail", 0));
    JSON_FOREACH(notice, json_get(request->message, "notices"))
        monitor_notice(monitor, "%s", notice->text);

    int r = json_get_bool(request->message, "ask") ? network_enable_asking(network, err) : 0;
    JSON_FOREACH(entry, json_get(request->message, "secrets")) {
        struct span secret = span_of_text(entry->text), broker;
        if (r >= 0 && span_take_until(&secret, '=', &broker))
            r = network_set_secret(network, arena_copy(&arena, broker.data, broker.size), secret,
                                   err);
    }
    if (r < 0)
        monitor_stop(monitor, REASON_ERROR, err->text);
    request->peer->watching = r >= 0;
    return r;
}

int parked_watch(const struct request *request, UNUSED struct error *err)
{
    request->peer->watching = true;
    network_begin_call(((struct sandbox *)request->monitor)->network);
    return 0;
}

static void tell(const struct server *server, const char *key, const char *destination)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, key, destination);
    for (const struct peer *peer = server->peers; peer; peer = peer->next)
        if (peer->watching)
            message_send(peer->socket, message, NULL);
}

void parked_note_event(const struct server *server, const struct json *fields)
{
    const char *destination = json_get_string(fields, "destination");
    const char *type = json_get_string(fields, "type");
    if (destination && text_is(json_get_string(fields, "verdict"), "denied") &&
        !text_is(json_get_string(fields, "direction"), "inbound") &&
        (!type || text_is(type, "A") || text_is(type, "AAAA")))
        tell(server, "denied", destination);
}

void parked_ask(const struct server *server, const char *destination)
{
    tell(server, "ask", destination);
}

/* Not inotify, of which all of root's processes together may have only 128. */
void parked_watch_status(struct monitor *monitor, sd_event_signal_handler_t handler)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGIO);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int directory = open(STATUS_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory >= 0 && (sd_event_add_signal(monitor->event, NULL, SIGIO, handler, monitor) < 0 ||
                           fcntl(directory, F_NOTIFY, DN_CREATE | DN_MULTISHOT) < 0))
        close(directory);
}

int parked_read_status(void)
{
    char text[8] = "";
    uint64_t status;
    bool left = readlink(STATUS_DIRECTORY "/" STATUS_LINK, text, sizeof(text) - 1) > 0 &&
                parse_uint(text, &status) && status <= UINT8_MAX;
    return left ? (int)status : -1;
}

void parked_report_end(const struct monitor *monitor, int keeper)
{
    ARENA(arena);
    const struct ledger *ledger = monitor->state->ledger;
    struct json *fields = json_new(&arena, JSON_OBJECT);
    describe_ending(fields, ledger->reason, ledger->exit_status, ledger->started,
                    &ledger->container_output);
    json_add_string(fields, "detail", monitor->why);
    message_send(keeper, fields, NULL);
}
