/* Where mounts may go, which directories are scratch, and the new spec's list of mounts.
 *
 * runsc follows links in a destination. So each is resolved here, in the image, and none may lie
 * in another mount whose links could lead it elsewhere, such as over the launcher. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/mounts.h"
#include "oci/protected.h"
#include "oci/secrets.h"

#define DEFAULT_HOME "/home/sandbox"

void drop_mount(struct rewrite *rw, const char *shown, const char *remedy, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const char *reason = arena_vprintf(rw->arena, format, args);
    va_end(args);
    json_add_string(rw->dropped_mounts, NULL, shown);
    note(rw, ASKED, shown, remedy, "dropped mount %s: %s", shown, reason);
}

static bool is_reserved(const char *path)
{
    if (text_is(path, "/dev/shm") || text_is(path, "/dev/termination-log"))
        return false;
    return text_is(path, "/") || path_within(path, GUEST_DIRECTORY) || path_within(path, "/proc") ||
           path_within(path, "/sys") || path_within(path, "/dev");
}

const char *check_destination(const struct rewrite *rw, const char *path, const char **ret)
{
    *ret = path;
    if (is_reserved(path))
        return "nothing can be mounted there";
    /* The runtime clears the image's links there. */
    if (path_within(path, "/dev"))
        return NULL;
    int r = rw->facts->resolve_destination(rw->facts->context, rw->plan.rootfs, path, ret);
    if (r < 0)
        return arena_printf(rw->arena, "it cannot be followed in the image: %s", error_describe(r));
    if (!utf8_is_valid(span_of_text(*ret)))
        return "the image links it to a name that is not UTF-8";
    if (is_reserved(*ret))
        return arena_printf(rw->arena, "the image links it to %s, where nothing can be mounted",
                            *ret);
    return NULL;
}

struct planned_mount *find_planned(const struct rewrite *rw, const char *destination)
{
    for (size_t i = 0; i < rw->plan.mount_count; i++)
        if (text_is(rw->plan.mounts[i].destination, destination))
            return &rw->plan.mounts[i];
    return NULL;
}

const struct planned_mount *plan_find_base(const struct plan *plan, const char *path)
{
    const struct planned_mount *base = NULL;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct planned_mount *mount = &plan->mounts[i];
        if (mount->bound && mount->kind != MOUNT_PART && path_within(path, mount->destination) &&
            (!base || path_within(mount->destination, base->destination)))
            base = mount;
    }
    return base;
}

int check_mount_count(const struct rewrite *rw)
{
    if (rw->plan.mount_count > MOUNTS_MAX)
        return fail(rw->err, -E2BIG, "the container would have more than %d mounts", MOUNTS_MAX);
    return 0;
}

uint64_t size_within_scratch(const struct rewrite *rw, uint64_t size)
{
    return size < rw->plan.limits.scratch ? size : 0;
}

/* One past the limit is kept, for check_mount_count to refuse. */
void plan_mount(struct rewrite *rw, struct planned_mount mount)
{
    if (!rw->plan.mounts)
        rw->plan.mounts = arena_array(rw->arena, MOUNTS_MAX + 1, sizeof(mount));
    struct planned_mount *earlier = find_planned(rw, mount.destination);
    if (earlier)
        *earlier = mount;
    else if (rw->plan.mount_count <= MOUNTS_MAX)
        rw->plan.mounts[rw->plan.mount_count++] = mount;
}

static bool can_be_directory(const struct rewrite *rw, const char *destination)
{
    struct source_facts found;
    const char *path = arena_printf(rw->arena, "%s%s", rw->plan.rootfs, destination);
    return !path_within(destination, "/dev") &&
           (rw->facts->inspect(rw->facts->context, path, &found) < 0 || found.type == S_IFDIR);
}

