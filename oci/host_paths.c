/* Which objects of the host may be inside a sandbox, as a mount or as its root.
 *
 * A source is judged after its links are followed. A rule's own links are not followed: whoever
 * can write beside an allowed directory could otherwise point the rule anywhere. */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/mounts.h"
#include "oci/protected.h"

static const char *find_root_problem(const struct rewrite *rw, const struct source_facts *root)
{
    if (root->type != S_IFDIR)
        return "is not a directory";
    /* Engines keep roots in their state and data, so most protected directories may enclose one. */
    bool holds_no_roots = path_within(root->path, "/proc") || path_within(root->path, "/sys") ||
                          path_within(root->path, "/etc");
    return find_held(rw, root, false) ?: holds_no_roots ? find_enclosing(rw, root->path) : NULL;
}

int pass_root(struct rewrite *rw)
{
    protect_host(rw);
    const struct json *given = json_get(rw->spec, "root");
    const char *path = path_from(rw->arena, rw->facts->bundle, json_get_string(given, "path"));
    struct source_facts root;
    int r = rw->facts->resolve_source(rw->facts->context, path, &root);
    if (r < 0)
        return fail(rw->err, -EINVAL, "cannot open the root %.500s: %s", path, error_describe(r));
    const char *problem = find_root_problem(rw, &root);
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
    return 0;
}

