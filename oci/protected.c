#include "oci/protected.h"

#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"

/* No profile can allow these, what is in them, or a directory that holds them. */
static const char *const sealed_paths[] = {
    "/proc",
    "/sys",
    "/dev",
    "/run/containerd",
    "/run/containers",
    "/run/crio",
    "/run/dbus",
    "/run/docker",
    "/run/k3s",
    "/run/podman",
    "/run/runc",
    "/run/runmoat",
    "/run/runsc",
    "/run/systemd",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/etcd",
    "/var/lib/rancher/k3s/agent",
    "/var/lib/rancher/k3s/server",
    "/var/lib/kubelet",
    "/var/lib/runmoat",
    "/var/log/runmoat",
    "/etc/containerd",
    "/etc/docker",
    "/etc/kubernetes",
    "/etc/runmoat",
};

/* Engines can be told to keep these anywhere. */
static const char *const socket_names[] = { "docker.sock", "containerd.sock", "podman.sock",
                                            "podman/podman.sock", "crio.sock" };

struct protected_path {
    struct source_facts facts; /* `type` is 0 if it does not exist */
    bool sealed;               /* what is in it is protected too */
    struct protected_path *next;
};

static void protect(struct rewrite *rw, const char *path, bool sealed)
{
    struct protected_path *entry = arena_new(rw->arena, struct protected_path);
    *entry = (struct protected_path){ .sealed = sealed, .next = rw->protected_paths };
    if (rw->facts->inspect(rw->facts->context, path, &entry->facts) < 0)
        entry->facts = (struct source_facts){ .path = path_clean(rw->arena, path) };
    rw->protected_paths = entry;
}

void protect_host(struct rewrite *rw)
{
    const struct profile *profile = rw->profile;
    for (size_t i = 0; i < LENGTH(sealed_paths); i++)
        protect(rw, sealed_paths[i], true);
    protect(rw, rw->facts->state_root, true);
    for (size_t i = 0; i < profile->brokers.count; i++)
        if (profile->brokers.items[i].secret_file)
            protect(rw, profile->brokers.items[i].secret_file, false);
    if (profile->network.proxy.credentials_file)
        protect(rw, profile->network.proxy.credentials_file, false);
}

/* The part of each mount's source that comes before `marker`. A caller who imitates the marker
 * only protects more. */
static void protect_above(struct rewrite *rw, const char *marker)
{
    const char *last = NULL;
    JSON_FOREACH(mount, json_get(rw->spec, "mounts")) {
        const char *source = json_get_string(mount, "source");
        const char *found = source && source[0] == '/' ? strstr(source, marker) : NULL;
        const char *root = found ? arena_copy(rw->arena, source, (size_t)(found - source)) : "";
        if (root[0] && !text_is(root, last))
            protect(rw, last = root, true);
    }
}

/* Data roots move, so find this engine's from where it keeps the container's own files. */
void protect_data_root(struct rewrite *rw)
{
    if (rw->plan.engine == ENGINE_DOCKER)
        protect_above(rw, arena_printf(rw->arena, "/containers/%s/", rw->engine_id));
    if (rw->plan.pod_uid)
        protect_above(rw, arena_printf(rw->arena, "/pods/%s/", rw->plan.pod_uid));
    protect_above(rw, "/io.containerd.grpc.v1.cri/");
    if (rw->podman_store)
        protect(rw, rw->podman_store, true);

    const char *driver =
        strstr(rw->plan.rootfs, "/overlay2/") ?: strstr(rw->plan.rootfs, "/overlay/");
    bool engines = rw->plan.engine == ENGINE_DOCKER || rw->plan.engine == ENGINE_PODMAN;
    if (engines && driver && driver != rw->plan.rootfs)
        protect(rw, arena_copy(rw->arena, rw->plan.rootfs, (size_t)(driver - rw->plan.rootfs)),
                true);
    if (rw->plan.engine != ENGINE_NONE)
        protect(rw, rw->plan.rootfs, false);
}

/* No caller knows the id when it names its mounts, so none can imitate this path. */
const char *find_engine_data(const struct rewrite *rw)
{
    if (rw->plan.engine != ENGINE_DOCKER)
        return rw->podman_store;
    const char *marker = arena_printf(rw->arena, "/containers/%s/", rw->engine_id);
    JSON_FOREACH(mount, json_get(rw->spec, "mounts")) {
        const char *source = json_get_string(mount, "source") ?: "",
                   *found = strstr(source, marker);
        if (found && source[0] == '/')
            return arena_copy(rw->arena, source, (size_t)(found - source));
    }
    return NULL;
}

const char *located_within(const struct rewrite *rw, const struct source_facts *inner,
                           const struct source_facts *outer)
{
    const char *inner_place = rw->facts->locate(rw->facts->context, inner);
    const char *outer_place = rw->facts->locate(rw->facts->context, outer);
    return inner_place && outer_place ? path_within(inner_place, outer_place) : NULL;
}

static const char *find_socket(const struct rewrite *rw, const char *directory)
{
    for (size_t i = 0; i < LENGTH(socket_names); i++) {
        const char *path = path_from(rw->arena, directory, socket_names[i]);
        struct source_facts found;
        if (rw->facts->inspect(rw->facts->context, path, &found) >= 0 && found.type == S_IFSOCK &&
            path_within(found.path, directory))
            return path;
    }
    return NULL;
}

const char *find_held(const struct rewrite *rw, const struct source_facts *source,
                      bool through_binds)
{
    if (text_is(source->path, "/"))
        return "is the host's root";
    const char *held = find_socket(rw, source->path);
    for (const struct protected_path *entry = rw->protected_paths; entry && !held;
         entry = entry->next)
        if (path_within(entry->facts.path, source->path) ||
            (through_binds && entry->facts.type && located_within(rw, &entry->facts, source)))
            held = entry->facts.path;
    if (text_is(held, source->path))
        return "is a protected path of the host";
    return held ? arena_printf(rw->arena, "holds %s, which is protected", held) : NULL;
}

const char *find_volume(struct arena *arena, const char *path)
{
    for (; !text_is(path, "/"); path = path_parent(arena, path))
        if (text_is(path_name(path), "_data") &&
            text_is(path_name(path_parent(arena, path_parent(arena, path))), "volumes"))
            return path;
    return NULL;
}

const char *find_enclosing(const struct rewrite *rw, const char *path)
{
    const char *volume = find_volume(rw->arena, path);
    for (const struct protected_path *entry = rw->protected_paths; entry; entry = entry->next) {
        const char *rest = volume ? path_within(volume, entry->facts.path) : NULL;
        if (text_after(rest, "volumes/") || text_after(rest, "storage/volumes/"))
            continue;
        if (entry->sealed && path_within(path, entry->facts.path))
            return arena_printf(rw->arena, "is in %s, which is protected", entry->facts.path);
    }
    return NULL;
}
