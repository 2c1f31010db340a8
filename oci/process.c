/* What runs, and as whom: the same for a container and for an exec. */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/pass.h"
#include "oci/secrets.h"

#define ROOT_REMEDY "an operator can set user.root, as the agent profile does"

enum {
    GROUPS_MAX = 1024,
    CAPABILITIES_NAMED_MAX = 8
};

/* An engine's --init mounts its own program and puts it before the command. */
static bool has_engine_init(const struct rewrite *rw, const char *const *args)
{
    static const char *const places[] = { "/sbin/docker-init", "/run/podman-init", "/dev/init",
                                          NULL };
    if (!text_in(args[0], places) || !text_is(args[1], "--") || !args[2])
        return false;
    JSON_FOREACH(mount, json_get(rw->spec, "mounts"))
        if (text_is(json_get_string(mount, "destination"), args[0]))
            return true;
    return false;
}

/* Orphans count against the process limit until they are reaped. A pod's first container, an agent
 * and an image's own init do that themselves, and some inits run only as pid 1. */
static bool needs_init(const struct rewrite *rw, const char *program)
{
    static const char *const inits[] = { "catatonit", "dumb-init", "init",        "s6-svscan",
                                         "systemd",   "tini",      "tini-static", NULL };
    return !rw->container && rw->plan.role != ROLE_POD && !text_is(program, GUEST_LAUNCHER) &&
           !text_in(path_name(program), inits);
}

static void add_terminal(struct rewrite *rw)
{
    rw->plan.terminal = json_get_bool(rw->process, "terminal");
    json_add_bool(rw->new_process, "terminal", rw->plan.terminal);
    const struct json *given = json_get(rw->process, "consoleSize");
    if (!rw->plan.terminal || !given)
        return;
    struct json *size = json_add_object(rw->new_process, "consoleSize");
    json_add_uint(size, "height", SMALLER(json_get_uint(given, "height", 0), UINT16_MAX));
    json_add_uint(size, "width", SMALLER(json_get_uint(given, "width", 0), UINT16_MAX));
}

/* runsc gives every exec 022. The launcher of a container with an older context has no such flag.
 */
static void add_umask(const struct rewrite *rw, struct json *args)
{
    uint64_t inherited = json_get_uint(rw->container, "umask", 022);
    uint64_t mask = json_get_uint(json_get(rw->process, "user"), "umask", inherited) & 0777;
    if (mask == 022 || (rw->container && json_get_uint(rw->container, "version", 1) < 2))
        return;
    json_add_string(args, NULL, "--umask");
    json_add_printf(args, NULL, "%03" PRIo64, mask);
}

int pass_command(struct rewrite *rw)
{
    const char *const *command = json_as_strings(rw->arena, json_get(rw->process, "args"));
    if (!command[0] || !command[0][0])
        return fail(rw->err, -EINVAL, "process.args names no command");
    for (size_t i = 0; command[i]; i++)
        if (strstr(command[i], WITHHELD_MARK))
            return fail(rw->err, -EINVAL,
                        "process.args[%zu] uses $(NAME) of a Secret that is withheld: have the "
                        "command read the variable instead",
                        i);
    const char *cwd = json_get_string(rw->process, "cwd") ?: "";
    if ((cwd[0] && cwd[0] != '/') || strlen(cwd) >= PATH_MAX)
        return fail(rw->err, -EINVAL, "process.cwd must be an absolute path, not \"%.200s\"", cwd);

    struct json *args = json_add_array(rw->new_process, "args");
    json_add_string(args, NULL, GUEST_LAUNCHER);
    add_umask(rw, args);
    if (has_engine_init(rw, command)) {
        note(rw, BY_DEFAULT, command[0], NULL, "replaced %s with runmoat's own init", command[0]);
        rw->init_mount = command[0];
        command += 2;
    }
    if (rw->init_mount || needs_init(rw, command[0]))
        json_add_string(args, NULL, "--init");
    json_add_string(args, NULL, "--");
    for (size_t i = 0; command[i]; i++)
        json_add_string(args, NULL, command[i]);
    rw->plan.command = secret_mask_arguments(rw->arena, command);
    rw->plan.cwd = path_clean(rw->arena, cwd);
    json_add_string(rw->new_process, "cwd", rw->plan.cwd);
    add_terminal(rw);
    return 0;
}

