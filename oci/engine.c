/* Which engine is calling, the container's place in a pod, and what the engine sends along:
 * annotations, a hostname and hooks. */
#include <ctype.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/pass.h"

#define CRI "io.kubernetes.cri."
#define HEX "0123456789abcdef"

enum {
    LONG_ID_SIZE = 64,
    ID_SIZE_MAX = 128,
    HOSTNAME_SIZE_MAX = 64
};

bool is_long_id(const char *text)
{
    return strspn(text, HEX) == LONG_ID_SIZE && !text[LONG_ID_SIZE];
}

static bool is_plain_name(const char *text, size_t most)
{
    return text && isalnum((unsigned char)text[0]) && strlen(text) <= most &&
           span_is_alnum(span_of_text(text), "._-");
}

/* Engines end the cgroup's name with the id, so a saved spec can be explained under any name. */
static const char *find_engine_id(const struct rewrite *rw)
{
    const char *path = rw->plan.cgroups_path ?: "";
    size_t size = strlen(path);
    if (size >= LONG_ID_SIZE && is_long_id(path + size - LONG_ID_SIZE))
        return path + size - LONG_ID_SIZE;
    return rw->facts->id;
}

static bool is_docker(const struct rewrite *rw)
{
    if (!is_long_id(rw->engine_id))
        return false;
    if (text_is(path_name(path_parent(rw->arena, rw->facts->bundle)), "moby"))
        return true;
    const char *own = arena_printf(rw->arena, "/containers/%s/hostname", rw->engine_id);
    JSON_FOREACH(mount, json_get(rw->spec, "mounts"))
        if (text_ends_with(json_get_string(mount, "source") ?: "", own))
            return true;
    return false;
}

/* With --rootfs, Podman's root is a directory of the caller's, which others may be using. */
static bool has_podman_root(const struct rewrite *rw)
{
    const char *root = json_get_string(json_get(rw->spec, "root"), "path");
    return text_ends_with(root, "/merged") || is_long_id(path_name(root));
}

/* Podman's caller can replace the annotation that names it, but cannot move its bundle, which is
 * STORE/DRIVER-containers/ID/userdata. */
static const char *find_podman_store(const struct rewrite *rw)
{
    const char *container = path_parent(rw->arena, rw->facts->bundle);
    const char *all = path_parent(rw->arena, container);
    bool podman = text_is(path_name(rw->facts->bundle), "userdata") &&
                  is_long_id(path_name(container)) && text_ends_with(all, "-containers");
    return podman ? path_parent(rw->arena, all) : NULL;
}

static const char *label(const struct rewrite *rw, const char *annotation)
{
    const char *text = json_get_string(rw->annotations, annotation);
    return text ? arena_printf(rw->arena, "%.255s", text) : NULL;
}

static void name_pod_container(struct rewrite *rw)
{
    const char *space = label(rw, CRI "sandbox-namespace"), *pod = label(rw, CRI "sandbox-name");
    const char *container = label(rw, CRI "container-name");
    if (space && pod) {
        rw->plan.pod = (struct pod_name){ space, pod };
        rw->plan.name =
            arena_printf(rw->arena, "%s/%s%s%s", space, pod, container ? "/" : "", container ?: "");
    }
    rw->plan.image = label(rw, CRI "image-name") ?: label(rw, CRI "podsandbox.image-name");
}

static int join_pod(struct rewrite *rw, const char *type)
{
    const char *pod_id = json_get_string(rw->annotations, CRI "sandbox-id");
    const char *pod_uid = json_get_string(rw->annotations, CRI "sandbox-uid");
    if (rw->podman || rw->podman_store || rw->plan.engine != ENGINE_NONE)
        return fail(rw->err, -EINVAL,
                    "only containerd may set the annotation " CRI "container-type");
    if (text_is(type, "sandbox")) {
        if (pod_id && !text_is(pod_id, rw->facts->id))
            return fail(rw->err, -EINVAL, CRI "sandbox-id names another sandbox than this one");
        rw->plan.role = ROLE_POD;
    } else if (text_is(type, "container")) {
        if (!is_plain_name(pod_id, ID_SIZE_MAX) || text_is(pod_id, rw->facts->id))
            return fail(rw->err, -EINVAL, CRI "sandbox-id must be the id of a pod's sandbox");
        rw->plan.role = ROLE_MEMBER;
        rw->plan.pod_id = pod_id;
    } else {
        return fail(rw->err, -EINVAL, CRI "container-type must be sandbox or container");
    }
    if (pod_uid && !is_plain_name(pod_uid, ID_SIZE_MAX))
        return fail(rw->err, -EINVAL, CRI "sandbox-uid is not a pod's uid");
    rw->plan.pod_uid = pod_uid;
    rw->plan.engine = ENGINE_CRI;
    name_pod_container(rw);
    return 0;
}