/* Only a user who stands in for another needs to be given the image's directories. */
static bool is_kept_as_it_is(const struct rewrite *rw, const char *destination)
{
    struct source_facts found;
    const char *path = arena_printf(rw->arena, "%s%s", rw->plan.rootfs, destination);
    return rw->profile->keep_files && rw->plan.writable_root && !rw->facts->workspace &&
           json_get_uint(json_get(rw->process, "user"), "uid", 0) == rw->plan.uid &&
           rw->facts->inspect(rw->facts->context, path, &found) >= 0;
}

void plan_scratch(struct rewrite *rw, const char *shown, struct planned_mount mount)
{
    if (!can_be_directory(rw, mount.destination)) {
        drop_mount(rw, shown, NULL, "%s is not a directory of the image", mount.destination);
        return;
    }
    if (mount.write)
        note(rw, BY_DEFAULT, shown, NULL, "put %s on scratch", shown);
    mount.sticky = mount.sticky || text_is(shown, "/tmp");
    mount.as_is = !mount.sticky && is_kept_as_it_is(rw, mount.destination);
    plan_mount(rw, mount);
}

/* The closest mount above `destination`, or NULL. */
static const struct planned_mount *find_parent(const struct planned_mount *mounts, size_t count,
                                               const char *destination)
{
    const struct planned_mount *parent = NULL;
    for (size_t i = 0; i < count; i++) {
        const char *rest = path_within(destination, mounts[i].destination);
        if (rest && rest[0] && (!parent || path_within(mounts[i].destination, parent->destination)))
            parent = &mounts[i];
    }
    return parent;
}

/* Makes `path` scratch, unless a mount of the caller's is there. False if it can be neither. */
static bool provide(struct rewrite *rw, const char *path, bool sticky)
{
    const char *destination;
    if (check_destination(rw, path, &destination))
        return false;
    const struct planned_mount *parent =
        find_parent(rw->plan.mounts, rw->plan.mount_count, destination);
    if (find_planned(rw, destination) ||
        (parent && (parent->kind != MOUNT_SCRATCH || !parent->write)))
        return true;
    if (!can_be_directory(rw, destination))
        return false;
    plan_scratch(rw, path,
                 (struct planned_mount){ MOUNT_SCRATCH, destination, .handle = -1, .write = true,
                                         .sticky = sticky, .provided = true });
    return true;
}

static bool provide_home(struct rewrite *rw, const char *home)
{
    /* System accounts have such homes, and mean that they have none. */
    static const char *const placeholders[] = { "/nonexistent", "/bin",      "/sbin",
                                                "/usr/bin",     "/usr/sbin", NULL };
    if (!home || home[0] != '/')
        return false;
    home = rw->plan.home = path_clean(rw->arena, home);
    return utf8_is_valid(span_of_text(home)) && !secret_kind(span_of_text(home)) &&
           !text_in(home, placeholders) && provide(rw, home, false);
}

static void choose_home(struct rewrite *rw)
{
    if (provide_home(rw, caller_variable(rw, "HOME")))
        return;
    bool kept = json_get_uint(json_get(rw->process, "user"), "uid", 0) == rw->plan.uid;
    if (kept &&
        provide_home(rw, rw->facts->find_home(rw->facts->context, rw->plan.rootfs, rw->plan.uid)))
        return;
    if (!provide_home(rw, DEFAULT_HOME))
        rw->plan.home = "/tmp";
}

static void provide_workspace(struct rewrite *rw)
{
    const char *inputs;
    provide(rw, WORKSPACE, false);
    provide(rw, WORKSPACE_OUT, false);
    if (!check_destination(rw, WORKSPACE_IN, &inputs) && can_be_directory(rw, inputs))
        plan_mount(rw, (struct planned_mount){ MOUNT_SHARED, inputs, INPUT_NAME, .handle = -1 });
}

