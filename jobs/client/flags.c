/* The command lines of `job` and `session`. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/options.h"
#include "jobs/client/client.h"
#include "jobs/protocol/offer.h"
#include "shim/state.h"
#include "shim/verbs/verbs.h"

#define SECRET_FILE_MAX (16 * KIB)

/* The flags that need more than storing. */
struct words {
    const char *time, *output, *idle, *terminal_size, *control;
    struct json *inputs, *env, *secrets, *allow;
};

static int read_words(struct client *client, unsigned flags, bool in_session, char ***args,
                      struct words *words, struct error *err)
{
    const struct {
        unsigned group;
        struct option_spec option;
    } all[] = {
        { FLAGS_SANDBOX, { "rootfs", .value = &client->order.rootfs } },
        { FLAGS_SANDBOX, { "image", .value = &client->order.image } },
        { FLAGS_SANDBOX, { "workdir", .value = &client->workdir_path } },
        { FLAGS_SANDBOX | FLAGS_SECRET, { "secret", .list = words->secrets } },
        { FLAGS_SANDBOX, { "label", .value = &client->order.label } },
        { FLAGS_SANDBOX | FLAGS_ALLOW, { "allow", .list = words->allow } },
        { FLAGS_COMMAND, { "env", 'e', .list = words->env } },
        { FLAGS_COMMAND, { "time", .value = &words->time } },
        { FLAGS_COMMAND, { "output", .value = &words->output } },
        { FLAGS_IN, { "in", .list = words->inputs } },
        { FLAGS_OUT, { "out", .value = &client->out_path } },
        { FLAGS_ASK, { "ask", .flag = &client->order.ask } },
        { FLAGS_IDLE, { "idle", .value = &words->idle } },
        { FLAGS_CONSOLE, { "tty", 't', .flag = &client->console.terminal } },
        { FLAGS_CONSOLE, { "tty-size", .value = &words->terminal_size } },
        { FLAGS_CONSOLE, { "control", .value = &words->control } },
        { FLAGS_CONSOLE, { "cwd", .value = &client->order.cwd } },
        { FLAGS_CHANGED, { "changed", .flag = &client->order.changed } },
        { FLAGS_TO, { "to", .value = &client->order.to } },
        { FLAGS_TO, { "xattr", .list = client->xattrs } },
        { FLAGS_DEPTH, { "depth", .value = &client->depth } },
        { FLAGS_EVENTS, { "events", .flag = &client->events } },
        { FLAGS_PYTHON, { "python", .flag = &client->python } },
        { FLAGS_CONTEXT, { "context", .value = &client->context } },
        { FLAGS_CELL_CWD, { "cwd", .value = &client->cell_directory } },
    };
    struct option_spec table[LENGTH(all) + 2] = { { "json", .flag = &client->json } };
    for (size_t i = 0, count = 1; i < LENGTH(all); i++)
        if (flags & all[i].group)
            table[count++] = all[i].option;

    int r = options_parse(table, args, err);
    if (r < 0 || !in_session)
        return r;
    if (!**args)
        return fail(err, USAGE_ERROR, "the session's id is missing");
    client->session = *(*args)++;
    r = options_parse(table, args, err);
    return r < 0 ? r : state_check_id(client->session, err);
}

static int read_limits(struct order *order, const struct words *words, struct error *err)
{
    const struct {
        const char *flag, *text, *example;
        bool (*parse)(const char *text, uint64_t *ret);
        uint64_t *target;
    } limits[] = {
        { "time", words->time, "30s or 10m", parse_duration, &order->time },
        { "idle", words->idle, "30s or 10m", parse_duration, &order->idle },
        { "output", words->output, "64KiB or 1MiB", parse_size, &order->output },
    };
    for (size_t i = 0; i < LENGTH(limits); i++)
        if (limits[i].text &&
            (!limits[i].parse(limits[i].text, limits[i].target) || *limits[i].target == 0))
            return fail(err, -EINVAL, "--%s must be above zero and like %s, not \"%.80s\"",
                        limits[i].flag, limits[i].example, limits[i].text);
    return 0;
}

