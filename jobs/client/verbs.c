/* `job`, `session` and `pool --status`. */
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "channel/cell.h"
#include "jobs/client/client.h"
#include "shim/verbs/verbs.h"

static int refuse_operands(int result, char **args, struct error *err)
{
    return result >= 0 && args[0] ? fail(err, USAGE_ERROR, "unexpected argument \"%s\"", args[0])
                                  : result;
}

/* See channel/cell.h. `directory` is only for "run", and "list" has no context. */
static int order_for_cells(struct client *client, const char *action, const char *directory,
                           struct error *err)
{
    const char *context = client->context ?: CELL_DEFAULT_CONTEXT;
    if (!cell_context_is_valid(context))
        return fail(err, USAGE_ERROR,
                    "a context's name is up to %d letters, digits, dots, dashes and underscores, "
                    "and starts with no dot or dash",
                    CELL_NAME_MAX);
    const char *words[] = { CELL_COMMAND, action, text_is(action, "list") ? NULL : context,
                            directory, NULL };
    client->order.command =
        memcpy(arena_array(client->arena, LENGTH(words), sizeof(*words)), words, sizeof(words));
    return 0;
}

static int order_cell(struct client *client, struct error *err)
{
    /* The interpreter changes directory itself. */
    const char *directory = client->cell_directory ?: client->order.cwd;
    client->order.cwd = NULL;
    if (client->console.terminal)
        return fail(err, USAGE_ERROR, "a cell has no terminal (-t goes with a command)");
    return order_for_cells(client, "run",
                           directory ? path_from(client->arena, WORKSPACE, directory) : "", err);
}

int verb_job(const struct invocation *call, char **args, struct error *err)
{
    CLIENT(client, call, ORDER_JOB);
    int r = client_parse(&client,
                         FLAGS_SANDBOX | FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT | FLAGS_ASK |
                             FLAGS_EVENTS | FLAGS_PYTHON | FLAGS_CONSOLE,
                         false, &args, err);
    if (r >= 0 && client.python == (args[0] != NULL))
        r = fail(err, USAGE_ERROR,
                 args[0] ? "--python takes its code on stdin, and no command"
                         : "the command is missing");
    client.order.command = (const char *const *)args;
    if (r >= 0 && client.python)
        r = order_cell(&client, err);
    return client_run(&client, r, err);
}

static int start(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_SANDBOX | FLAGS_COMMAND | FLAGS_IN | FLAGS_ASK | FLAGS_IDLE,
                         false, &args, err);
    r = refuse_operands(r, args, err);
    r = client_run(client, r, err);
    if (r == 0 && !client->json)
        puts(json_get_string(client->accepted, "id"));
    return r;
}

static int exec(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client,
                         FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT | FLAGS_EVENTS | FLAGS_CONSOLE |
                             FLAGS_CHANGED | FLAGS_ASK,
                         true, &args, err);
    if (r >= 0 && !args[0])
        r = fail(err, USAGE_ERROR, "the command is missing");
    client->order.command = (const char *const *)args;
    return client_run(client, r, err);
}

static int run(struct client *client, char **args, struct error *err)
{
    client->order.changed = true;
    int r = client_parse(client,
                         FLAGS_COMMAND | FLAGS_IN | FLAGS_OUT | FLAGS_EVENTS | FLAGS_CONTEXT |
                             FLAGS_CELL_CWD | FLAGS_CHANGED | FLAGS_ASK,
                         true, &args, err);
    if (r >= 0 && args[0])
        r = fail(err, USAGE_ERROR, "run takes its code on stdin, and no argument");
    return client_run(client, r < 0 ? r : order_cell(client, err), err);
}

static int interrupt(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, FLAGS_CONTEXT, true, &args, err);
    r = refuse_operands(r, args, err);
    client->no_stdin = true;
    return client_run(client, r < 0 ? r : order_for_cells(client, "interrupt", NULL, err), err);
}

static int context(struct client *client, char **args, struct error *err)
{
    const struct option_spec flags[] = { { "json", .flag = &client->json }, { 0 } };
    int r = client_parse(client, 0, true, &args, err);
    if (r >= 0)
        r = options_parse_all(flags, args, 1, 2, err);
    if (r >= 0 && !text_in(args[0], (const char *[]){ "restart", "drop", "list", NULL }))
        r = fail(err, USAGE_ERROR, "name one of restart, drop and list");
    if (r >= 0 && text_is(args[0], "list"))
        r = refuse_operands(r, args + 1, err);
    if (r >= 0) {
        client->context = args[1];
        client->no_stdin = true;
        r = order_for_cells(client, args[0], NULL, err);
    }
    return client_run(client, r, err);
}

static int stop(struct client *client, char **args, struct error *err)
{
    int r = client_parse(client, 0, true, &args, err);
    r = refuse_operands(r, args, err);
    return r < 0 ? r : client_connect(client, err);
}

static int network(struct client *client, char **args, struct error *err)
{
    BUFFER(text);
    CLEANUP(fd_list_close) struct fd_list files = { 0 };
    struct json *message, *status;
    int r = client_parse(client, FLAGS_ALLOW, true, &args, err);
    r = refuse_operands(r, args, err);
    if (r >= 0)
        r = client_connect(client, err);
    if (r >= 0)
        r = wire_receive(client->arena, client->socket, &message, &files, err);
    if (r >= 0 && (files.count != 1 || fd_read_all(files.fds[0], SPEC_SIZE_MAX, &text) < 0))
        return fail(err, -EPROTO, "the session did not say what its network is");
    if (r >= 0)
        r = json_parse(client->arena, span_of(text.data, text.size), &status, err);
    return r < 0 ? r : print_network(status, client->json, err);
}

int verb_session(const struct invocation *call, char **args, struct error *err)
{
    static const struct {
        const char *name;
        enum order_kind kind;
        int (*run)(struct client *client, char **args, struct error *err);
    } actions[] = {
        { "start", ORDER_SESSION, start },
        { "exec", ORDER_CALL, exec },
        { "put", ORDER_CALL, session_put },
        { "get", ORDER_CALL, session_get },
        { "ls", ORDER_CALL, session_ls },
        { "list", ORDER_STATUS, session_list },
        { "sleep", ORDER_SLEEP, session_change },
        { "wake", ORDER_WAKE, session_change },
        { "fork", ORDER_FORK, session_change },
        { "expire", ORDER_LIST, session_expire },
        { "stop", ORDER_STOP, stop },
        { "network", ORDER_NETWORK, network },
        { "run", ORDER_CALL, run },
        { "interrupt", ORDER_CALL, interrupt },
        { "context", ORDER_CALL, context },
    };
    for (size_t i = 0; i < LENGTH(actions); i++) {
        if (!text_is(args[0], actions[i].name))
            continue;
        CLIENT(client, call, actions[i].kind);
        return actions[i].run(&client, args + 1, err);
    }
    return fail(err, USAGE_ERROR,
                "name one of start, run, interrupt, context, exec, put, get, ls, network, sleep, "
                "wake, fork, list, stop and expire");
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
