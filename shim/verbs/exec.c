#include <fcntl.h>
#include <string.h>

#include "base/span.h"
#include "base/text.h"
#include "shim/verbs/operand.h"

struct exec_flags {
    struct execution execution;
    const char *process_file, *cwd, *user;
    struct json *env, *groups, *capabilities;
    bool detach, tty;
};

static int parse_flags(struct arena *arena, char ***args, struct exec_flags *request,
                       struct error *err)
{
    *request = (struct exec_flags){
        .execution.streams.stdio = { 0, 1, 2 },
        .env = json_new(arena, JSON_ARRAY),
        .groups = json_new(arena, JSON_ARRAY),
        .capabilities = json_new(arena, JSON_ARRAY),
    };
    const struct option_spec flags[] = {
        { "process", 'p', .value = &request->process_file },
        { "detach", 'd', .flag = &request->detach },
        { "pid-file", .value = &request->execution.pid_file },
        { "internal-pid-file", .value = &request->execution.guest_pid_file },
        { "console-socket", .value = &request->execution.streams.console_socket },
        { "tty", 't', .flag = &request->tty },
        { "cwd", .value = &request->cwd },
        { "user", 'u', .value = &request->user },
        { "env", 'e', .list = request->env },
        { "additional-gids", 'g', .list = request->groups },
        { "cap", 'c', .list = request->capabilities },
        { "no-new-privs" }, /* always so */
        { 0 },
    };
    int r = options_parse(flags, args, err);
    if (r < 0)
        return r;
    if (!**args)
        return fail(err, USAGE_ERROR, "the container's id is missing");
    return 0;
}

static bool names_same_variable(const char *a, const char *b)
{
    size_t size = strcspn(a, "=");
    return size == strcspn(b, "=") && strncmp(a, b, size) == 0;
}

static void add_env(struct json *process, const struct json *inherited, const struct json *given)
{
    struct json *env = json_add_array(process, "env");
    JSON_FOREACH(variable, inherited) {
        bool replaced = false;
        JSON_FOREACH(other, given)
            replaced |= names_same_variable(variable->text, other->text);
        if (!replaced)
            json_add_copy(env, NULL, variable);
    }
    JSON_FOREACH(variable, given)
        json_add_copy(env, NULL, variable);
}

static int add_user(struct json *process, const struct json *inherited,
                    const struct exec_flags *request, struct error *err)
{
    uint64_t uid = json_get_uint(inherited, "uid", 0), gid = json_get_uint(inherited, "gid", 0);
    struct span text = span_of_text(request->user ? request->user : "");
    if (request->user &&
        (!span_take_decimal(&text, &uid) ||
         (span_accept(&text, ":") && !span_take_decimal(&text, &gid)) || text.size > 0))
        return fail(err, USAGE_ERROR, "--user %s is not UID or UID:GID", request->user);
    struct json *user = json_add_object(process, "user");
    json_add_uint(user, "uid", uid);
    json_add_uint(user, "gid", gid);

    struct json *groups = json_add_array(user, "additionalGids");
    JSON_FOREACH(group, request->groups) {
        text = span_of_text(group->text);
        if (!span_take_decimal(&text, &gid) || text.size > 0)
            return fail(err, USAGE_ERROR, "--additional-gids %s is not a number", group->text);
        json_add_uint(groups, NULL, gid);
    }
    return 0;
}

static void add_capabilities(struct json *process, const struct json *inherited,
                             const struct json *given)
{
    static const char *const sets[] = { "bounding", "effective", "permitted" };
    struct json *capabilities = json_add_object(process, "capabilities");
    for (size_t i = 0; i < LENGTH(sets); i++) {
        struct json *set = json_add_copy(capabilities, sets[i], given);
        JSON_FOREACH(name, json_get(inherited, sets[i]))
            json_add_copy(set, NULL, name);
    }
}

/* As an engine would write it. It still goes through the rewriter. */
static int process_from_flags(const struct state *state, const struct exec_flags *request,
                              char **command, struct json **ret, struct error *err)
{
    if (text_is(command[0], "--"))
        command++;
    if (!command[0])
        return fail(err, USAGE_ERROR, "give a command, or --process");
    struct json *process = *ret = json_new(state->arena, JSON_OBJECT);
    json_add_strings(process, "args", (const char *const *)command);
    json_add_bool(process, "terminal", request->tty);
    json_add_string(process, "cwd",
                    request->cwd ? request->cwd : json_get_string(state->process, "cwd"));
    add_env(process, json_get(state->process, "env"), request->env);
    add_capabilities(process, json_get(state->process, "capabilities"), request->capabilities);
    return add_user(process, json_get(state->process, "user"), request, err);
}

int verb_exec(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    struct exec_flags request;
    struct json *process = NULL;
    int r = parse_flags(call->arena, &args, &request, err);
    if (r == 0)
        r = open_container(call, args[0], &state, err);
    if (r == 0 && request.process_file)
        r = json_load(call->arena, AT_FDCWD, request.process_file, SPEC_SIZE_MAX, &process, err);
    else if (r == 0)
        r = process_from_flags(&state, &request, args + 1, &process, err);
    if (r < 0)
        return r;

    struct child child;
    const char *console_socket = request.execution.streams.console_socket;
    bool terminal = json_get_bool(process, "terminal");
    request.execution.process = process;
    request.execution.bound = !request.detach;
    r = check_console(terminal, console_socket, request.detach, err);
    if (r == 0)
        r = container_exec(&state, &request.execution, &child, err);
    return r < 0 || request.detach ? r : child_attend(&child, terminal && !console_socket);
}
