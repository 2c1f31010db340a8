/* Sorts the caller's mounts. No option, type or source of theirs reaches the new spec. */
#include "oci/mounts.h"

#include <limits.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"

enum {
    CALLER_MOUNTS_MAX = 1024,
    OWNER_ID_MIN = 12 /* a shorter id could be any directory's name */
};

struct request {
    const char *destination, *source, *type; /* the paths are clean */
    bool bind, write;
};

static struct request read_request(const struct rewrite *rw, const struct json *mount)
{
    const char *source = json_get_string(mount, "source") ?: "";
    struct request request = {
        .destination = path_clean(rw->arena, json_get_string(mount, "destination")),
        .source = path_from(rw->arena, rw->facts->bundle, source),
        .type = json_get_string(mount, "type") ?: "",
    };
    const struct json *options = json_get(mount, "options");
    request.bind =
        text_is(request.type, "bind") || list_has(options, "bind") || list_has(options, "rbind");
    request.write = !list_has(options, "ro") && !list_has(options, "rro");
    return request;
}

/* An engine keeps a container's files under an id, which the caller could not know beforehand. */
static bool is_engines_own(const struct rewrite *rw, const char *source)
{
    const char *owners[] = { rw->engine_id, rw->plan.pod_id, rw->plan.pod_uid };
    for (size_t i = 0; i < LENGTH(owners) && !strstr(source, "/../"); i++)
        if (owners[i] && strlen(owners[i]) >= OWNER_ID_MIN &&
            strstr(source, arena_printf(rw->arena, "/%s/", owners[i])))
            return true;
    return false;
}

/* The runtime writes these three files afresh. It reads the engine's only for checked fields. */
static bool take_name_file(struct rewrite *rw, const struct request *request)
{
    static const char *const files[] = { "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", NULL };
    const char *path = request->destination, *name = path_name(request->source);
    if (!text_in(path, files))
        return false;
    bool own = is_engines_own(rw, request->source) && !strstr(request->source, "/volumes/") &&
               (text_is(name, path_name(path)) || text_is(name, "etc-hosts"));
    bool hosts_own = rw->plan.host_network && text_is(request->source, path);
    if (!own && !hosts_own) {
        drop_mount(rw, path, NULL, "runmoat writes that file itself");
        return true;
    }
    if (text_is(path, "/etc/resolv.conf"))
        rw->plan.resolv_source = request->source;
    else if (own && text_is(path, "/etc/hosts"))
        rw->plan.hosts_source = request->source;
    note(rw, BY_DEFAULT, path, NULL, "replaced the engine's %s with a generated one", path);
    return true;
}

/* What engines mount in every container, and the sandbox has of its own or does without. */
static bool is_plumbing(const struct rewrite *rw, const struct request *request)
{
    static const char *const kernel_types[] = { "proc",    "sysfs",    "devpts", "mqueue", "cgroup",
                                                "cgroup2", "devtmpfs", "tmpfs",  NULL };
    static const char *const engine_files[] = { "/dev/shm",    "/run/.containerenv", "/run/secrets",
                                                "/etc/passwd", "/etc/group",         NULL };
    const char *path = request->destination;
    if (!request->bind)
        return text_in(request->type, kernel_types) && !strstr(path, "/shm/") &&
               (path_within(path, "/proc") || path_within(path, "/sys") ||
                path_within(path, "/dev"));
    if (text_is(path, rw->init_mount))
        return true;
    /* The host's ipc namespace brings these, and has had its line. */
    if (text_is(path, request->source) &&
        (text_is(path, "/dev/shm") || text_is(path, "/dev/mqueue")))
        return !caller_namespace(rw, "ipc");
    return text_in(path, engine_files) && is_engines_own(rw, request->source) &&
           !strstr(request->source, "/volume");
}

/* Docker's and Podman's <data>/volumes/<id>/_data, and containerd's <container>/volumes/<id>. */
static bool is_anonymous_volume(const struct rewrite *rw, const char *source)
{
    if (text_is(path_name(source), "_data"))
        source = path_parent(rw->arena, source);
    else if (!is_engines_own(rw, source))
        return false;
    return is_long_id(path_name(source)) &&
           text_is(path_name(path_parent(rw->arena, source)), "volumes");
}

static int judge_bind(struct rewrite *rw, const struct request *request, const char *destination)
{
    struct bind bind = { request->destination, destination, .write = request->write };
    int r = rw->facts->resolve_source(rw->facts->context, request->source, &bind.source);
    if (r < 0 && find_mount_rule(rw->profile, path_clean(rw->arena, request->source)))
        return fail(rw->err, -EINVAL, "cannot open %.500s, to mount it at %.500s: %s",
                    request->source, bind.shown, error_describe(r));
    if (r < 0)
        drop_mount(rw, bind.shown, ALLOW_REMEDY, "%s is a host path", request->source);
    else if (!judge_pod_path(rw, &bind))
        judge_host_path(rw, &bind);
    return 0;
}

static int judge_mount(struct rewrite *rw, const struct request *request)
{
    const char *shown = request->destination, *destination;
    if (is_plumbing(rw, request) || take_name_file(rw, request))
        return 0;
    if (rw->plan.role == ROLE_POD) {
        note(rw, request->bind ? ASKED : BY_DEFAULT, shown, NULL,
             "dropped mount %s: a pod's pause container gets none", shown);
        return 0;
    }
    const char *problem = check_destination(rw, shown, &destination);
    if (problem) {
        drop_mount(rw, shown, NULL, "%s", problem);
    } else if (request->bind && !is_anonymous_volume(rw, request->source)) {
        return judge_bind(rw, request, destination);
    } else if (!request->bind && !text_is(request->type, "tmpfs")) {
        drop_mount(rw, shown, NULL, "the type \"%.40s\" is not supported", request->type);
    } else if (!request->write) {
        drop_mount(rw, shown, NULL, "a read-only tmpfs or anonymous volume is not supported");
    } else {
        plan_scratch(rw, shown, destination, !request->bind);
    }
    return 0;
}

int pass_mounts(struct rewrite *rw)
{
    const struct json *mounts = json_get(rw->spec, "mounts");
    if (mounts && mounts->count > CALLER_MOUNTS_MAX)
        return fail(rw->err, -E2BIG, "the spec has more than %d mounts", CALLER_MOUNTS_MAX);
    JSON_FOREACH(mount, mounts) {
        if (strlen(json_get_string(mount, "destination")) >= PATH_MAX ||
            strlen(json_get_string(mount, "source") ?: "") >= PATH_MAX)
            return fail(rw->err, -ENAMETOOLONG, "a mount's path is longer than %d bytes", PATH_MAX);
        struct request request = read_request(rw, mount);
        int r = judge_mount(rw, &request);
        if (r < 0)
            return r;
    }
    return 0;
}
