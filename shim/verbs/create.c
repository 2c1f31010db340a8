/* create, start and run. */
#include "base/fd.h"
#include "base/process.h"
#include "shim/container/pod.h"
#include "shim/container/tenant.h"
#include "shim/record.h"
#include "shim/verbs/operand.h"

struct create_flags {
    const char *bundle;
    struct creation creation;
    bool detach, keep;
    bool terminal;
};

static int parse_request(char **args, bool is_run, struct create_flags *request, struct error *err)
{
    const char *ignored;
    *request = (struct create_flags){ .bundle = ".", .creation.streams.stdio = { 0, 1, 2 } };
    const struct option_spec flags[] = {
        { "detach", 'd', .flag = &request->detach },
        { "keep", .flag = &request->keep },
        /* `create` takes those from here on. */
        { "bundle", 'b', .value = &request->bundle },
        { "pid-file", .value = &request->creation.pid_file },
        { "console-socket", .value = &request->creation.streams.console_socket },
        /* These mean nothing under gVisor, or ask for a log that we do not keep. */
        { "no-pivot" },
        { "no-new-keyring" },
        { "user-log", .value = &ignored },
        { 0 },
    };
    int r = options_parse_all(is_run ? flags : flags + 2, args, 1, 1, err);
    if (r < 0)
        return r;
    request->creation.id = args[0];
    request->detach |= !is_run;
    request->creation.bound = !request->detach && !request->keep;
    return state_check_id(args[0], err);
}

/* A member is held to the profile as it was when its pod was made. */
static int load_as_member(const struct invocation *call, const struct create_flags *request,
                          struct profile *profile, struct bundle *bundle, struct error *err)
{
    STATE(pod);
    int r = pod_open(call, &bundle->plan, &pod, err);
    bundle_close(bundle);
    if (r == 0)
        r = profile_restore(call->arena, pod.profile_name, pod.profile, profile, err);
    return r < 0 ? r
                 : bundle_load(call, profile, request->creation.id, request->bundle, bundle, err);
}

static int create(const struct invocation *call, struct create_flags *request, struct state *state,
                  struct child *child, struct error *err)
{
    struct profile *profile = arena_new(call->arena, struct profile);
    struct bundle bundle;
    struct creation creation = request->creation;
    int r = profile_load(call->arena, call->profile, profile, err);
    if (r == 0)
        r = tenant_choose_profile(call, creation.id, request->bundle, profile, err);
    if (r == 0)
        r = bundle_load(call, profile, creation.id, request->bundle, &bundle, err);
    if (r == 0 && bundle.plan.role == ROLE_MEMBER)
        r = load_as_member(call, request, profile, &bundle, err);
    if (r == 0) {
        creation.profile = profile;
        creation.bundle = &bundle;
        request->terminal = bundle.plan.terminal;
        r = check_console(request->terminal, creation.streams.console_socket, request->detach, err);
        if (r == 0)
            r = container_create(call, &creation, state, child, err);
        bundle_close(&bundle);
    }
    if (r < 0)
        record_refused_bundle(call, creation.id, request->bundle, err);
    return r;
}

int verb_create(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    struct create_flags request;
    struct child child;
    int r = parse_request(args, false, &request, err);
    return r < 0 ? r : create(call, &request, &state, &child, err);
}

int verb_start(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    int r = options_parse_all(NULL, args, 1, 1, err);
    if (r >= 0) /* only in this root: an engine's container is for that engine to start */
        r = state_open(call->arena, call->root, args[0], &state, err);
    if (r < 0)
        return r;
    r = container_start(&state, NULL, err);
    /* Docker 20.10 may never call `delete` for a container that failed to start. */
    bool failed = state.ledger->reason == REASON_ERROR && state.ledger->status != STATUS_RUNNING;
    bool monitor_killed =
        state.ledger->status == STATUS_CREATED && state_status(&state) == STATUS_STOPPED;
    if (r < 0 && (failed || monitor_killed))
        container_abandon(&state, err);
    return r;
}

int verb_run(const struct invocation *call, char **args, struct error *err)
{
    STATE(state);
    struct create_flags request;
    struct child child;
    int r = parse_request(args, true, &request, err);
    if (r == 0)
        r = create(call, &request, &state, &child, err);
    if (r < 0)
        return r;

    r = container_start(&state, NULL, err);
    if (r == 0 && !request.detach)
        r = child_attend(&child, request.terminal && !request.creation.streams.console_socket);
    if (r < 0)
        container_abandon(&state, err);
    if (r < 0 || request.detach || request.keep)
        return r;
    int destroyed = container_destroy(&state, err);
    return destroyed < 0 ? destroyed : r;
}