/* A pod needs its fsGroup and supplementalGroups to use its volumes. They give nothing that
 * runAsGroup, which is kept too, would not. But who stands in for root does not get the groups that
 * the image gives root, and an exec gets only its container's. */
static bool may_keep_group(const struct rewrite *rw, uid_t uid, uint64_t group)
{
    uint64_t kept;
    JSON_FOREACH(item, json_get(rw->container, "groups"))
        if (json_as_uint(item, &kept) && kept == group)
            return group > 0;
    return group > 0 && rw->plan.role == ROLE_MEMBER &&
           (uid > 0 ||
            !rw->facts->in_image_group(rw->facts->context, rw->plan.rootfs, uid, (gid_t)group));
}

/* Engines add the groups that the image gives the user, and an exec only repeats them. */
static void judge_groups(struct rewrite *rw, const struct json *groups, uid_t uid, gid_t gid,
                         struct json *user)
{
    JSON_FOREACH(item, groups) {
        uint64_t group;
        if (!json_as_uint(item, &group))
            continue;
        if (may_keep_group(rw, uid, group)) {
            json_add_uint(json_get(user, "additionalGids")
                              ?: json_add_array(user, "additionalGids"),
                          NULL, group);
            continue;
        }
        if (group == gid)
            continue;
        bool usual =
            !rw->facts || rw->plan.role == ROLE_POD ||
            rw->facts->in_image_group(rw->facts->context, rw->plan.rootfs, uid, (gid_t)group);
        note(rw, usual ? BY_DEFAULT : ASKED, item->text, ROOT_REMEDY,
             "dropped the extra group %" PRIu64, group);
    }
}

static bool may_gain_privileges(const struct rewrite *rw)
{
    return rw->profile->setuid && !json_get_bool(rw->process, "noNewPrivileges");
}

int pass_user(struct rewrite *rw)
{
    const struct json *given = json_get(rw->process, "user");
    const struct json *groups = json_get(given, "additionalGids");
    if (groups && groups->count > GROUPS_MAX)
        return fail(rw->err, -E2BIG, "process.user has more than %d groups", GROUPS_MAX);
    uid_t uid = (uid_t)json_get_uint(given, "uid", 0);
    gid_t gid = (gid_t)json_get_uint(given, "gid", 0);
    rw->plan.uid = uid > 0 || rw->profile->root ? uid : NOBODY;
    rw->plan.gid = gid > 0 || rw->profile->root ? gid : NOBODY;

    /* Root is most images' default, so only an exec that switches to it has surely asked. */
    if (rw->plan.uid != uid)
        note(rw, json_get_uint(rw->container, "caller_uid", 0) > 0 ? ASKED : BY_DEFAULT, "uid",
             ROOT_REMEDY, "replaced user 0 with %d", NOBODY);
    if (rw->plan.gid != gid)
        note(rw, BY_DEFAULT, "gid", ROOT_REMEDY, "replaced group 0 with %d", NOBODY);
    rw->plan.ptrace = rw->profile->ptrace;

    struct json *user = json_add_object(rw->new_process, "user");
    json_add_uint(user, "uid", rw->plan.uid);
    json_add_uint(user, "gid", rw->plan.gid);
    if (rw->profile->root)
        json_add_copy(user, "additionalGids", groups);
    else
        judge_groups(rw, groups, uid, gid, user);
    if (json_get(given, "umask"))
        json_add_uint(user, "umask", json_get_uint(given, "umask", 0) & 0777);
    json_add_bool(rw->new_process, "noNewPrivileges", !may_gain_privileges(rw));
    return 0;
}

