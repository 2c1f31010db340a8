/* Which objects of the host may be inside a sandbox, as a mount or as its root.
 *
 * A source is judged after its links are followed. A rule's own links are not followed: whoever
 * can write beside an allowed directory could otherwise point the rule anywhere. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/mounts.h"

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
static void protect_data_root(struct rewrite *rw)
{
    if (rw->plan.engine == ENGINE_DOCKER)
        protect_above(rw, arena_printf(rw->arena, "/containers/%s/", rw->engine_id));
    if (rw->plan.pod_uid)
        protect_above(rw, arena_printf(rw->arena, "/pods/%s/", rw->plan.pod_uid));
    protect_above(rw, "/io.containerd.grpc.v1.cri/");

    const char *driver =
        strstr(rw->plan.rootfs, "/overlay2/") ?: strstr(rw->plan.rootfs, "/overlay/");
    bool engines = rw->plan.engine == ENGINE_DOCKER || rw->plan.engine == ENGINE_PODMAN;
    if (engines && driver && driver != rw->plan.rootfs)
        protect(rw, arena_copy(rw->arena, rw->plan.rootfs, (size_t)(driver - rw->plan.rootfs)),
                true);
    if (rw->plan.engine != ENGINE_NONE)
        protect(rw, rw->plan.rootfs, false);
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

/* With `through_binds`, also sees a directory that is mounted a second time under another name. */
static const char *find_held(const struct rewrite *rw, const struct source_facts *source,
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
        return "is a protected directory of the host";
    return held ? arena_printf(rw->arena, "holds %s, which is protected", held) : NULL;
}

/* Docker's and Podman's <data>/volumes/<name>/_data holds a user's files, not the engine's. */
static const char *find_volume(struct arena *arena, const char *path)
{
    for (; !text_is(path, "/"); path = path_parent(arena, path))
        if (text_is(path_name(path), "_data") &&
            text_is(path_name(path_parent(arena, path_parent(arena, path))), "volumes"))
            return path;
    return NULL;
}

static const char *find_enclosing(const struct rewrite *rw, const char *path)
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

int pass_root(struct rewrite *rw)
{
    for (size_t i = 0; i < LENGTH(sealed_paths); i++)
        protect(rw, sealed_paths[i], true);
    protect(rw, rw->facts->state_root, true);

    const struct json *given = json_get(rw->spec, "root");
    const char *path = path_from(rw->arena, rw->facts->bundle, json_get_string(given, "path"));
    struct source_facts root;
    int r = rw->facts->resolve_source(rw->facts->context, path, &root);
    if (r < 0)
        return fail(rw->err, -EINVAL, "cannot open the root %.500s: %s", path, error_describe(r));
    const char *problem = root.type == S_IFDIR ? find_held(rw, &root, false) : "is not a directory";
    if (!problem && (path_within(root.path, "/proc") || path_within(root.path, "/sys")))
        problem = "belongs to the host's kernel";
    if (problem)
        return fail(rw->err, -EINVAL, "%.500s cannot be a sandbox's root: it %s", root.path,
                    problem);

    rw->plan.rootfs = root.path;
    rw->plan.rootfs_handle = root.handle;
    protect_data_root(rw);
    rw->plan.writable_root = rw->profile->writable_root && !json_get_bool(given, "readonly");
    if (!rw->plan.writable_root && !json_get_bool(given, "readonly"))
        note(rw, BY_DEFAULT, "/", "an operator can set filesystem.writable_root",
             "made the root read-only");
    struct json *new_root = json_add_object(rw->plan.spec, "root");
    json_add_printf(new_root, "path", "%s/rootfs", rw->facts->stage);
    json_add_bool(new_root, "readonly", !rw->plan.writable_root);
    return 0;
}

/* The longest source wins, and of two equal ones the read-only. */
const struct mount_rule *find_mount_rule(const struct profile *profile, const char *path)
{
    const struct mount_rule *best = NULL;
    for (size_t i = 0; i < profile->mount_count; i++) {
        const struct mount_rule *rule = &profile->mounts[i];
        if (path_within(path, rule->source) &&
            (!best || strlen(rule->source) + !rule->write > strlen(best->source)))
            best = rule;
    }
    return best;
}

static const char *find_odd_type(const struct source_facts *source)
{
    if (source->type == S_IFSOCK)
        return "is a socket";
    return source->type == S_IFDIR || source->type == S_IFREG ? NULL : "is a device or a pipe";
}

void plan_host_mount(struct rewrite *rw, const struct bind *bind, bool write)
{
    const char *problem = find_odd_type(&bind->source);
    if (problem)
        drop_mount(rw, bind->shown, NULL, "%s %s", bind->source.path, problem);
    else
        plan_mount(rw, (struct planned_mount){ MOUNT_HOST, bind->destination,
                                               .source = bind->source.path,
                                               .handle = bind->source.handle, .write = write });
}

/* Mounting a parent must not make writable what a narrower rule keeps read-only. */
static bool may_write(const struct profile *profile, const struct mount_rule *rule,
                      const char *path)
{
    for (size_t i = 0; i < profile->mount_count; i++)
        if (!profile->mounts[i].write && path_within(profile->mounts[i].source, path))
            return false;
    return rule->write;
}

/* `path` is where the source really is. */
static void judge_at(struct rewrite *rw, const struct bind *bind, const char *path)
{
    const struct mount_rule *rule = find_mount_rule(rw->profile, path);
    struct source_facts source = bind->source;
    const char *problem = find_odd_type(&source) ?: find_held(rw, &source, rule);
    source.path = path;
    if (!problem && path != bind->source.path)
        problem = find_held(rw, &source, false);
    if (!problem)
        problem = find_enclosing(rw, path);
    if (problem) {
        drop_mount(rw, bind->shown, NULL, "%s %s", path, problem);
    } else if (!rule) {
        drop_mount(rw, bind->shown, ALLOW_REMEDY, "%s is a host path", path);
    } else {
        bool write = bind->write && may_write(rw->profile, rule, path);
        if (bind->write && !write)
            note(rw, ASKED, bind->shown, "an operator can set \"write\" in mounts.allow",
                 "made mount %s read-only", bind->shown);
        plan_host_mount(rw, bind, write);
    }
}

void judge_alias(struct rewrite *rw, const struct bind *bind)
{
    for (size_t i = 0; i < rw->profile->mount_count; i++) {
        const char *path = rw->profile->mounts[i].source;
        struct source_facts allowed;
        if (find_volume(rw->arena, path) ||
            rw->facts->inspect(rw->facts->context, path, &allowed) < 0 ||
            !text_is(allowed.path, path))
            continue;
        const char *rest = located_within(rw, &bind->source, &allowed);
        if (rest) {
            judge_at(rw, bind, path_clean(rw->arena, path_from(rw->arena, path, rest)));
            return;
        }
    }
    drop_mount(rw, bind->shown, "an operator can list what is behind it in mounts.allow",
               "%s stands for another host path", bind->source.path);
}

void judge_host_path(struct rewrite *rw, const struct bind *bind)
{
    /* Whoever makes a volume can bind any directory there, with `--opt o=bind`. */
    const char *volume = find_volume(rw->arena, bind->source.path);
    struct source_facts top;
    if (volume && (rw->facts->inspect(rw->facts->context, volume, &top) < 0 || top.mount_root))
        judge_alias(rw, bind);
    else
        judge_at(rw, bind, bind->source.path);
}
