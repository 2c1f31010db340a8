#include "shim/container/pod.h"

#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define FIGURES_FILE "figures"

static bool shares_network(const struct state *pod, const struct plan *plan)
{
    const char *path = arena_printf(pod->arena, "/proc/%d/ns/net", (int)pod->ledger->monitor);
    struct stat theirs, ours;
    return plan->network_path && stat(path, &theirs) == 0 && stat(plan->network_path, &ours) == 0 &&
           theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
}

static const char *find_objection(const struct state *pod, const char *class,
                                  const struct plan *plan)
{
    const char *pods_class = pod->class_profile ?: pod->profile_name;
    if (pod->role != ROLE_POD)
        return "it is not a pod's sandbox";
    if (!text_is(pods_class, class))
        return arena_printf(pod->arena, "it runs under the profile %s, not %s", pods_class, class);
    if ((pod->pod_uid || plan->pod_uid) && !text_is(pod->pod_uid, plan->pod_uid))
        return "it belongs to another pod";
    if (state_has_expired(pod)) /* nothing will run: see monitor_member */
        return NULL;
    if (state_status(pod) != STATUS_RUNNING)
        return "it is not running";
    if (!shares_network(pod, plan))
        return "the engine did not put this container in its network namespace";
    return NULL;
}

int pod_open(const struct invocation *call, const struct plan *plan, struct state *ret,
             struct error *err)
{
    STATE(pod);
    int r = state_open(call->arena, call->root, plan->pod_id, &pod, err);
    if (r < 0 && r != -ENOENT)
        return fail_within(err, r, "cannot join the pod's sandbox");
    const char *objection =
        r < 0 ? "runmoat has no sandbox of that id" : find_objection(&pod, call->profile, plan);
    if (objection)
        return fail(err, -EPERM, "refused to join the sandbox %s: %s", plan->pod_id, objection);
    *ret = pod;
    pod = NO_STATE;
    return 0;
}

/* kubelet starts a pod's containers one after another. A race would only count the pod twice. */
bool pod_claim_figures(const struct state *pod, const char *id)
{
    BUFFER(holder_id);
    STATE(holder);
    struct error ignored;
    if (file_read(pod->directory, FIGURES_FILE, KIB, &holder_id) >= 0 &&
        state_open(pod->arena, pod->root, buffer_text(&holder_id), &holder, &ignored) >= 0 &&
        text_is(holder.pod_id, pod->id) && state_status(&holder) != STATUS_STOPPED)
        return false;
    return file_replace(pod->directory, FIGURES_FILE, 0600, id, strlen(id)) >= 0;
}
