#include "shim/verbs/operand.h"

#include "base/text.h"
#include "base/units.h"

int open_operand(const struct invocation *call, const struct option_spec *flags, char **args,
                 size_t more, struct state *ret, struct error *err)
{
    int r = options_parse_all(flags, args, 1, 1 + more, err);
    return r < 0 ? r : state_open(call->arena, call->root, args[0], ret, err);
}

int parse_pid_flag(const char *text, pid_t *ret, struct error *err)
{
    uint64_t pid = 0;
    if (text && (!parse_uint(text, &pid) || pid > INT32_MAX))
        return fail(err, USAGE_ERROR, "--pid %s is not a process id", text);
    *ret = (pid_t)pid;
    return 0;
}

int parse_format_flag(const char *text, struct error *err)
{
    if (!text_is(text, "table") && !text_is(text, "json"))
        return fail(err, USAGE_ERROR, "--format is table or json, not %s", text);
    return text_is(text, "json");
}

int check_console(bool terminal, const char *console_socket, bool detached, struct error *err)
{
    if (terminal && detached && !console_socket)
        return fail(err, -EINVAL, "the process asks for a terminal, so --console-socket is needed");
    if (!terminal && console_socket)
        return fail(err, -EINVAL,
                    "--console-socket is given, but the process asks for no terminal");
    return 0;
}
