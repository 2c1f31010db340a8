#include "shim/bundle.h"

#include <inttypes.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "shim/facts.h"

static int plan_bundle(const struct invocation *call, const struct profile *profile, const char *id,
                       const char *path, const struct json *spec, const char *random,
                       struct bundle *ret, struct error *err)
{
    FREED char *real = realpath(path, NULL);
    if (!real)
        return fail(err, -EINVAL, "cannot open the bundle %s: %s", path, error_describe(errno));
    struct host_facts facts = {
        .id = id,
        .bundle = arena_strdup(call->arena, real),
        .state_root = call->root,
        .workspace = call->workspace,
        .random = random,
        .stage = arena_printf(call->arena, STAGE_DIRECTORY "/containers/%s", id),
    };
    facts_open(call->arena, &facts);
    struct plan plan = { 0 };
    int r = rewrite_spec(call->arena, spec, profile, &facts, &plan, err);
    facts_close(&facts, plan.spec ? &plan : NULL);
    if (!plan.spec) /* a job's caller knows of no bundle */
        return call->workspace ? r : fail_within(err, r, "bundle %s", facts.bundle);
    *ret = (struct bundle){ facts.bundle, spec, plan, plan.rootfs_handle };
    return r;
}

int bundle_from_spec(const struct invocation *call, const struct profile *profile, const char *id,
                     const char *path, const struct json *spec, struct bundle *ret,
                     struct error *err)
{
    uint64_t bits[2];
    arc4random_buf(bits, sizeof(bits));
    const char *random = arena_printf(call->arena, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return plan_bundle(call, profile, id, path, spec, random, ret, err);
}

static int read_spec(struct arena *arena, const char *path, struct json **ret, struct error *err)
{
    int r =
        json_load(arena, AT_FDCWD, path_from(arena, path, "config.json"), SPEC_SIZE_MAX, ret, err);
    return r == -EPERM ? -EACCES : r;
}

/* Docker tells a runtime neither the image nor the name, but keeps both beside the hosts file. They
 * are only for the record and notices, so any failure leaves them unknown. */
static void read_docker_labels(struct arena *arena, const char *id, struct plan *plan)
{
    ARENA(temporary);
    if (plan->engine != ENGINE_DOCKER || !plan->hosts_source ||
        !text_ends_with(plan->hosts_source, arena_printf(&temporary, "/containers/%s/hosts", id)))
        return;
    const char *directory = path_parent(&temporary, plan->hosts_source);
    struct json *config;
    struct error ignored;
    if (json_load(&temporary, AT_FDCWD, path_from(&temporary, directory, "config.v2.json"),
                  SPEC_SIZE_MAX, &config, &ignored) < 0)
        return;
    const char *image = json_get_string(json_get(config, "Config"), "Image");
    const char *name = text_after(json_get_string(config, "Name"), "/");
    /* The classic builder names the image by its digest, and turns its health check off. */
    const struct json *check =
        json_get(json_get(json_get(config, "Config"), "Healthcheck"), "Test");
    if (text_after(image, "sha256:"))
        JSON_FOREACH(word, check)
            plan->builds |= text_is(word->text, "NONE");
    if (image)
        plan->image = arena_printf(arena, "%.255s", image);
    if (name)
        plan->name = arena_printf(arena, "%.255s", name);
}

/* Podman's bundle is STORE/DRIVER-containers/ID/userdata, and its lists are beside the ID. */
static void read_podman_name(struct arena *arena, const char *id, const char *bundle,
                             struct plan *plan)
{
    static const char *const lists[] = { "volatile-containers.json", "containers.json" };
    ARENA(temporary);
    if (!text_ends_with(bundle, arena_printf(&temporary, "-containers/%s/userdata", id)))
        return;
    const char *directory = path_parent(&temporary, path_parent(&temporary, bundle));
    for (size_t i = 0; i < LENGTH(lists) && !plan->name; i++) {
        struct json *list;
        struct error ignored;
        if (json_load(&temporary, AT_FDCWD, path_from(&temporary, directory, lists[i]),
                      SPEC_SIZE_MAX, &list, &ignored) < 0)
            continue;
        JSON_FOREACH(entry, list) {
            const char *name = json_as_string(json_first(json_get(entry, "names")));
            if (name && text_is(json_get_string(entry, "id"), id))
                plan->name = arena_printf(arena, "%.255s", name);
        }
    }
}

static const char *preview_id(const struct json *spec)
{
    const struct json *annotations = json_get(spec, "annotations");
    const char *id = json_get_string(annotations, "io.kubernetes.cri.sandbox-id");
    const char *type = json_get_string(annotations, "io.kubernetes.cri.container-type");
    return id && text_is(type, "sandbox") ? id : "ID";
}

int bundle_identify(struct arena *arena, const char *id, const char *path, struct plan *ret,
                    struct error *err)
{
    struct json *spec;
    FREED char *real = realpath(path, NULL);
    int r = read_spec(arena, path, &spec, err);
    if (r < 0)
        return r;
    const struct host_facts facts = { .id = id ?: preview_id(spec),
                                      .bundle = arena_strdup(arena, real ?: path) };
    return rewrite_identify(arena, spec, &facts, ret, err);
}

int bundle_load(const struct invocation *call, const struct profile *profile, const char *id,
                const char *path, struct bundle *ret, struct error *err)
{
    struct json *spec;
    int r = read_spec(call->arena, path, &spec, err);
    if (r == 0)
        r = bundle_from_spec(call, profile, id, path, spec, ret, err);
    if (r == 0) {
        read_docker_labels(call->arena, id, &ret->plan);
        read_podman_name(call->arena, id, ret->path, &ret->plan);
    }
    return r;
}

int bundle_preview(const struct invocation *call, const struct profile *profile, const char *path,
                   struct bundle *ret, struct error *err)
{
    struct json *spec;
    int r = read_spec(call->arena, path, &spec, err);
    if (r < 0)
        return r;
    return plan_bundle(call, profile, preview_id(spec), path, spec, NULL, ret, err);
}

void bundle_close(struct bundle *bundle)
{
    if (!bundle->plan.spec)
        return;
    for (size_t i = 0; i < bundle->plan.mount_count; i++)
        fd_close(&bundle->plan.mounts[i].handle);
    fd_close(&bundle->rootfs);
    bundle->plan.rootfs_handle = -1;
}
