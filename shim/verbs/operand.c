#include "shim/verbs/operand.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/roots.h"

/* An engine must never be answered about another's container. containerd's shims, and so Docker,
 * always give --root. Podman and its kin give it no more than an operator does. */
static bool is_engines_call(const struct invocation *call)
{
    static const char *const engines[] = { "podman\n", "conmon\n", "buildah\n", "crio\n", NULL };
    BUFFER(parent);
    return call->root_given || call->log ||
           (file_read(AT_FDCWD, arena_printf(call->arena, "/proc/%d/comm", getppid()), KIB,
                      &parent) >= 0 &&
            text_in(buffer_text(&parent), engines));
}

int open_container(const struct invocation *call, const char *id, struct state *ret,
                   struct error *err)
{
    int r = state_open(call->arena, call->root, id, ret, err);
    if (r != -ENOENT || is_engines_call(call))
        return r;
    return roots_open(call->arena, call->root, id, ret, err);
}

int open_operand(const struct invocation *call, const struct option_spec *flags, char **args,
                 size_t more, struct state *ret, struct error *err)
{
    int r = options_parse_all(flags, args, 1, 1 + more, err);
    return r < 0 ? r : open_container(call, args[0], ret, err);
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
