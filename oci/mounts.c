/* Sorts the caller's mounts. No option, type or source of theirs is copied to the new spec. */
#include "oci/mounts.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

enum {
    CALLER_MOUNTS_MAX = 1024,
    OWNER_ID_MIN = 12 /* a shorter id could be any directory's name */
};

struct mount_request {
    const char *destination, *source, *type; /* the paths are clean */
    const struct json *options;
    bool bind, write, noexec;
};

static struct mount_request read_request(const struct rewrite *rw, const struct json *mount)
{
    const char *source = json_get_string(mount, "source") ?: "";
    struct mount_request request = {
        .destination = path_clean(rw->arena, json_get_string(mount, "destination")),
        .source = path_from(rw->arena, rw->facts->bundle, source),
        .type = json_get_string(mount, "type") ?: "",
    };
    const struct json *options = json_get(mount, "options");
    request.bind =
        text_is(request.type, "bind") || list_has(options, "bind") || list_has(options, "rbind");
    request.write = !list_has(options, "ro") && !list_has(options, "rro");
    request.options = options;
    JSON_FOREACH(option, options)
        if (text_in(option->text, (const char *[]){ "exec", "rexec", "noexec", "rnoexec", NULL }))
            request.noexec = strstr(option->text, "no");
    return request;
}

/* The value of the last option that starts with `prefix`, or NULL. */
static const char *find_option(const struct mount_request *request, const char *prefix)
{
    const char *value = NULL;
    JSON_FOREACH(option, request->options)
        value = text_after(option->text, prefix) ?: value;
    return value;
}

static void drop_option(struct rewrite *rw, const struct mount_request *request, const char *prefix)
{
    const char *value = find_option(request, prefix);
    if (value)
        note(rw, ASKED, request->destination, NULL,
             "dropped the option %s%.40s of mount %s: it is not supported", prefix, value,
             request->destination);
}

/* The size that Docker, containerd and Podman give /dev, /dev/shm and /run unasked. */
static bool is_usual_size(const struct mount_request *request, uint64_t size)
{
    return (size == 64 * MIB || size == 64000 * KIB) &&
           text_in(request->destination, (const char *[]){ "/dev", "/dev/shm", "/run", NULL });
}

/* 0 if scratch's limit is the only one. */
static uint64_t find_size(struct rewrite *rw, const struct mount_request *request)
{
    const char *text = find_option(request, "size=");
    uint64_t size = 0;
    bool known = !text || parse_size(text, &size);
    struct source_facts source;
    /* Podman, and Docker for a shared ipc namespace, make /dev/shm themselves. */
    if (request->bind && text_is(request->destination, "/dev/shm") &&
        rw->facts->inspect(rw->facts->context, request->source, &source) >= 0)
        size = source.size;
    size = is_usual_size(request, size) ? 0 : size_within_scratch(rw, size);
    /* Scratch never gets a share back, and a pod's container can restart for ever. */
    if (known &&
        (size == 0 || (rw->plan.role == ROLE_ALONE && !text_is(request->destination, "/dev"))))
        return size;
    drop_option(rw, request, "size=");
    return 0;
}

static uint32_t find_number(struct rewrite *rw, const struct mount_request *request,
                            const char *prefix, int base, uint32_t fallback)
{
    const char *text = find_option(request, prefix);
    char *end;
    unsigned long number = text ? strtoul(text, &end, base) : 0;
    if (text && isdigit((unsigned char)text[0]) && !*end && number < UINT32_MAX)
        return (uint32_t)number;
    drop_option(rw, request, prefix);
    return fallback;
}

/* What would be root's belongs to whoever stands in for root. */
static const struct ownership *read_ownership(struct rewrite *rw,
                                              const struct mount_request *request)
{
    if (!find_option(request, "mode=") && !find_option(request, "uid=") &&
        !find_option(request, "gid="))
        return NULL;
    const struct json *user = json_get(rw->process, "user");
    struct ownership *ownership = arena_new(rw->arena, struct ownership);
    ownership->uid = find_number(rw, request, "uid=", 10, 0);
    ownership->gid = find_number(rw, request, "gid=", 10, 0);
    ownership->mode = find_number(rw, request, "mode=", 8, 01777) & 03777;
    if (ownership->uid == json_get_uint(user, "uid", 0))
        ownership->uid = rw->plan.uid;
    if (ownership->gid == json_get_uint(user, "gid", 0))
        ownership->gid = rw->plan.gid;
    return ownership;
}