int pass_scratch(struct rewrite *rw)
{
    if (rw->plan.role == ROLE_POD) {
        rw->plan.home = "/";
        return 0;
    }
    if (!find_planned(rw, "/dev/shm"))
        plan_mount(rw, (struct planned_mount){ MOUNT_SHARED, "/dev/shm", "shm", .handle = -1,
                                               .write = true, .sticky = true });
    /* Over a link, runsc would mount a tmpfs of its own, outside scratch's limits. */
    const char *tmp;
    if (check_destination(rw, "/tmp", &tmp) || !text_is(tmp, "/tmp") || !provide(rw, "/tmp", true))
        return fail(rw->err, -EINVAL, "the image's /tmp must be a directory, not a link or a file");
    provide(rw, "/var/tmp", true);
    for (const char *const *path = rw->profile->writable; *path; path++)
        provide(rw, *path, text_ends_with(*path, "/tmp"));
    if (rw->facts->workspace)
        provide_workspace(rw);
    choose_home(rw);
    provide(rw, rw->plan.cwd, false);
    return 0;
}

static bool sandboxes_can_write(const struct rewrite *rw, const char *path)
{
    const struct profile *profile = rw->profile;
    for (size_t i = 0; i < profile->mount_count; i++) {
        const struct mount_rule *rule = &profile->mounts[i];
        if (rule->write && (mount_rule_covers(rule, path) || mount_rule_lies_in(rule, path)))
            return true;
    }
    /* What passes with no rule is a volume, and only one that lasts can be written from elsewhere.
     */
    bool lasts =
        profile->persistent_volumes || (profile->named_volumes && find_volume(rw->arena, path));
    return lasts && !find_mount_rule(profile, path);
}

/* Scratch holds only the image's own files until the container starts. Any other parent must have
 * the mount point already, with no link on the way and no sandbox that could make one. */
static bool is_safe_within(const struct rewrite *rw, const struct planned_mount *parent,
                           const char *destination)
{
    if (parent->kind == MOUNT_SCRATCH)
        return true;
    if (parent->kind != MOUNT_HOST || sandboxes_can_write(rw, parent->source))
        return false;
    const char *path =
        path_from(rw->arena, parent->source, path_within(destination, parent->destination));
    struct source_facts found;
    return rw->facts->inspect(rw->facts->context, path, &found) >= 0 && text_is(found.path, path);
}

static int compare_destinations(const void *a, const void *b)
{
    return strcmp(((const struct planned_mount *)a)->destination,
                  ((const struct planned_mount *)b)->destination);
}

static void sort_mounts(struct plan *plan)
{
    if (plan->mount_count > 0)
        qsort(plan->mounts, plan->mount_count, sizeof(*plan->mounts), compare_destinations);
}

/* Scratch needs no mount of its own where the one around it is all that it should be. */
static bool needs_binding(const struct plan *plan, const struct planned_mount *mount,
                          const struct planned_mount *parent)
{
    bool writable = parent ? parent->kind == MOUNT_SCRATCH && parent->write : plan->writable_root;
    /* Unless the spec names /tmp, runsc puts a tmpfs of no fixed size there. */
    return mount->kind != MOUNT_SCRATCH || !writable || !mount->write || mount->size > 0 ||
           mount->noexec != (parent && parent->noexec) || text_is(mount->destination, "/tmp");
}

int pass_layout(struct rewrite *rw)
{
    struct plan *plan = &rw->plan;
    int r = check_mount_count(rw);
    if (r < 0)
        return r;
    sort_mounts(plan);

    size_t kept = 0;
    for (size_t i = 0; i < plan->mount_count; i++) {
        struct planned_mount mount = plan->mounts[i];
        const struct planned_mount *parent = find_parent(plan->mounts, kept, mount.destination);
        if (parent && !is_safe_within(rw, parent, mount.destination)) {
            drop_mount(rw, mount.destination, NULL,
                       "it is inside the mount %s, where a link could lead it elsewhere",
                       parent->destination);
            continue;
        }
        if (mount.provided)
            mount.noexec = parent && parent->noexec;
        /* Where files are kept, a tmpfs is a mount of its own, which a bind above it would hide. */
        mount.bound =
            needs_binding(plan, &mount, parent) || (mount.tmpfs && rw->profile->keep_files);
        mount.as_is = mount.as_is && !mount.bound;
        plan->mounts[kept++] = mount;
    }
    plan->mount_count = kept;
    return 0;
}

