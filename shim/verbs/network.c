/* network: shows or replaces a running sandbox's pick. */
#include "shim/container/network.h"

#include <stdio.h>

#include "base/text.h"
#include "profiles/pick.h"
#include "shim/verbs/operand.h"

static void print_list(const struct json *status, const char *key)
{
    const struct json *list = json_get(status, key);
    printf("%s: %s", key, json_first(list) ? "" : PICK_NONE);
    JSON_FOREACH(item, list)
        printf("%s%s", text_escape(status->arena, json_as_string(item) ?: ""),
               item->next ? "," : "");
    putchar('\n');
}

int print_network(const struct json *status, bool as_json, struct error *err)
{
    if (as_json)
        return json_print(status, err);
    JSON_FOREACH(notice, json_get(status, "notices"))
        fprintf(stderr, "runmoat: %s\n", text_escape(status->arena, json_as_string(notice) ?: ""));
    if (json_get_bool(status, "lost"))
        fputs("runmoat: the gateway has ended, so the sandbox has no network\n", stderr);
    print_list(status, "allow");
    print_list(status, "offered");
    printf("sealed: %s\n", json_get_bool(status, "sealed") ? "yes" : "no");
    return 0;
}

const char *join_allow_flags(const struct json *given)
{
    BUFFER(list);
    JSON_FOREACH(item, given)
        buffer_printf(&list, "%s%s", item->text, item->next ? "," : "");
    return given->count > 0 ? arena_strdup(given->arena, buffer_text(&list)) : NULL;
}

int verb_network(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    bool as_json = false;
    struct json *status, *allow = json_new(call->arena, JSON_ARRAY);
    const struct option_spec flags[] = { { "allow", .list = allow },
                                         { "json", .flag = &as_json },
                                         { 0 } };
    int r = open_operand(call, flags, args, 0, &state, err);
    if (r >= 0)
        r = container_change_network(&state, join_allow_flags(allow), NULL, &status, err);
    return r < 0 ? r : print_network(status, as_json, err);
}
