#include <unistd.h>

#include "base/fd.h"
#include "base/units.h"
#include "shim/control.h"
#include "shim/verbs/operand.h"

/* In runc's shape. A member's figures are those of its whole pod. */
static void add_usage(struct json *data, const struct state *state)
{
    struct cgroup_usage usage = cgroup_read_usage(&state->cgroup);
    json_add_uint(json_add_object(json_add_object(data, "cpu"), "usage"), "total",
                  usage.cpu_usec * 1000);
    struct json *memory = json_add_object(json_add_object(data, "memory"), "usage");
    json_add_uint(memory, "usage", usage.memory);
    json_add_uint(memory, "max", usage.peak_memory);
    json_add_uint(memory, "limit", state->ledger->memory);
    json_add_uint(json_add_object(data, "pids"), "current", usage.tasks);
}

static int print_event(const struct state *state, const char *type, bool with_usage,
                       struct error *err)
{
    ARENA(arena);
    BUFFER(line);
    struct json *event = json_new(&arena, JSON_OBJECT);
    json_add_string(event, "type", type);
    json_add_string(event, "id", state->id);
    if (with_usage)
        add_usage(json_add_object(event, "data"), state);
    json_write(&line, event);
    int r = fd_write_all(STDOUT_FILENO, line.data, line.size);
    return r < 0 ? fail_code(err, r, "cannot write to stdout") : 0;
}

int verb_events(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool once = false;
    const char *interval = "5s";
    const struct option_spec flags[] = {
        { "stats", .flag = &once },
        { "interval", .value = &interval },
        { 0 },
    };
    uint64_t usec;
    int r = open_operand(call, flags, args, 0, &state, err);
    if (r < 0)
        return r;
    if (!parse_duration(interval, &usec) || usec < USEC_PER_MS || usec / USEC_PER_MS > INT32_MAX)
        return fail(err, USAGE_ERROR, "--interval %s is not a time such as 5s", interval);
    if (state_status(&state) == STATUS_STOPPED)
        return fail(err, -ESRCH, NOT_RUNNING);

    do {
        r = print_event(&state, "stats", true, err);
    } while (r == 0 && !once && container_await(&state, (int)(usec / USEC_PER_MS)) < 0);
    if (r == 0 && !once && state.ledger->reason == REASON_OOM)
        r = print_event(&state, "oom", false, err);
    return r;
}
