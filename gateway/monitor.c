#include "gateway/monitor.h"

#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "gateway/permit.h"
#include "gateway/report.h"
#include "hooks/network/peers.h"
#include "profiles/pick.h"

/* A request to the monitor. One of each kind is open at a time. */
struct exchange {
    struct task_turn turn;
    struct waiters waiters;
    struct arena *arena; /* where the reply goes, or NULL if none is awaited */
    struct json *reply;
};

struct monitor_link {
    struct socket_stream control;
    struct exchange secret, question, listing;
    struct arena arena;
    struct json *answers; /* by destination */

    struct arena peers_arena;
    const struct json *peers;
    uint64_t listed;
};

int monitor_open(struct gateway *gateway, struct arena *arena, struct error *err)
{
    struct monitor_link *monitor = gateway->monitor = arena_new(arena, struct monitor_link);
    monitor->answers = json_new(&monitor->arena, JSON_OBJECT);
    int r = stream_open(&monitor->control, GATEWAY_FD_CONTROL);
    if (r >= 0) /* or each message that the monitor reads would wake us */
        r = sd_event_source_set_io_events(monitor->control.source, EPOLLIN | EPOLLET);
    return r < 0 ? fail_code(err, r, "cannot watch its control socket") : 0;
}

static struct json *new_message(struct arena *arena, const char *type)
{
    struct json *message = json_new(arena, JSON_OBJECT);
    json_add_string(message, "type", type);
    return message;
}

void monitor_send_text(const char *type, const char *key, const char *text)
{
    ARENA(arena);
    struct json *message = new_message(&arena, type);
    json_add_string(message, key, text);
    message_send(GATEWAY_FD_CONTROL, message, NULL);
}

void monitor_send_fields(const char *type, const char *event, const struct json *fields)
{
    ARENA(arena);
    struct json *message = new_message(&arena, type);
    json_add_string(message, "event", event);
    json_add_copy(message, "fields", fields);
    message_send(GATEWAY_FD_CONTROL, message, NULL);
}

static int receive(struct monitor_link *monitor, struct arena *arena, struct json **ret,
                   struct fd_list *ret_fds)
{
    int r = 0;
    while (r >= 0 && (r = fd_wait(GATEWAY_FD_CONTROL, POLLIN, 0)) == 0)
        r = stream_wait(&monitor->control, false);
    return r < 0 ? r : message_receive(arena, GATEWAY_FD_CONTROL, ret, ret_fds);
}

static bool has_type(const struct json *message, const char *type)
{
    return text_is(json_get_string(message, "type"), type);
}

int monitor_await_start(struct gateway *gateway, struct fd_list *ret_files)
{
    for (;;) {
        ARENA(arena);
        struct json *message;
        int r = receive(gateway->monitor, &arena, &message, ret_files);
        if (r < 0)
            return r;
        snprintf(gateway->hostname, sizeof(gateway->hostname), "%s",
                 json_get_string(message, "hostname") ?: "");
        if (has_type(message, "start"))
            permits_follow(gateway, message, false);
        if (!has_type(message, "asking"))
            return has_type(message, "start") && ret_files->count == START_FD_COUNT ? 0 : -EBADMSG;
        gateway->asking = true;
    }
}

static void deliver(struct exchange *exchange, const struct json *message)
{
    if (!exchange->arena)
        return;
    exchange->reply = json_add_copy(json_new(exchange->arena, JSON_ARRAY), NULL, message);
    task_wake(&exchange->waiters);
}

void monitor_serve(struct gateway *gateway)
{
    for (;;) {
        ARENA(arena);
        struct json *message;
        CLEANUP(fd_list_close) struct fd_list files = { 0 };
        if (receive(gateway->monitor, &arena, &message, &files) < 0 || has_type(message, "stop"))
            return;
        if (has_type(message, "asking"))
            gateway->asking = true;
        else if (has_type(message, "exec") || has_type(message, "call"))
            report_new_exec(gateway, has_type(message, "call"));
        else if (has_type(message, "pick"))
            permits_follow(gateway, message, true);
        else if (has_type(message, "secret"))
            deliver(&gateway->monitor->secret, message);
        else if (has_type(message, "answer"))
            deliver(&gateway->monitor->question, message);
        else if (has_type(message, "peers") && files.count == 1)
            deliver(&gateway->monitor->listing, peers_read(&arena, files.fds[0]));
    }
}

/* The caller has the turn, and has sent its request. NULL if the gateway is stopping. */
static struct json *await_reply(struct exchange *exchange, struct arena *arena)
{
    /* Even if its client goes, or the next in turn would take this reply for its own. */
    struct task_scope *scope = task_enter_scope(NULL);
    exchange->arena = arena;
    exchange->reply = NULL;
    while (!exchange->reply && task_wait(&exchange->waiters, NO_DEADLINE) >= 0)
        continue;
    exchange->arena = NULL;
    task_enter_scope(scope);
    return exchange->reply;
}

int monitor_fetch_secret(struct gateway *gateway, const char *broker, struct buffer *out,
                         struct error *err)
{
    ARENA(arena);
    struct exchange *exchange = &gateway->monitor->secret;
    const struct json *reply = NULL;
    if (turn_take(&exchange->turn) >= 0) {
        monitor_send_text("secret", "broker", broker);
        reply = await_reply(exchange, &arena);
        turn_release(&exchange->turn);
    }
    const char *value = json_get_string(reply, "value"), *why = json_get_string(reply, "error");
    if (!value)
        return fail(err, -ENOKEY, "%s", why ? why : "the sandbox is ending");
    buffer_append_text(out, value);
    return 0;
}

const struct json *monitor_fetch_peers(struct gateway *gateway, uint64_t age)
{
    struct monitor_link *monitor = gateway->monitor;
    uint64_t now = clock_boot_usec();
    if (!gateway->policy->peers || !pick_has_peers(gateway->policy->pick) ||
        turn_take(&monitor->listing.turn) < 0)
        return NULL;
    if (!monitor->peers || monitor->listed + age < now) {
        arena_free(&monitor->peers_arena);
        monitor_send_text("peers", NULL, NULL);
        monitor->peers = await_reply(&monitor->listing, &monitor->peers_arena);
        monitor->listed = clock_boot_usec();
    }
    turn_release(&monitor->listing.turn);
    return monitor->peers;
}

static void put_question(struct monitor_link *monitor, const char *destination)
{
    ARENA(arena);
    if (turn_take(&monitor->question.turn) < 0)
        return;
    if (!json_get(monitor->answers, destination) && monitor->answers->count < QUESTIONS_MAX) {
        monitor_send_text("ask", "destination", destination);
        const struct json *reply = await_reply(&monitor->question, &arena);
        if (reply && !json_get(reply, "unanswered"))
            json_add_bool(monitor->answers, destination, json_get(reply, "allow"));
    }
    turn_release(&monitor->question.turn);
}

int monitor_ask(struct gateway *gateway, const struct endpoint *destination, struct error *err)
{
    const struct json *answers = gateway->monitor->answers;
    struct endpoint_text key = endpoint_format(destination, 0);
    if (!json_get(answers, key.text))
        put_question(gateway->monitor, key.text);
    if (json_get_bool(answers, key.text))
        return 0;
    return fail(err, DENIED, "no rule names it, and %s",
                json_get(answers, key.text) ? "the answer was no" : "nobody has answered for it");
}