/* A secret comes from a file or a pipe, since anyone can read a command line. */
static int read_secrets(struct client *client, const struct json *given, struct error *err)
{
    struct json *secrets = json_new(client->arena, JSON_ARRAY);
    JSON_FOREACH(item, given) {
        BUFFER(secret);
        const char *equals = strchr(item->text, '=');
        if (!equals)
            return fail(err, USAGE_ERROR, "--secret takes BROKER=FILE");
        int name = (int)(equals - item->text);
        CLOSED int file = file_open(AT_FDCWD, equals + 1, O_RDONLY | O_NOCTTY, 0, 0);
        int r = file < 0 ? file : fd_read_all(file, SECRET_FILE_MAX, &secret);
        if (r >= 0 && strlen(buffer_text(&secret)) != secret.size)
            r = -EILSEQ;
        /* Without the path, in case it is the secret itself. */
        if (r < 0)
            return fail_code(err, r, "cannot read the file of --secret %.*s", name, item->text);
        json_add_printf(secrets, NULL, "%.*s=%s", name, item->text, buffer_text(&secret));
    }
    client->order.secrets = json_as_strings(client->arena, secrets);
    return 0;
}

/* In a session that was started with --ask, any command in a terminal's foreground asks. */
static int open_terminal(struct client *client, struct error *err)
{
    struct order *order = &client->order;
    if (order->kind == ORDER_SESSION || (order->kind == ORDER_JOB && !order->ask))
        return 0;
    client->terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
    if (client->terminal < 0 && order->ask)
        return fail(err, -ENOTTY, "--ask needs a terminal");
    order->attended = client->terminal >= 0 && tcgetpgrp(client->terminal) == getpgrp();
    return 0;
}

/* Before anything runs, so that a bad path loses no work. */
static int open_places(struct client *client, struct error *err)
{
    if (client->workdir_path) {
        client->workdir = file_open(AT_FDCWD, client->workdir_path, O_PATH | O_DIRECTORY, 0, 0);
        if (client->workdir < 0)
            return fail_code(err, client->workdir, "cannot open --workdir %s",
                             client->workdir_path);
    }
    for (const char *const *input = client->inputs; *input; input++)
        if (access(*input, R_OK) < 0)
            return fail_errno(err, "cannot read --in %s", *input);
    if (!client->out_path || client->order.one)
        return 0;
    int r = file_make_directories(client->out_path, 0777);
    if (r >= 0)
        r = client->out = file_open(AT_FDCWD, client->out_path, O_PATH | O_DIRECTORY, 0, 0);
    if (r >= 0 && faccessat(client->out, ".", W_OK | X_OK, 0) < 0)
        r = negative_errno();
    return r < 0 ? fail_code(err, r, "cannot write to --out %s", client->out_path) : 0;
}

int client_parse(struct client *client, unsigned flags, bool in_session, char ***args,
                 struct error *err)
{
    struct arena *arena = client->arena;
    struct order *order = &client->order;
    struct words words = { .inputs = json_new(arena, JSON_ARRAY),
                           .env = json_new(arena, JSON_ARRAY),
                           .secrets = json_new(arena, JSON_ARRAY),
                           .allow = json_new(arena, JSON_ARRAY) };
    client->xattrs = json_new(arena, JSON_ARRAY);
    int r = read_words(client, flags, in_session, args, &words, err);
    client->json |= client->events;
    if (r < 0)
        return r;
    JSON_FOREACH(item, words.env)
        if (item->text[0] == '=' || !strchr(item->text, '='))
            return fail(err, USAGE_ERROR, "--env takes NAME=VALUE");
    client->inputs = json_as_strings(arena, words.inputs);
    order->env = json_as_strings(arena, words.env);
    order->allow = join_allow_flags(words.allow);
    order->captured = client->json;
    order->collect = client->out_path;
    order->workdir = client->workdir_path;
    order->one = flags & FLAGS_STDOUT && text_is(client->out_path, "-");
    order->steered = words.control;

    r = console_prepare(&client->console, words.terminal_size, words.control, err);
    if (client->console.terminal)
        order->terminal =
            arena_printf(arena, "%ux%u", client->console.size.rows, client->console.size.columns);
    if (r >= 0)
        r = read_limits(order, &words, err);
    if (r >= 0)
        r = offer_name_root(arena, &order->rootfs, &order->image, err);
    /* A pool's root need not exist in the caller's container. */
    if (r == -ENOENT && client_is_offered(client))
        r = 0;
    if (r >= 0)
        r = read_secrets(client, words.secrets, err);
    if (r >= 0 && flags & FLAGS_ASK)
        r = open_terminal(client, err);
    return r < 0 ? r : open_places(client, err);
}
