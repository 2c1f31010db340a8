#include "shim/container/network.h"

#include "base/text.h"
#include "oci/network.h"
#include "profiles/pick.h"
#include "shim/control.h"
#include "shim/record.h"

static int open_sandbox(const struct state *state, struct state *ret_sandbox,
                        struct profile *ret_profile, struct error *err)
{
    int r = state_open_sandbox(state, ret_sandbox, err);
    return r < 0 ? r
                 : profile_restore(state->arena, ret_sandbox->profile_name, ret_sandbox->profile,
                                   ret_profile, err);
}

static struct network_status read_status(const struct state *sandbox, const struct profile *profile)
{
    uint32_t flags = sandbox->ledger->network;
    struct network_status status = { profile->network.opt_in ? PICK_NONE : PICK_ALL,
                                     flags & NETWORK_SEALED, flags & NETWORK_LOST };
    struct json *stored = NULL;
    struct error ignored;
    if (!(flags & NETWORK_PICKED))
        return status;
    /* A pick that could not be stored cost the sandbox its network. */
    bool known = !status.sealed &&
                 json_load(sandbox->arena, sandbox->directory, STATE_PICK, MESSAGE_SIZE_MAX,
                           &stored, &ignored) >= 0 &&
                 json_get_uint(stored, "version", 0) == PICK_FILE_VERSION;
    status.allow = json_get_string(known ? stored : NULL, "allow") ?: PICK_NONE;
    return status;
}

int container_get_network(const struct state *state, struct network_status *ret, struct error *err)
{
    STATE(sandbox);
    struct profile profile;
    int r = open_sandbox(state, &sandbox, &profile, err);
    if (r >= 0)
        *ret = read_status(&sandbox, &profile);
    return r;
}

/* With no `by`, it is a preset. */
static struct json *new_request(struct arena *arena, const char *allow, bool sealed, const char *by)
{
    struct json *request = control_request(arena, "network");
    json_add_string(request, "allow", allow);
    json_add_bool(request, "sealed", sealed);
    json_add_string(request, "by", by);
    return request;
}

static int ask_monitor(const struct state *sandbox, const struct json *request, struct error *err)
{
    int r = control_call(sandbox, request, NULL, err);
    if (r == -ENOTSUP)
        return fail(err, r,
                    "an earlier release of runmoat started this sandbox, so its network cannot "
                    "change");
    return r;
}

int container_preset_network(const struct state *state, const char *allow, bool sealed,
                             struct error *err)
{
    return ask_monitor(state, new_request(state->arena, allow, sealed, NULL), err);
}

static int replace_pick(const struct state *sandbox, const struct profile *profile,
                        const char *list, const uid_t *caller, struct pick_plan *plan,
                        struct error *err)
{
    int r = rewrite_pick(sandbox->arena, profile, list, plan, err);
    if (r >= 0) {
        struct json *request =
            new_request(sandbox->arena, plan->allow, false, caller ? "caller" : "operator");
        if (caller)
            json_add_uint(request, "caller_uid", *caller);
        json_add_copy(request, "dropped", plan->dropped);
        r = ask_monitor(sandbox, request, err);
    }
    if (r == -EPERM && caller)
        record_refused_caller(sandbox->audit_log, sandbox->id, profile->name, *caller, err);
    else if (r == -EPERM)
        record_refusal(sandbox, err);
    return r;
}

int container_change_network(const struct state *state, const char *list, const uid_t *caller,
                             struct json **ret, struct error *err)
{
    STATE(sandbox);
    struct profile profile;
    struct pick_plan plan = { .dropped = json_new(state->arena, JSON_ARRAY) };
    int r = open_sandbox(state, &sandbox, &profile, err);
    if (r >= 0 && state_status(&sandbox) == STATUS_STOPPED)
        r = fail(err, -ESRCH, NOT_RUNNING);
    if (r >= 0 && list)
        r = replace_pick(&sandbox, &profile, list, caller, &plan, err);
    if (r < 0)
        return r;

    struct network_status status = read_status(&sandbox, &profile);
    struct json *result = *ret = json_new(state->arena, JSON_OBJECT);
    json_add_uint(result, "version", 1);
    json_add_string(result, "id", sandbox.id);
    pick_list_items(&profile, status.lost ? PICK_NONE : status.allow,
                    json_add_array(result, "allow"));
    json_add_bool(result, "sealed", status.sealed);
    json_add_bool(result, "lost", status.lost);
    pick_list_items(&profile, PICK_ALL, json_add_array(result, "offered"));
    json_add_copy(result, "dropped", plan.dropped);
    struct json *notices = json_add_array(result, "notices");
    for (const struct change *one = plan.changes; one && profile.notices; one = one->next)
        json_add_string(notices, NULL, change_describe(state->arena, one));
    return 0;
}

int container_seal(const struct state *state, const char *by, struct error *err)
{
    STATE(sandbox);
    struct json *request = new_request(state->arena, NULL, true, by);
    json_add_string(request, "container", state->role == ROLE_MEMBER ? state->id : NULL);
    int r = state_open_sandbox(state, &sandbox, err);
    return r < 0 ? r : ask_monitor(&sandbox, request, err);
}

int container_seal_if_asked(const struct state *state, struct error *err)
{
    const char **word = json_as_strings(state->arena, json_get(state->process, "args"));
    while (*word && !text_is(*word, "--")) /* the launcher's */
        word++;
    if (state->role != ROLE_MEMBER || !*word || !command_is_seal(word + 1))
        return 0;
    int r = container_seal(state, "container", err);
    return r == -ESRCH ? 0 : r; /* the pod has ended, and its member's start says how */
}
