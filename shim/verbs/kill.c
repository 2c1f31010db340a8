#include <signal.h>
#include <string.h>
#include <strings.h>

#include "base/units.h"
#include "shim/control.h"
#include "shim/verbs/operand.h"

static int parse_signal(const char *text, struct error *err)
{
    uint64_t number;
    if (parse_uint(text, &number) && number < NSIG)
        return (int)number;
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    for (int candidate = 1; candidate < NSIG; candidate++)
        if (sigabbrev_np(candidate) && strcasecmp(sigabbrev_np(candidate), name) == 0)
            return candidate;
    return fail(err, -EINVAL, "unknown signal \"%s\"", text);
}

int verb_kill(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool all = false;
    const char *pid_text = NULL;
    const struct option_spec flags[] = {
        { "all", 'a', .flag = &all },
        { "pid", .value = &pid_text },
        { 0 },
    };
    pid_t pid = 0;
    int r = open_operand(call, flags, args, 1, &state, err);
    if (r == 0)
        r = parse_pid_flag(pid_text, &pid, err);
    int number = r < 0 ? r : parse_signal(args[1] ? args[1] : "TERM", err);
    if (number < 0)
        return number;
    if (number == 0)
        return state_status(&state) == STATUS_STOPPED ? fail(err, -ESRCH, NOT_RUNNING) : 0;

    /* containerd follows every exit with `kill --all`, and runc takes that for done. */
    r = container_signal(&state, number, pid, all, err);
    return r == -ESRCH && all ? 0 : r;
}
