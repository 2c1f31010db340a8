/* A pod chooses its annotations, and a handler's pod_annotations may pass any of them on. But
 * containerd's CRI plugin then sets container-type, sandbox-id and sandbox-namespace from what
 * kubelet told it, over any of the pod's. Nothing else of a spec has a say in the choice. */
#include "shim/container/tenant.h"

#include "base/text.h"
#include "profiles/broker_files.h"
#include "shim/state.h"

#define CRI_NAMESPACE "k8s.io" /* containerd's own, in which only that plugin works */

/* Any other caller, such as ctr, can set the same annotations. */
static bool is_from_cri(struct arena *arena, const char *id, const char *bundle)
{
    FREED char *real = realpath(bundle, NULL);
    return real && text_ends_with(real, arena_printf(arena, "/" CRI_NAMESPACE "/%s", id));
}

static int choose_by_namespace(struct arena *arena, const char *namespace, struct profile *profile,
                               struct error *err)
{
    const char *name, *class = profile->name;
    int r = pods_find_profile(&profile->pods, namespace, &name, err);
    if (r >= 0 && name)
        r = profile_load(arena, name, profile, err);
    return r < 0 ? fail_within(err, r, "pods.namespaces of %s, for the namespace %.63s", class,
                               namespace)
                 : 0;
}

/* If there is no such pod, pod_open says so. */
static int follow_pod(const struct invocation *call, const char *pod_id, struct profile *profile,
                      struct error *err)
{
    STATE(pod);
    if (state_open(call->arena, call->root, pod_id, &pod, err) < 0)
        return 0;
    return profile_restore(call->arena, pod.profile_name, pod.profile, profile, err);
}

int tenant_choose_profile(const struct invocation *call, const char *id, const char *bundle,
                          struct profile *profile, struct error *err)
{
    struct plan plan;
    if (!json_first(profile->pods.namespaces))
        return 0;
    int r = bundle_identify(call->arena, id, bundle, &plan, err);
    if (r < 0 || plan.role == ROLE_ALONE)
        return r;
    if (id && plan.role == ROLE_MEMBER)
        return follow_pod(call, plan.pod_id, profile, err);
    const char *namespace = plan.pod.space;
    if (!namespace || !namespace[0] || (id && !is_from_cri(call->arena, id, bundle)))
        return fail(err, -EACCES,
                    "the profile %s has pods.namespaces, and containerd's CRI plugin has not said "
                    "which namespace this pod is in",
                    profile->name);
    return choose_by_namespace(call->arena, namespace, profile, err);
}

int tenant_check_profiles(const struct profile *profile, struct error *err)
{
    JSON_FOREACH(entry, profile->pods.namespaces) {
        ARENA(temporary);
        struct profile tenant;
        int r = profile_load(&temporary, entry->text, &tenant, err);
        if (r >= 0)
            r = brokers_check_files(&tenant.brokers, err);
        if (r < 0)
            return fail_within(err, r, "%s: pods.namespaces.%s", profile->path ?: profile->name,
                               entry->key);
    }
    return 0;
}