static void note_capabilities(struct rewrite *rw, const struct json *given,
                              const struct json *granted)
{
    /* Docker, containerd and Podman give these, or fewer, to every container. */
    static const char *const usual[] = {
        "CAP_AUDIT_WRITE", "CAP_CHOWN",  "CAP_DAC_OVERRIDE",     "CAP_FOWNER",     "CAP_FSETID",
        "CAP_KILL",        "CAP_MKNOD",  "CAP_NET_BIND_SERVICE", "CAP_NET_RAW",    "CAP_SETFCAP",
        "CAP_SETGID",      "CAP_SETUID", "CAP_SETPCAP",          "CAP_SYS_CHROOT", NULL,
    };
    BUFFER(extra);
    size_t extra_count = 0, usual_count = 0;
    JSON_FOREACH(item, given) {
        const char *name = profile_capability_name(rw->arena, item->text);
        if (list_has(granted, name))
            continue;
        if (text_in(name, usual))
            usual_count++;
        else if (++extra_count <= CAPABILITIES_NAMED_MAX)
            buffer_printf(&extra, "%s%.40s", extra.size > 0 ? ", " : "", name);
    }
    if (extra_count > CAPABILITIES_NAMED_MAX)
        buffer_printf(&extra, " and %zu more", extra_count - CAPABILITIES_NAMED_MAX);
    if (extra_count > 0 && !rw->privileged)
        note(rw, ASKED, arena_strdup(rw->arena, extra.data), NULL, "dropped %s %s",
             extra_count > 1 ? "capabilities" : "capability", extra.data);
    if (usual_count > 0)
        note(rw, BY_DEFAULT, "default", "an operator can set user.root and user.capabilities",
             "dropped %zu of the engine's default capabilities", usual_count);
}

static void add_set(struct json *sets, const char *key, const struct json *own,
                    const struct json *lent)
{
    struct json *set = json_add_array(sets, key);
    JSON_FOREACH(name, own)
        json_add_copy(set, NULL, name);
    JSON_FOREACH(name, lent)
        json_add_copy(set, NULL, name);
}

int pass_capabilities(struct rewrite *rw)
{
    const struct json *sets = json_get(rw->process, "capabilities");
    const struct json *given = json_get(sets, "bounding") ?: json_get(sets, "effective");
    /* Root regains its bounding set when it runs a program, unless the caller forbade that. */
    const struct json *kept =
        json_get_bool(rw->process, "noNewPrivileges") ? json_get(sets, "permitted") : NULL;
    struct json *granted = json_new(rw->arena, JSON_ARRAY);
    bool reaches_root = rw->plan.uid == 0 || may_gain_privileges(rw);
    for (const char *const *name = rw->profile->capabilities; reaches_root && *name; name++)
        if (!sets || (list_has(given, *name) && (!kept || list_has(kept, *name))))
            json_add_string(granted, NULL, *name);
    note_capabilities(rw, given, granted);

    /* Always present: without the object, older runsc gives an exec every capability. */
    struct json *capabilities = json_add_object(rw->new_process, "capabilities");
    const struct json *held = rw->plan.uid == 0 ? granted : NULL;
    /* The launcher gives these up before it runs anything: see guest/launcher/privileges.c. */
    struct json *lent = json_new(rw->arena, JSON_ARRAY);
    if (may_gain_privileges(rw)) {
        json_add_string(lent, NULL, "CAP_SYS_ADMIN");
        if (!list_has(held, "CAP_SETPCAP"))
            json_add_string(lent, NULL, "CAP_SETPCAP");
    }
    add_set(capabilities, "bounding", granted, lent);
    add_set(capabilities, "effective", held, lent);
    add_set(capabilities, "permitted", held, lent);
    add_set(capabilities, "inheritable", NULL, lent);
    add_set(capabilities, "ambient", NULL, lent);
    return 0;
}
