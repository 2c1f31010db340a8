#include "shim/runsc/spec.h"

#include "shim/stage.h"

enum {
    /* Debian 12's cannot remount a nosuid root in a user namespace. */
    KNOWS_ID_MAPS = 20240729
};

int runsc_check_plan(unsigned release, const struct plan *plan, struct error *err)
{
    if (plan->uids.count > 0 && release < KNOWS_ID_MAPS)
        return fail(err, -ENOTSUP,
                    "a user namespace (userns-remap, --uidmap) needs runsc %d or later, and this "
                    "is release %u",
                    KNOWS_ID_MAPS, release);
    return 0;
}

static struct json *object_at(struct json *parent, const char *key)
{
    struct json *object = json_get(parent, key);
    return object ? object : json_add_object(parent, key);
}

static void add_namespace(struct json *namespaces, const char *type, const char *path)
{
    struct json *entry = json_add_object(namespaces, NULL);
    json_add_string(entry, "type", type);
    json_add_string(entry, "path", path);
}

static void add_id_map(struct json *platform, const char *key, const struct id_map *map)
{
    struct json *list = json_add_array(platform, key);
    for (size_t i = 0; i < map->count; i++) {
        struct json *entry = json_add_object(list, NULL);
        json_add_uint(entry, "containerID", map->ranges[i].inside);
        json_add_uint(entry, "hostID", map->ranges[i].host);
        json_add_uint(entry, "size", map->ranges[i].count);
    }
}

void runsc_complete_spec(const struct plan *plan, const char *cgroup_path)
{
    struct json *platform = object_at(plan->spec, "linux");
    struct json *namespaces = json_add_array(platform, "namespaces");
    add_namespace(namespaces, "mount", NULL);
    add_namespace(namespaces, "ipc", NULL);
    add_namespace(namespaces, "uts", NULL);
    add_namespace(namespaces, "network", STAGE_INNER_NETWORK);
    /* To runsc, a member with no pid namespace shares the first container's. */
    if (!plan->share_pids)
        add_namespace(namespaces, "pid", NULL);
    if (plan->uids.count > 0) {
        add_namespace(namespaces, "user", NULL);
        add_id_map(platform, "uidMappings", &plan->uids);
        add_id_map(platform, "gidMappings", &plan->gids);
    }

    if (plan->role != ROLE_MEMBER)
        json_add_string(platform, "cgroupsPath", cgroup_path);
    if (plan->role == ROLE_ALONE)
        return;
    struct json *annotations = object_at(plan->spec, "annotations");
    json_add_string(annotations, "io.kubernetes.cri.container-type",
                    plan->role == ROLE_POD ? "sandbox" : "container");
    json_add_string(annotations, "io.kubernetes.cri.sandbox-id", RUNSC_SANDBOX_ID);
}