/* The deepest source wins, and of two equal ones the read-only. */
const struct mount_rule *find_mount_rule(const struct profile *profile, const char *path)
{
    const struct mount_rule *best = NULL;
    for (size_t i = 0; i < profile->mount_count; i++) {
        const struct mount_rule *rule = &profile->mounts[i];
        if (mount_rule_covers(rule, path) &&
            (!best || path_depth(rule->source) + !rule->write > path_depth(best->source)))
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
        plan_mount(rw, (struct planned_mount){
                           MOUNT_HOST, bind->destination, .source = bind->source.path,
                           .handle = bind->source.handle, .write = write, .noexec = bind->noexec });
}

/* Mounting a parent must not make writable what a narrower rule keeps read-only. */
static bool may_write(const struct profile *profile, const struct mount_rule *rule,
                      const char *path)
{
    for (size_t i = 0; i < profile->mount_count; i++)
        if (!profile->mounts[i].write && mount_rule_lies_in(&profile->mounts[i], path))
            return false;
    return rule->write;
}

static bool is_usable(const struct plan *plan, const struct source_facts *source, bool write)
{
    mode_t needs = S_IROTH | (source->type == S_IFDIR ? S_IXOTH : 0) | (write ? S_IWOTH : 0);
    unsigned shift = source->uid == id_on_host(&plan->uids, plan->uid)   ? 6
                     : source->gid == id_on_host(&plan->gids, plan->gid) ? 3
                                                                         : 0;
    return (source->mode >> shift & needs) == needs;
}

/* A caller who ran as root could use any mount, so the user who stands in for root must too. A job
 * has the host's own directories, where it may read only what anyone can. */
static void make_usable(struct rewrite *rw, const struct bind *bind, bool named)
{
    const struct plan *plan = &rw->plan;
    struct planned_mount *mount = find_planned(rw, bind->destination);
    if (!mount || rw->facts->workspace || is_usable(plan, &bind->source, mount->write) ||
        plan->uid == json_get_uint(json_get(rw->process, "user"), "uid", 0))
        return;
    /* The caller's root has no rights over it either. */
    if (!id_is_mapped_to(&plan->uids, bind->source.uid)) {
        note(rw, ASKED, bind->shown, "change its mode or its owner",
             "user %u cannot %s mount %s: the owner of %s is outside the user namespace", plan->uid,
             mount->write ? "write" : "read", bind->shown, bind->source.path);
        return;
    }
    /* Root's place is given only where the operator named it: beneath a rule may be what root keeps
     * private. Nor is it given to a workload that could leave a setuid program there. */
    if (bind->source.uid == 0 &&
        (!named || (mount->write && (rw->profile->ptrace || rw->profile->setuid)))) {
        note(rw, ASKED, bind->shown, "change its mode or its owner",
             "user %u cannot %s mount %s: %s is root's", plan->uid, mount->write ? "write" : "read",
             bind->shown, bind->source.path);
        return;
    }
    mount->swap_owner = rw->facts->can_swap_owner(rw->facts->context, &bind->source,
                                                  id_on_host(&plan->uids, plan->uid),
                                                  id_on_host(&plan->gids, plan->gid));
    if (mount->swap_owner)
        note(rw, BY_DEFAULT, bind->shown, NULL,
             "showed the files of user %u in mount %s as user %u's", bind->source.uid, bind->shown,
             plan->uid);
    else
        note(rw, ASKED, bind->shown, "change its mode, or run as its owner with --user",
             "user %u cannot %s mount %s: %s is user %u's, and the host cannot map ids there",
             plan->uid, mount->write ? "write" : "read", bind->shown, bind->source.path,
             bind->source.uid);
}

/* Whether the source is in a volume that the calling engine keeps as a plain directory. */
static bool is_named_volume(const struct rewrite *rw, const struct source_facts *source)
{
    const char *top = find_volume(rw->arena, source->path), *data = find_engine_data(rw);
    struct source_facts volumes;
    if (!top || !data ||
        rw->facts->inspect(rw->facts->context, path_from(rw->arena, data, "volumes"), &volumes) < 0)
        return false;
    const char *volume = path_parent(rw->arena, top);
    return text_is(path_parent(rw->arena, volume), volumes.path) &&
           !is_long_id(path_name(volume)) && source->mount_id == volumes.mount_id;
}

/* `path` is where the source really is. */
static void judge_at(struct rewrite *rw, const struct bind *bind, const char *path)
{
    const struct mount_rule *rule = find_mount_rule(rw->profile, path);
    bool volume = !rule && path == bind->source.path && is_named_volume(rw, &bind->source);
    const struct mount_rule for_volume = { path, .write = true };
    if (volume && rw->profile->named_volumes)
        rule = &for_volume;
    struct source_facts source = bind->source;
    const char *problem = find_odd_type(&source) ?: find_held(rw, &source, rule != NULL);
    source.path = path;
    if (!problem && path != bind->source.path)
        problem = find_held(rw, &source, false);
    if (!problem)
        problem = find_enclosing(rw, path);
    if (problem) {
        drop_mount(rw, bind->shown, NULL, "%s %s", path, problem);
    } else if (!rule && volume) {
        drop_mount(rw, bind->shown,
                   "an operator can set mounts.named_volumes, or list it in mounts.allow",
                   "%s is a named volume", path);
    } else if (!rule) {
        drop_mount(rw, bind->shown, ALLOW_REMEDY, "%s is a host path", path);
    } else {
        bool write = bind->write && may_write(rw->profile, rule, path);
        if (bind->write && !write)
            note(rw, ASKED, bind->shown, "an operator can set \"write\" in mounts.allow",
                 "made mount %s read-only", bind->shown);
        plan_host_mount(rw, bind, write);
        make_usable(rw, bind, path_depth(path) == path_depth(rule->source));
    }
}

void judge_alias(struct rewrite *rw, const struct bind *bind)
{
    for (size_t i = 0; i < rw->profile->mount_count; i++) {
        const char *path = rw->profile->mounts[i].source;
        struct source_facts allowed;
        if (rw->profile->mounts[i].pattern || find_volume(rw->arena, path) ||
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

/* Whoever makes a volume can bind any directory there, with `--opt o=bind`. That directory may hold
 * volumes of its own, so every one on the way counts. */
static bool is_in_bound_volume(const struct rewrite *rw, const char *path)
{
    for (; (path = find_volume(rw->arena, path)); path = path_parent(rw->arena, path)) {
        struct source_facts top;
        if (rw->facts->inspect(rw->facts->context, path, &top) < 0 || top.mount_root)
            return true;
    }
    return false;
}

void judge_host_path(struct rewrite *rw, const struct bind *bind)
{
    if (is_in_bound_volume(rw, bind->source.path))
        judge_alias(rw, bind);
    else
        judge_at(rw, bind, bind->source.path);
}
