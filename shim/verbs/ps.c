#include <stdio.h>

#include "base/fd.h"
#include "base/text.h"
#include "shim/verbs/operand.h"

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