/* A tmpfs or an anonymous volume. */
static struct planned_mount read_scratch(struct rewrite *rw, const struct mount_request *request,
                                         const char *destination)
{
    struct planned_mount mount = { MOUNT_SCRATCH,
                                   destination,
                                   .handle = -1,
                                   .write = request->write,
                                   .sticky = !request->bind,
                                   .tmpfs = !request->bind,
                                   .noexec = request->noexec };
    if (request->write) {
        mount.size = find_size(rw, request);
        mount.ownership = read_ownership(rw, request);
    } else if (!request->bind && !list_has(request->options, "tmpcopyup")) {
        mount.kind = MOUNT_EMPTY_DIRECTORY;
    }
    return mount;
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
static bool take_name_file(struct rewrite *rw, const struct mount_request *request)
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
static bool is_plumbing(const struct rewrite *rw, const struct mount_request *request)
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

/* The sandbox has its own of these, to which only some of the caller's options apply. */
static void judge_plumbing(struct rewrite *rw, const struct mount_request *request)
{
    const char *path = request->destination;
    if (rw->plan.role == ROLE_POD || text_is(path, request->source))
        return;
    if (text_is(path, "/dev/shm")) {
        struct planned_mount shm = read_scratch(rw, request, path);
        shm.kind = MOUNT_SHARED;
        shm.name = "shm";
        shm.sticky = true;
        plan_mount(rw, shm);
    } else if (text_is(path, "/dev")) {
        find_size(rw, request);
    } else if (text_is(request->type, "tmpfs") && !path_within(path, "/sys/fs/cgroup") &&
               !text_is(path, "/sys/fs/selinux")) {
        drop_mount(rw, path, NULL, "nothing can be mounted there");
    } else if (text_is(request->type, "proc")) {
        drop_option(rw, request, "hidepid=");
        drop_option(rw, request, "subset=");
        if (!request->write)
            drop_option(rw, request, "ro");
    }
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

static int judge_bind(struct rewrite *rw, const struct mount_request *request,
                      const char *destination)
{
    struct bind bind = { request->destination, destination, .write = request->write,
                         .noexec = request->noexec };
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

static int judge_mount(struct rewrite *rw, const struct mount_request *request)
{
    const char *shown = request->destination, *destination;
    if (is_plumbing(rw, request)) {
        judge_plumbing(rw, request);
        return 0;
    }
    if (take_name_file(rw, request))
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
    } else {
        plan_scratch(rw, shown, read_scratch(rw, request, destination));
    }
    return 0;
}

int pass_mounts(struct rewrite *rw)
{
    static const char *const unsupported[] = { "nosymfollow", "rnosymfollow",
                                               "nr_inodes=", "nr_blocks=" };
    const struct json *mounts = json_get(rw->spec, "mounts");
    if (mounts && mounts->count > CALLER_MOUNTS_MAX)
        return fail(rw->err, -E2BIG, "the spec has more than %d mounts", CALLER_MOUNTS_MAX);
    JSON_FOREACH(mount, mounts) {
        if (strlen(json_get_string(mount, "destination")) >= PATH_MAX ||
            strlen(json_get_string(mount, "source") ?: "") >= PATH_MAX)
            return fail(rw->err, -ENAMETOOLONG, "a mount's path is longer than %d bytes", PATH_MAX);
        struct mount_request request = read_request(rw, mount);
        for (size_t i = 0; i < LENGTH(unsupported); i++)
            drop_option(rw, &request, unsupported[i]);
        if (json_first(json_get(mount, "uidMappings")) ||
            json_first(json_get(mount, "gidMappings")))
            note(rw, ASKED, request.destination, NULL,
                 "dropped the id mappings of mount %s: they are not supported",
                 request.destination);
        int r = judge_mount(rw, &request);
        if (r < 0)
            return r;
    }
    return 0;
}
