/* `job`, `session` and `pool --status`. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "jobs/client/client.h"
#include "shim/verbs/verbs.h"

int verb_job(const struct invocation *call, char **args, struct error *err)
{
    CLIENT(client, call, ORDER_JOB);
    int r = client_parse(&client, FLAGS_SANDBOX | FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT | FLAGS_ASK,
                         false, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "the command is missing");
    client.order.command = (const char *const *)args;
    return client_run(&client, r, err);
}

static int refuse_operands(int result, char **args, struct error *err)
{
    return result >= 0 && args[0] ? fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[0])
                                  : result;
}

static int start(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_SANDBOX | FLAGS_COMMAND | FLAGS_IN | FLAGS_IDLE, false,
                         &args, err);
    r = refuse_operands(r, args, err);
    r = client_run(client, r, err);
    if (r == 0 && !client->json)
        puts(json_get_string(client->accepted, "id"));
    return r;
}

static int exec(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT, true, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "the command is missing");
    client->order.command = (const char *const *)args;
    return client_run(client, r, err);
}

static int put(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, 0, true, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "name a file or a directory to put");
    client->inputs = (const char *const *)args;
    return client_run(client, r, err);
}

static int get(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_OUT, true, &args, err);
    if (r >= 0 && !client->out_path)
        r = fail(err, USAGE_ERROR, "--out is missing");
    client->order.wanted = (const char *const *)args;
    return client_run(client, r, err);
}

static int stop(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, 0, true, &args, err);
    r = refuse_operands(r, args, err);
    return r < 0 ? r : client_connect(client, err);
}

static int list(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, 0, false, &args, err);
    r = refuse_operands(r, args, err);
    if (r < 0)
        return r;
    struct json *result = json_new(client->arena, JSON_OBJECT);
    json_add_uint(result, "version", 1);
    struct json *sessions = json_add_array(result, "sessions");
    for (const char **id = session_ids(client->arena, geteuid()); *id; id++)
        if (client_offer(client, session_socket_path(client->arena, geteuid(), *id), err) == 0)
            json_add_copy(sessions, NULL, client->accepted);
    if (client->json)
        return json_print(result, err);

    printf("%-24s  %-27s  %-6s  %s\n", "ID", "EXPIRES", "CALLS", "PROFILE");
    JSON_FOREACH(session, sessions)
        printf("%-24s  %-27s  %-6" PRIu64 "  %s\n", json_get_string(session, "id"),
               json_get_string(session, "expires"), json_get_uint(session, "calls", 0),
               json_get_string(session, "profile"));
    return 0;
}

int verb_session(const struct invocation *call, char **args, struct error *err)
{
    static const struct {
        const char *name;
        enum order_kind kind;
        int (*run)(struct client *client, char **args, struct error *err);
    } actions[] = {
        { "start", ORDER_SESSION, start }, { "exec", ORDER_CALL, exec },
        { "put", ORDER_CALL, put },        { "get", ORDER_CALL, get },
        { "list", ORDER_STATUS, list },    { "stop", ORDER_STOP, stop },
    };
    for (size_t i = 0; i < LENGTH(actions); i++) {
        if (!text_is(args[0], actions[i].name))
            continue;
        CLIENT(client, call, actions[i].kind);
        return actions[i].run(&client, args + 1, err);
    }
    return fail(err, USAGE_ERROR, "name one of start, exec, put, get, list and stop");
}

static int print_pools(const struct invocation *call, struct error *err)
{
    struct json *status;
    struct json *result = json_new(call->arena, JSON_OBJECT);
    json_add_uint(result, "version", 1);
    struct json *pools = json_add_array(result, "pools");
    for (const char **name = socket_names(call->arena, POOL_DIRECTORY, ""); *name; name++)
        if (client_ask_pool(call->arena, *name, &status, err) == 0)
            json_add_copy(pools, NULL, status);
    return json_print(result, err);
}

int verb_pool(const struct invocation *call, char **args, struct error *err)
{
    bool status = false;
    const struct option_spec flags[] = { { "status", .flag = &status }, { 0 } };
    /* A word at a time, since the other flags are runmoat-pool's. */
    for (; *args; args++)
        if (options_parse_all(flags, (char *[]){ *args, NULL }, 0, 0, err) == 0 && status)
            return print_pools(call, err);
    return geteuid() == 0 ? VERB_ELSEWHERE : fail(err, -EPERM, "running a pool needs root");
}
