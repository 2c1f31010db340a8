#include "oci/network.h"

#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/pass.h"
#include "profiles/pick.h"

static int take_pick(struct rewrite *rw, const char *source, const char *list, struct json *outside)
{
    struct pick pick;
    int r = pick_parse(rw->arena, rw->profile, list, &pick, outside, rw->err);
    if (r < 0)
        return fail_within(rw->err, r, "%s", source);
    rw->plan.allow = pick.text;
    JSON_FOREACH(item, outside) {
        if (text_is(item->text, PICK_PEERS))
            note(rw, ASKED, item->text, "an operator can set network.peers",
                 "dropped peers from %s: the profile has none", source);
        else if (!strchr(item->text, ':'))
            note(rw, ASKED, item->text, "write HOST:PORT for a destination",
                 "dropped %s from %s: the profile has no such broker", item->text, source);
        else
            note(rw, ASKED, item->text, "an operator can list it in network.allow",
                 "dropped %s from %s: it is not within the profile", item->text, source);
    }
    return 0;
}

int pass_network(struct rewrite *rw)
{
    const char *list = json_get_string(rw->annotations, ALLOW_ANNOTATION);
    if (!list)
        return 0;
    if (rw->plan.role != ROLE_MEMBER)
        return take_pick(rw, ALLOW_ANNOTATION, list, json_new(rw->arena, JSON_ARRAY));

    /* A member is sent its pod's annotations as they are now, which may have been edited. */
    const struct json *pod = rw->facts->find_pod_context(rw->facts->context, rw->plan.pod_id);
    if (pod && !text_is(json_get_string(pod, "allow"), list))
        note(rw, ASKED, ALLOW_ANNOTATION, "an operator can change it with runmoat network",
             "ignored " ALLOW_ANNOTATION ": a pod's network is picked when the pod starts");
    return 0;
}

int rewrite_pick(struct arena *arena, const struct profile *profile, const char *list,
                 struct pick_plan *ret, struct error *err)
{
    struct rewrite rw = { .arena = arena, .err = err, .profile = profile, .rule = "network" };
    struct json *dropped = json_new(arena, JSON_ARRAY);
    rw.changes_end = &rw.plan.changes;
    int r = take_pick(&rw, "--allow", list, dropped);
    if (r >= 0)
        r = changes_enforce(&rw);
    if (r >= 0)
        *ret = (struct pick_plan){ rw.plan.allow, dropped, rw.plan.changes };
    return r;
}

bool command_is_seal(const char *const *command)
{
    ARENA(arena);
    return command[0] && command[0][0] == '/' && !command[1] &&
           text_is(path_clean(&arena, command[0]), GUEST_SEAL);
}
