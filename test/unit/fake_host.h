/* A made-up host and image, for the rewriter's unit tests and fuzz target. */
#pragma once

#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/rewrite.h"

#define FAKE_ID "c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1c1"
#define FAKE_POD "/var/lib/kubelet/pods/11111111-2222-3333-4444-555555555555"
#define FAKE_SANDBOX "d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2d2"
#define FAKE_IMAGES "/run/containerd/io.containerd.grpc.v1.cri/image-volumes/"
#define FAKE_VOLUMES FAKE_POD "/volumes/kubernetes.io~"

/* Each row covers what is beneath it. Anything else is a directory, unless it is named "absent".
 * All is root's, and open to anyone unless it is named "private". */
static const struct fake_object {
    const char *path;
    mode_t type;
    const char *link, *bind; /* what it leads to, as a symbolic link or as a bind mount */
} fake_objects[] = {
    { "/run/docker.sock", S_IFSOCK },
    { "/srv/tasks/app.sock", S_IFSOCK },
    { "/srv/engine/docker.sock", S_IFSOCK },
    { "/srv/tasks/disk", S_IFBLK },
    { "/srv/tasks/link", .link = "/home/me" },
    { "/srv/tasks/run", .bind = "/run" },
    { "/bundle/rootfs/bin/sh", S_IFREG },
    { "/var/lib/docker/volumes/bound/_data", .bind = "/home/me" },
    { FAKE_IMAGES FAKE_SANDBOX "/mounted", .bind = "/image" },
    { FAKE_IMAGES FAKE_ID "/mounted", .bind = "/image" },
    { FAKE_POD "/containers/app/1a2b", S_IFREG },
    { FAKE_POD "/containers/app/link", .link = "/home/me" },
    { FAKE_POD "/volume-subpaths/config/app/0", .bind = FAKE_VOLUMES "configmap/config/a" },
    { FAKE_POD "/volume-subpaths/config/app/1", .bind = "/home/me" },
    { FAKE_POD "/volume-subpaths/keys/app/2", .bind = FAKE_VOLUMES "secret/keys/a" },
    { FAKE_POD "/volume-subpaths/work/app/3", .bind = FAKE_VOLUMES "empty-dir/work/a" },
};

static inline const char *fake_follow(struct arena *arena, const char *path, const char *from,
                                      const char *to)
{
    const char *rest = to ? path_within(path, from) : NULL;
    return rest ? path_clean(arena, path_from(arena, to, rest)) : path;
}

static inline int fake_resolve_source(void *arena, const char *path, struct source_facts *ret)
{
    *ret = (struct source_facts){ path_clean(arena, path), S_IFDIR, .handle = 1000,
                                  .mode = strstr(path, "private") ? 0700 : 0777 };
    for (size_t i = 0; i < LENGTH(fake_objects); i++) {
        const struct fake_object *object = &fake_objects[i];
        ret->path = fake_follow(arena, ret->path, object->path, object->link);
        if (text_is(ret->path, object->path)) {
            ret->type = object->type ?: S_IFDIR;
            ret->mount_root = object->bind;
        }
    }
    return strstr(path, "absent") ? -ENOENT : 0;
}

static inline const char *fake_locate(void *arena, const struct source_facts *source)
{
    const char *path = source->path;
    for (size_t i = 0; i < LENGTH(fake_objects); i++)
        path = fake_follow(arena, path, fake_objects[i].path, fake_objects[i].bind);
    return path;
}

static inline int fake_resolve_destination(void *arena, UNUSED const char *rootfs, const char *path,
                                           const char **ret)
{
    path = fake_follow(arena, path_clean(arena, path), "/var/run", "/run");
    *ret = fake_follow(arena, path, "/trap", GUEST_DIRECTORY);
    return 0;
}

static inline int fake_resolve_through_mounts(void *arena, const struct plan *plan,
                                              const char *path, const char **ret)
{
    return fake_resolve_destination(arena, plan->rootfs, path, ret);
}

static inline const char *fake_find_home(UNUSED void *arena, UNUSED const char *rootfs, uid_t uid)
{
    return uid == 0 ? "/root" : uid == 1000 ? "/home/app" : uid == 1 ? "/usr/sbin" : NULL;
}

static inline bool fake_in_image_group(UNUSED void *arena, UNUSED const char *rootfs,
                                       UNUSED uid_t uid, gid_t gid)
{
    return gid == 0 || gid == 10;
}

static inline bool fake_is_host_network(UNUSED void *arena, const char *path)
{
    return text_is(path, "/proc/1/ns/net");
}

static inline bool fake_can_swap_owner(UNUSED void *arena, const struct source_facts *source,
                                       UNUSED uid_t uid, UNUSED gid_t gid)
{
    return !strstr(source->path, "nfs");
}

static inline const struct json *fake_find_pod_context(UNUSED void *arena, UNUSED const char *id)
{
    return NULL;
}

static inline struct host_facts fake_host(struct arena *arena)
{
    return (struct host_facts){
        .id = FAKE_ID,
        .bundle = "/bundle",
        .state_root = "/state",
        .stage = "/stage",
        .open_files_max = 2048,
        .random = "key",
        .context = arena,
        .resolve_source = fake_resolve_source,
        .resolve_destination = fake_resolve_destination,
        .resolve_through_mounts = fake_resolve_through_mounts,
        .find_home = fake_find_home,
        .in_image_group = fake_in_image_group,
        .inspect = fake_resolve_source,
        .locate = fake_locate,
        .is_host_network = fake_is_host_network,
        .can_swap_owner = fake_can_swap_owner,
        .find_pod_context = fake_find_pod_context,
    };
}
