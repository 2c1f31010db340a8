/* The sandbox's pick, which its monitor owns.
 *
 *     a request, or the gateway's "seal" ──> stored ──> dialler and gateway ──> event ──> answer
 *                                                              └─ no answer: both are ended
 *
 * It is stored first, so that whoever reads the state after the monitor's death never finds more
 * than the sandbox had. Requests take turns, and a seal from inside waits for the one under way. */
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/control.h"
#include "shim/monitor/sandbox.h"
#include "shim/record.h"

#define LOST "the change could not be applied, so the sandbox has no network"

struct picking {
    struct arena arena; /* of the pick and the event */
    struct json *event; /* of the change that is under way, or NULL */
    bool answer_due, seal_due;
};

static int store(const struct sandbox *sandbox)
{
    ARENA(arena);
    BUFFER(text);
    const struct state *state = sandbox->monitor.state;
    if (sandbox->pick.sealed) {
        state->ledger->network |= NETWORK_PICKED | NETWORK_SEALED;
        return sandbox->woken_from ? snapshot_mark_sealed(sandbox->woken_from) : 0;
    }
    struct json *file = json_new(&arena, JSON_OBJECT);
    json_add_uint(file, "version", PICK_FILE_VERSION);
    json_add_string(file, "allow", sandbox->pick.text);
    json_write(&text, file);
    int r = file_replace(state->directory, STATE_PICK, 0600, text.data, text.size);
    if (r < 0)
        unlinkat(state->directory, STATE_PICK, 0);
    state->ledger->network |= NETWORK_PICKED;
    return r;
}

int picking_begin(struct sandbox *sandbox, struct error *err)
{
    const struct plan *plan = sandbox->plan;
    sandbox->picking = arena_new(sandbox->monitor.state->arena, struct picking);
    sandbox->pick = SEALED_PICK;
    int r = plan->sealed ? 0
                         : pick_parse(&sandbox->picking->arena, sandbox->monitor.profile,
                                      plan->allow, &sandbox->pick, NULL, err);
    if (r < 0 || (!plan->allow && !plan->sealed))
        return r;
    r = store(sandbox);
    return r < 0 ? fail_code(err, r, "cannot store the sandbox's pick") : 0;
}

void picking_describe(const struct sandbox *sandbox, struct json *fields)
{
    if (sandbox->pick.all && !(sandbox->monitor.state->ledger->network & NETWORK_PICKED))
        return;
    struct json *allow = json_add_array(fields, "allow");
    /* The profile may be long, and is on record by its name. */
    if (sandbox->pick.all)
        json_add_string(allow, NULL, PICK_ALL);
    else
        pick_list_items(sandbox->monitor.profile, sandbox->pick.text, allow);
    json_add_bool(fields, "sealed", sandbox->pick.sealed);
}

/* Puts the change on record, and gives its result. A sandbox with no network is as good as sealed.
 */
static int conclude(struct sandbox *sandbox, bool applied, uint64_t reset, struct error *err)
{
    struct monitor *monitor = &sandbox->monitor;
    struct json *event = sandbox->picking->event;
    sandbox->picking->event = NULL;
    picking_describe(sandbox, event);
    json_add_bool(event, "applied", applied);
    json_add_uint(event, "reset", reset);
    if (json_get(event, "by"))
        record_event(monitor->state, "network_change", event);
    if (reset > 0)
        sandbox->reporter.notice(
            sandbox,
            arena_printf(event->arena, "reset %s open connection%s: the sandbox%s",
                         format_count(reset).text, reset > 1 ? "s" : "",
                         sandbox->pick.sealed ? " was sealed" : "'s network was narrowed"));
    return applied || sandbox->pick.sealed ? 0 : fail(err, -EIO, LOST);
}

/* `asked` is a request, whose `allow` is within the profile. */
static int change(struct sandbox *sandbox, const struct json *asked, struct error *err)
{
    static const char *const recorded[] = { "by", "container", "caller_uid", "dropped", NULL };
    struct picking *picking = sandbox->picking;
    struct arena before = picking->arena;
    struct pick pick = SEALED_PICK;
    picking->arena = (struct arena){ 0 };
    int r = json_get_bool(asked, "sealed")
                ? 0
                : pick_parse(&picking->arena, sandbox->monitor.profile,
                             json_get_string(asked, "allow") ?: PICK_NONE, &pick, NULL, err);
    arena_free(r < 0 ? &picking->arena : &before);
    if (r < 0) {
        picking->arena = before;
        return r;
    }
    sandbox->pick = pick;
    picking->event = json_new(&picking->arena, JSON_OBJECT);
    for (const char *const *key = recorded; *key; key++)
        json_add_copy(picking->event, *key, json_get(asked, *key));

    enum network_change progress = store(sandbox) < 0
                                       ? network_give_up(sandbox->network)
                                       : network_change(sandbox->network, &sandbox->pick);
    return progress == CHANGE_UNDER_WAY ? ANSWER_LATER
                                        : conclude(sandbox, progress == CHANGE_APPLIED, 0, err);
}

int picking_request(const struct request *request, struct error *err)
{
    struct sandbox *sandbox = sandbox_of(request->monitor);
    const struct json *message = request->message;
    int r = boot_check(request, err);
    if (r < 0)
        return r;
    if (!sandbox->network)
        return fail(err, -ESRCH, NOT_RUNNING);
    if (!sandbox->pick.sealed)
        r = change(sandbox, message, err);
    else if (json_get(message, "by") && !json_get_bool(message, "sealed") &&
             !text_is(json_get_string(message, "allow"), PICK_NONE))
        r = fail(err, -EPERM, "the sandbox is sealed, so its network is closed for good");
    else if (sandbox->picking->event)
        r = ANSWER_LATER;
    sandbox->picking->answer_due = r == ANSWER_LATER;
    return r;
}

void picking_seal_from_inside(void *context)
{
    ARENA(arena);
    struct sandbox *sandbox = context;
    struct error ignored;
    sandbox->picking->seal_due = sandbox->picking->event != NULL;
    if (sandbox->picking->seal_due || sandbox->pick.sealed || !sandbox->network)
        return;
    struct json *asked = json_new(&arena, JSON_OBJECT);
    json_add_bool(asked, "sealed", true);
    json_add_string(asked, "by", "workload");
    change(sandbox, asked, &ignored);
}

void picking_on_changed(void *context, bool applied, uint64_t reset)
{
    struct sandbox *sandbox = context;
    struct picking *picking = sandbox->picking;
    struct error err;
    bool answer_due = picking->answer_due;
    int r = conclude(sandbox, applied, reset, &err);
    picking->answer_due = false;
    if (picking->seal_due)
        picking_seal_from_inside(sandbox);
    if (answer_due)
        requests_complete(&sandbox->monitor, r, &err);
}