static void add_mount(struct json *mounts, const char *destination, const char *type,
                      const char *source, const char *const *options)
{
    struct json *mount = json_add_object(mounts, NULL);
    json_add_string(mount, "destination", destination);
    json_add_string(mount, "type", type);
    json_add_string(mount, "source", source);
    json_add_strings(mount, "options", options);
}

static void add_planned(const struct rewrite *rw, struct json *mounts, size_t index)
{
    const struct planned_mount *mount = &rw->plan.mounts[index];
    /* A source has no mounts below it but the inner ones. */
    bool has_inner = false;
    for (size_t i = index + 1; i < rw->plan.mount_count; i++)
        has_inner |= rw->plan.mounts[i].inner &&
                     path_within(rw->plan.mounts[i].destination, mount->destination);
    add_mount(mounts, mount->destination, "bind",
              arena_printf(rw->arena, "%s/mounts/%zu", rw->facts->stage, index),
              (const char *[]){ has_inner ? "rbind" : "bind", mount->write ? "rw" : "ro", "nosuid",
                                mount->noexec ? "noexec" : NULL, NULL });
}

/* A pod's containers can pass descriptors to each other, and one that comes later may bring any
 * mount that the profile allows. */
static bool writes_host(const struct rewrite *rw)
{
    bool pod = rw->plan.role != ROLE_ALONE, writes = pod && rw->profile->persistent_volumes;
    for (size_t i = 0; pod && i < rw->profile->mount_count; i++)
        writes |= rw->profile->mounts[i].write;
    for (size_t i = 0; i < rw->plan.mount_count; i++)
        writes |= rw->plan.mounts[i].kind == MOUNT_HOST && rw->plan.mounts[i].write;
    return writes;
}

int pass_emit_mounts(struct rewrite *rw)
{
    static const char *const writable[] = { "rw", "nosuid", NULL }, *const read_only[] = { "ro",
                                                                                           "nosuid",
                                                                                           NULL };
    struct json *root = json_add_object(rw->plan.spec, "root");
    json_add_printf(root, "path", "%s/rootfs", rw->facts->stage);
    json_add_bool(root, "readonly", !rw->plan.writable_root);

    struct json *mounts = json_add_array(rw->plan.spec, "mounts");
    add_mount(mounts, "/proc", "proc", "proc", writable);
    add_mount(mounts, "/sys", "sysfs", "sysfs", read_only);
    /* Only root can write here, and it counts as memory. runsc ignores a size, and on a read-only
     * /dev it refuses `>/dev/null`. */
    add_mount(mounts, "/dev", "tmpfs", "tmpfs", writable);
    /* The launcher is a mount within its directory. */
    add_mount(mounts, GUEST_DIRECTORY, "bind",
              arena_printf(rw->arena, "%s/guest", rw->facts->stage),
              (const char *[]){ "rbind", "ro", "nosuid", NULL });
    const char *tmp;
    if (rw->plan.role == ROLE_POD && !check_destination(rw, "/tmp", &tmp) && text_is(tmp, "/tmp"))
        add_mount(mounts, "/tmp", "tmpfs", "tmpfs", read_only);
    sort_mounts(&rw->plan);
    for (size_t i = 0; i < rw->plan.mount_count; i++)
        if (rw->plan.mounts[i].bound && !rw->plan.mounts[i].inner)
            add_planned(rw, mounts, i);
    rw->plan.writes_host = writes_host(rw);
    return 0;
}
