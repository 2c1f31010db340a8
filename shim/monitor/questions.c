/* --ask. A job's questions go to its keeper. A session's go to the newest of the calls that listen,
 * each on a connection of its own. */
#include "shim/monitor/sandbox.h"

int questions_listen(const struct request *request, struct error *err)
{
    struct questions *questions = &sandbox_of(request->monitor)->questions;
    struct peer *peer = request->peer;
    if (!questions->enabled)
        return fail(err, -EPERM, "--ask needs a session that was started with --ask");
    if (!peer->listens) {
        peer->listens = true;
        peer->next_listener = questions->listeners;
        questions->listeners = peer;
    }
    return 0;
}

void questions_put(void *context, const char *destination)
{
    ARENA(arena);
    struct sandbox *sandbox = context;
    struct questions *questions = &sandbox->questions;
    if (sandbox->monitor.command >= 0) {
        monitor_tell_creator(&sandbox->monitor, "ask", destination);
        return;
    }
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, "ask", destination);
    questions->asked = questions->listeners;
    if (sandbox->network &&
        (!questions->asked || message_send(questions->asked->socket, message, NULL) < 0))
        network_leave_unanswered(sandbox->network);
}

int questions_answer(const struct request *request, UNUSED struct error *err)
{
    struct sandbox *sandbox = sandbox_of(request->monitor);
    sandbox->questions.asked = NULL;
    if (sandbox->network)
        network_answer(sandbox->network, json_get_bool(request->message, "allow"));
    return 0;
}

void questions_lose(struct peer *peer)
{
    struct sandbox *sandbox = sandbox_of(peer->monitor);
    struct peer **link = &sandbox->questions.listeners;
    while (*link != peer)
        link = &(*link)->next_listener;
    *link = peer->next_listener;
    if (sandbox->questions.asked != peer)
        return;
    sandbox->questions.asked = NULL;
    if (sandbox->network)
        network_leave_unanswered(sandbox->network);
}
