/* What kubelet prepares for a pod, in <root>/pods/<uid>/:
 *
 *     containers/<container>/<random>               the termination log
 *     volumes/kubernetes.io~<plugin>/<volume>       a volume; a CSI one adds /mount
 *     volume-subpaths/<volume>/<container>/<index>  a bind mount of part of a volume
 */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "oci/mounts.h"
#include "oci/protected.h"

#define PLUGIN_PREFIX "kubernetes.io~"

enum {
    COMPONENTS_MAX = 4,
    VOLUME_NAME_MAX = 63
};

struct volume {
    const char *plugin, *name;
    const char *subpath; /* or NULL */
};

/* With no sizeLimit, kubelet gives an emptyDir in memory the size of the pod's memory. */
static uint64_t find_size_limit(const struct rewrite *rw, const struct bind *bind)
{
    uint64_t size = size_within_scratch(rw, bind->source.size), memory;
    if (size == 0 || rw->plan.role != ROLE_MEMBER)
        return size;
    const struct json *pod = rw->facts->find_pod_context(rw->facts->context, rw->plan.pod_id);
    bool limited = parse_uint(json_get_string(pod, "pod_memory") ?: "", &memory) && memory > 0;
    return limited && size >= memory ? 0 : size;
}

/* kubelet gives its directory to the pod's fsGroup, which new files then inherit. */
static const struct ownership *find_fs_group(const struct rewrite *rw, const struct bind *bind)
{
    if (bind->source.gid == 0)
        return NULL;
    struct ownership *ownership = arena_new(rw->arena, struct ownership);
    *ownership = (struct ownership){ 0, bind->source.gid, S_ISGID | ACCESSPERMS };
    return ownership;
}

/* A subPath cannot be bound from within the shared directory, where another container could put a
 * link in its place. It gets a directory of its own. */
static void plan_empty_dir(struct rewrite *rw, const struct bind *bind, const struct volume *volume)
{
    if (bind->source.type != S_IFDIR || strlen(volume->name) > VOLUME_NAME_MAX) {
        drop_mount(rw, bind->shown, NULL, "it is not a directory of an emptyDir");
        return;
    }
    const char *name = arena_printf(rw->arena, "volume-%s", volume->name);
    if (volume->subpath && volume->subpath[0]) {
        name = arena_printf(rw->arena, "subpath-%s-%016" PRIx64, volume->name,
                            text_hash(volume->subpath));
        note(rw, ASKED, bind->shown, NULL,
             "separated mount %s from emptyDir %s: only mounts of the same subPath share its files",
             bind->shown, volume->name);
    }
    /* Only kubelet knows the sizeLimit of one on disk, and judges by its own directory. */
    bool on_disk = bind->source.size == 0;
    plan_mount(rw, (struct planned_mount){
                       MOUNT_SHARED, bind->destination, name,
                       .handle = on_disk && bind->write ? bind->source.handle : -1,
                       .write = bind->write, .sticky = true, .noexec = bind->noexec,
                       .size = find_size_limit(rw, bind), .ownership = find_fs_group(rw, bind) });
}

static void judge_token(struct rewrite *rw, const struct bind *bind)
{
    if (rw->profile->service_account_token)
        plan_host_mount(rw, bind, false);
    else /* every pod is given one */
        note(rw, BY_DEFAULT, bind->shown, "an operator can set mounts.service_account_token",
             "dropped mount %s: it is the service account's token", bind->shown);
}

static void judge_volume(struct rewrite *rw, const struct bind *bind, const struct volume *volume)
{
    bool projected = text_is(volume->plugin, "projected");
    if (text_is(volume->plugin, "empty-dir")) {
        plan_empty_dir(rw, bind, volume);
    } else if (text_is(volume->plugin, "configmap") || text_is(volume->plugin, "downward-api")) {
        plan_host_mount(rw, bind, false);
    } else if (projected && text_after(volume->name, "kube-api-access-") &&
               text_is(bind->shown, "/var/run/secrets/kubernetes.io/serviceaccount")) {
        judge_token(rw, bind);
    } else if (projected || text_is(volume->plugin, "secret")) {
        /* Nothing on the node says what a projected volume was made from. */
        if (rw->profile->secret_volumes)
            plan_host_mount(rw, bind, false);
        else
            drop_mount(rw, bind->shown, "an operator can set mounts.secret_volumes", "%s is a %s",
                       volume->name,
                       projected ? "projected volume, which may hold secrets" : "Secret volume");
    } else if (rw->profile->persistent_volumes) {
        plan_host_mount(rw, bind, bind->write);
    } else {
        drop_mount(rw, bind->shown, "an operator can set mounts.persistent_volumes",
                   "%s is a persistent volume", volume->name);
    }
}