int pass_engine(struct rewrite *rw)
{
    const char *cgroup = json_get_string(rw->platform, "cgroupsPath");
    rw->plan.cgroups_path = cgroup && cgroup[0] ? cgroup : NULL;
    rw->engine_id = find_engine_id(rw);
    rw->podman_store = find_podman_store(rw);
    rw->plan.image = label(rw, "org.opencontainers.image.ref.name");
    const char *manager = json_get_string(rw->annotations, "io.container.manager");
    if (is_docker(rw)) {
        rw->plan.engine = ENGINE_DOCKER;
    } else if (text_is(manager, "libpod")) {
        rw->podman = true;
        rw->plan.engine = has_podman_root(rw) ? ENGINE_PODMAN : ENGINE_NONE;
    } else if (text_is(manager, "cri-o")) {
        /* Podman sets CRI-O's other annotations too. */
        return fail(rw->err, -ENOTSUP,
                    "CRI-O is not supported: its pods' containers cannot share a sandbox (use "
                    "containerd on this node)");
    }
    const char *type = json_get_string(rw->annotations, CRI "container-type");
    return type ? join_pod(rw, type) : 0;
}

/* None is passed on: to runsc they outrank its flags, and can join any sandbox. */
int pass_annotations(struct rewrite *rw)
{
    static const char *const ours[] = { "runmoat.time", "runmoat.output", "runmoat.allow", NULL };
    JSON_FOREACH(annotation, rw->annotations) {
        const char *key = annotation->key;
        if (text_after(key, "dev.gvisor."))
            note(rw, ASKED, key, NULL, "dropped annotation %s: it would reconfigure gVisor", key);
        else if (text_after(key, "runmoat.") && !text_in(key, ours))
            note(rw, ASKED, key, NULL,
                 "ignored annotation %s: only runmoat.time, runmoat.output and runmoat.allow are "
                 "known",
                 key);
    }
    return 0;
}

int pass_hostname(struct rewrite *rw)
{
    const char *given = json_get_string(rw->spec, "hostname");
    if (given && given[0] && !is_plain_name(given, HOSTNAME_SIZE_MAX))
        note(rw, ASKED, "hostname", NULL,
             "replaced the hostname: it must be at most %d letters, digits, dots and dashes",
             HOSTNAME_SIZE_MAX);
    /* A member's spec has none, since it shares its pod's. */
    if (!given && rw->plan.role == ROLE_MEMBER)
        given = caller_variable(rw, "HOSTNAME");
    rw->plan.hostname = is_plain_name(given, HOSTNAME_SIZE_MAX) ? given : "sandbox";
    json_add_string(rw->plan.spec, "hostname", rw->plan.hostname);
    return 0;
}

/* Docker before 28 runs itself again to attach its network. */
static bool is_network_hook(const struct rewrite *rw, const struct json *hook)
{
    struct span path = span_of_text(json_get_string(hook, "path"));
    uint64_t pid;
    return rw->plan.engine == ENGINE_DOCKER &&
           text_is(json_as_string(json_first(json_get(hook, "args"))), "libnetwork-setkey") &&
           span_accept(&path, "/proc/") && span_take_decimal(&path, &pid) && span_is(path, "/exe");
}

static void judge_hook(struct rewrite *rw, const char *stage, const struct json *hook)
{
    const char *path = json_get_string(hook, "path");
    bool early = text_is(stage, "prestart") || text_is(stage, "createRuntime");
    if (early && !rw->plan.network_hook && is_network_hook(rw, hook)) {
        struct engine_hook *kept = arena_new(rw->arena, struct engine_hook);
        *kept = (struct engine_hook){ path, json_as_strings(rw->arena, json_get(hook, "args")),
                                      json_as_strings(rw->arena, json_get(hook, "env")) };
        rw->plan.network_hook = rw->plan.host_network ? NULL : kept;
    } else if (text_after(path_name(path), "nvidia-container-")) {
        note(rw, ASKED, "gpus", NULL, "dropped the GPUs: a sandbox gets no host device");
    } else {
        note(rw, ASKED, path, NULL, "dropped %s hook %s: it would run on the host", stage, path);
    }
}

/* nerdctl lists a container's networks in an annotation, and attaches them in a hook. */
static bool needs_nerdctls_hook(const struct rewrite *rw)
{
    const char *networks = json_get_string(rw->annotations, "nerdctl/networks");
    return networks && !text_is(networks, "[\"none\"]") && !rw->plan.host_network &&
           !rw->plan.network_path && profile_uses_network(rw->profile);
}

int pass_hooks(struct rewrite *rw)
{
    static const char *const stages[] = { "prestart",       "createRuntime", "createContainer",
                                          "startContainer", "poststart",     "poststop" };
    if (needs_nerdctls_hook(rw))
        return fail(rw->err, -ENOTSUP,
                    "nerdctl's networks are not supported: a hook attaches them, which would run "
                    "on the host (use --network=none, or --network=host for the profile's egress)");
    for (size_t i = 0; i < LENGTH(stages); i++)
        JSON_FOREACH(hook, json_get(json_get(rw->spec, "hooks"), stages[i]))
            judge_hook(rw, stages[i], hook);
    return 0;
}
