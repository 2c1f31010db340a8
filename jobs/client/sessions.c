/* The actions of `session` that may find it asleep: sleep, wake, fork, list and expire. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/options.h"
#include "jobs/client/client.h"
#include "jobs/protocol/offer.h"
#include "shim/state.h"

int session_change(struct client *client, char **args, struct error *err)
{
    enum order_kind kind = client->order.kind;
    int r = client_parse(client, kind == ORDER_WAKE ? FLAGS_SECRET : 0, true, &args, err);
    if (r >= 0 && args[0])
        r = fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[0]);
    r = client_report(client, r < 0 ? r : client_connect(client, err), err);
    if (r == 0 && kind == ORDER_FORK && !client->json)
        puts(json_get_string(client->accepted, "id"));
    return r;
}

static bool is_listed(const struct json *first, size_t count, const char *id)
{
    for (; count > 0; first = first->next, count--)
        if (text_is(json_get_string(first, "id"), id))
            return true;
    return false;
}

/* One that is awake may be on disk too. */
static int add_stored(struct client *client, struct json *sessions, struct error *err)
{
    size_t awake = sessions->count;
    struct json *entry;
    int r = client_ask_store(client, ORDER_LIST, &entry, err);
    for (; r >= 0 && !json_get_bool(entry, "done");
         r = wire_receive(client->arena, client->socket, &entry, NULL, err))
        if (!is_listed(sessions->first, awake, json_get_string(entry, "id")))
            json_add_copy(sessions, NULL, entry);
    return r;
}

static void print_table(const struct json *sessions)
{
    printf("%-24s  %-27s  %-6s  %-7s  %s\n", "ID", "EXPIRES", "CALLS", "STATE", "PROFILE");
    JSON_FOREACH(session, sessions)
        printf("%-24s  %-27s  %-6" PRIu64 "  %-7s  %s\n", json_get_string(session, "id"),
               json_get_string(session, "expires") ?: "-", json_get_uint(session, "calls", 0),
               json_get_string(session, "state"), json_get_string(session, "profile") ?: "-");
}

int session_list(struct client *client, char **args, struct error *err)
{
    const struct option_spec flags[] = { { "json", .flag = &client->json }, { 0 } };
    int r = options_parse_all(flags, args, 0, 1, err);
    if (r >= 0 && args[0])
        r = state_check_id(args[0], err);
    if (r < 0)
        return r;
    struct json *result = json_new(client->arena, JSON_OBJECT);
    json_add_uint(result, "version", 1);
    struct json *sessions = json_add_array(result, "sessions");
    const char *only[] = { client->session = args[0], NULL };
    for (const char **id = only[0] ? only : session_ids(client->arena, session_own_uid()); *id;
         id++) {
        if (client_offer(client, session_socket_path(client->arena, session_own_uid(), *id), err) <
            0)
            continue;
        struct json *entry = json_add_copy(sessions, NULL, client->accepted);
        if (!json_get(entry, "state")) /* an earlier release started it */
            json_add_string(entry, "state", "awake");
    }
    r = only[0] && sessions->count > 0 ? 0 : add_stored(client, sessions, err);
    if (r == NOT_OFFERED)
        fputs("runmoat: sleeping sessions are not listed, since no pool of yours answers\n",
              stderr);
    else if (r < 0)
        return r;
    json_add_bool(result, "complete", r >= 0);
    if (client->json)
        return json_print(result, err);
    print_table(sessions);
    return 0;
}

int session_expire(struct client *client, char **args, struct error *err)
{
    struct profile profile;
    int r = options_parse_all((struct option_spec[]){ { 0 } }, args, 0, 0, err);
    if (r >= 0 && geteuid() != 0)
        return fail(err, -EPERM, "expire is for every user's sessions, and needs root");
    if (r >= 0)
        r = profile_load(client->arena, client->call->profile, &profile, err);
    CLOSED int link =
        r < 0 ? r : keeper_start(&(struct offer){ client->call, &profile }, KEEPER_EXPIRE, err);
    return link < 0 ? link : message_await(link, "the keeper", -1, NULL, err);
}
