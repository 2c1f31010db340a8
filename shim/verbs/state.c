/* state, list, ps and events: what a container is doing. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/control.h"
#include "shim/roots.h"
#include "shim/verbs/operand.h"

int verb_state(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    int r = open_operand(call, NULL, args, 0, &state, err);
    return r < 0 ? r : json_print(state_to_oci(&state, state_status(&state)), err);
}

static void print_table(const struct json *containers)
{
    printf("%-24s %-8s %-8s %-12s %-27s %s\n", "ID", "PID", "STATUS", "PROFILE", "CREATED",
           "BUNDLE");
    JSON_FOREACH(container, containers)
        printf("%-24s %-8s %-8s %-12s %-27s %s\n", json_get_string(container, "id"),
               json_get(container, "pid")->text, json_get_string(container, "status"),
               json_get_string(json_get(container, "annotations"), "runmoat.profile"),
               json_get_string(container, "created"),
               text_escape(containers->arena, json_get_string(container, "bundle")));
}

/* Ids and names differ widely in length, so the columns fit what they hold. */
static void print_table_of_all(const struct json *containers)
{
    static const char *const headings[] = { "ID", "NAME", "PID", "STATUS", "PROFILE", "ROOT" };
    struct json *rows = json_new(containers->arena, JSON_ARRAY);
    struct json *row = json_add_array(rows, NULL);
    for (size_t i = 0; i < LENGTH(headings); i++)
        json_add_string(row, NULL, headings[i]);
    JSON_FOREACH(container, containers) {
        const char *cells[LENGTH(headings)] = {
            json_get_string(container, "id"),
            json_get_string(container, "name") ?: "-",
            json_get(container, "pid")->text,
            json_get_string(container, "status"),
            json_get_string(json_get(container, "annotations"), "runmoat.profile"),
            json_get_string(container, "root"),
        };
        row = json_add_array(rows, NULL);
        for (size_t i = 0; i < LENGTH(cells); i++)
            json_add_string(row, NULL, text_escape(rows->arena, cells[i]));
    }
    int widths[LENGTH(headings)] = { 0 };
    JSON_FOREACH(cells, rows) {
        int *width = widths;
        for (const struct json *cell = cells->first; cell->next; cell = cell->next, width++)
            *width = LARGER(*width, (int)strlen(cell->text));
    }
    JSON_FOREACH(cells, rows) {
        const int *width = widths;
        JSON_FOREACH(cell, cells)
            printf("%-*s%s", *width++, cell->text, cell->next ? "  " : "\n");
    }
}

static int list_root(const char *root, struct json *containers, struct error *err)
{
    for (const char **id = state_list(containers->arena, root); *id; id++) {
        STATE(state);
        int r = state_open(containers->arena, root, *id, &state, err);
        if (r == STATE_DAMAGED || r == -EINVAL)
            program_warn("%s", err->text);
        if (r == STATE_DAMAGED || r == -EINVAL || r == -ENOENT)
            continue;
        if (r < 0)
            return r;
        struct json *entry =
            json_add_copy(containers, NULL, state_to_oci(&state, state_status(&state)));
        json_add_string(entry, "name", state.name);
        json_add_string(entry, "root", root);
    }
    return 0;
}

int verb_list(const struct invocation *call, char **args, struct error *err)
{
    const char *format = "table";
    bool quiet = false, all = false;
    const struct option_spec flags[] = {
        { "all", 'a', .flag = &all },
        { "format", 'f', .value = &format },
        { "quiet", 'q', .flag = &quiet },
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 0, err);
    int as_json = r < 0 ? r : parse_format_flag(format, err);
    if (as_json < 0)
        return as_json;
    if (all && geteuid() != 0)
        return fail(err, -EPERM, "only root can see the engines' containers");

    struct json *containers = json_new(call->arena, JSON_ARRAY);
    const char *own[] = { call->root, NULL };
    for (const char **root = all ? roots_list(call->arena, call->root) : own; *root; root++) {
        r = list_root(*root, containers, err);
        if (r < 0)
            return r;
    }
    if (quiet)
        JSON_FOREACH(container, containers)
            puts(json_get_string(container, "id"));
    else if (as_json)
        return json_print(containers, err);
    else
        (all ? print_table_of_all : print_table)(containers);
    return 0;
}

/* The workload chooses its processes' names. */
static int print_guest_processes(const struct state *state, struct error *err)
{
    struct runsc runsc;
    int r = container_reach_runsc(state, &runsc, err);
    if (r < 0)
        return r;
    CLOSED int monitor = runsc.monitor;
    BUFFER(table);
    r = runsc_list_processes(&runsc, &table, err);
    struct span rest = span_of(table.data, table.size), line;
    while (r == 0 && span_take_field(&rest, '\n', &line)) {
        BUFFER(shown);
        text_append_escaped(&shown, line);
        puts(buffer_text(&shown));
    }
    return r;
}

int verb_ps(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    const char *format = "table";
    const struct option_spec flags[] = { { "format", 'f', .value = &format }, { 0 } };
    int r = open_operand(call, flags, args, 0, &state, err);
    int as_json = r < 0 ? r : parse_format_flag(format, err);
    if (as_json <= 0)
        return as_json < 0 ? as_json : print_guest_processes(&state, err);

    /* Engines look these up on the host, where the guest's pids would name strangers. */
    struct json *pids = json_new(call->arena, JSON_ARRAY);
    if (state_status(&state) != STATUS_STOPPED)
        json_add_int(pids, NULL, state.ledger->monitor);
    return json_print(pids, err);
}

/* In runc's shape. For a member, see pod_claim_figures. */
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
