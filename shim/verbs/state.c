/* state and list. */
#include <stdio.h>

#include "base/text.h"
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

int verb_list(const struct invocation *call, char **args, struct error *err)
{
    const char *format = "table";
    bool quiet = false;
    const struct option_spec flags[] = {
        { "format", 'f', .value = &format },
        { "quiet", 'q', .flag = &quiet },
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 0, err);
    int as_json = r < 0 ? r : parse_format_flag(format, err);
    if (as_json < 0)
        return as_json;

    struct json *containers = json_new(call->arena, JSON_ARRAY);
    for (const char **id = state_list(call->arena, call->root); *id; id++) {
        STATE(state);
        r = state_open(call->arena, call->root, *id, &state, err);
        if (r == STATE_DAMAGED || r == -EINVAL)
            program_warn("%s", err->text);
        if (r == STATE_DAMAGED || r == -EINVAL || r == -ENOENT)
            continue;
        if (r < 0)
            return r;
        json_add_copy(containers, NULL, state_to_oci(&state, state_status(&state)));
        if (quiet)
            puts(*id);
    }
    if (!quiet && as_json)
        return json_print(containers, err);
    if (!quiet)
        print_table(containers);
    return 0;
}