/* Its path names a volume, but two kinds of volume can share a name. So ask where it really is. */
static void judge_subpath(struct rewrite *rw, const struct bind *bind, const char *pod,
                          const char *name)
{
    static const char *const plugins[] = { "empty-dir", "configmap", "downward-api", "secret",
                                           "projected", "csi",       "local-volume", "nfs" };
    for (size_t i = 0; i < LENGTH(plugins); i++) {
        const char *path =
            arena_printf(rw->arena, "%s/volumes/" PLUGIN_PREFIX "%s/%s%s", pod, plugins[i], name,
                         text_is(plugins[i], "csi") ? "/mount" : "");
        struct source_facts whole;
        if (rw->facts->inspect(rw->facts->context, path, &whole) < 0 || !text_is(whole.path, path))
            continue;
        const char *subpath = located_within(rw, &bind->source, &whole);
        if (subpath) {
            judge_volume(rw, bind, &(struct volume){ plugins[i], name, subpath });
            return;
        }
    }
    judge_alias(rw, bind);
}

/* Returns their number, which is past COMPONENTS_MAX if there are too many. */
static size_t split(struct arena *arena, const char *path, const char *components[COMPONENTS_MAX])
{
    struct span rest = span_of_text(path), component;
    size_t count = 0;
    while (count < COMPONENTS_MAX && span_take_field(&rest, '/', &component))
        components[count++] = arena_copy(arena, component.data, component.size);
    return count + (rest.size > 0);
}

/* containerd mounts each at <state>/image-volumes/<sandbox's id>/<digest>. That id is random, and
 * made after the pod's volumes were named, so no hostPath can imitate it. */
static bool is_image_volume(const struct rewrite *rw, const struct source_facts *source)
{
    const char *marker = arena_printf(rw->arena, "/image-volumes/%s/", rw->plan.pod_id);
    const char *found = strstr(source->path, marker);
    if (!found || !is_long_id(rw->plan.pod_id))
        return false;
    const char *end = strchrnul(found + strlen(marker), '/');
    const char *path = arena_copy(rw->arena, source->path, (size_t)(end - source->path));
    struct source_facts top;
    return rw->facts->inspect(rw->facts->context, path, &top) >= 0 && top.mount_root &&
           top.mount_id == source->mount_id;
}

bool judge_pod_path(struct rewrite *rw, const struct bind *bind)
{
    if (rw->plan.role == ROLE_MEMBER && is_image_volume(rw, &bind->source)) {
        plan_host_mount(rw, bind, false);
        return true;
    }
    if (rw->plan.role != ROLE_MEMBER || !rw->plan.pod_uid)
        return false;
    const char *path = bind->source.path;
    const char *marker = arena_printf(rw->arena, "/pods/%s/", rw->plan.pod_uid);
    const char *found = strstr(path, marker);
    if (!found)
        return false;
    const char *rest = found + strlen(marker), *part[COMPONENTS_MAX] = { "", "", "", "" };
    size_t count = split(rw->arena, rest, part);
    const char *plugin = count >= 3 ? text_after(part[1], PLUGIN_PREFIX) : NULL;

    if (count == 3 && text_is(part[0], "containers") && bind->source.type == S_IFREG)
        plan_mount(rw, (struct planned_mount){ MOUNT_TERMINATION_LOG, bind->destination,
                                               "termination-log", .handle = bind->source.handle,
                                               .write = true });
    else if (plugin && text_is(part[0], "volumes") && count == (text_is(plugin, "csi") ? 4 : 3))
        judge_volume(rw, bind, &(struct volume){ plugin, part[2] });
    else if (count == 4 && text_is(part[0], "volume-subpaths"))
        judge_subpath(rw, bind, arena_copy(rw->arena, path, (size_t)(rest - path) - 1), part[1]);
    else
        return false;
    return true;
}
