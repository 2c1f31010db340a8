/* linux.maskedPaths and linux.readonlyPaths, which runsc ignores.
 *
 * Each becomes a mount. runsc follows links on the way to a mount, and in a host mount another
 * sandbox could plant one. So there it is an inner mount, which the stage makes and runsc is not
 * told of. */
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "oci/mounts.h"

enum {
    PATHS_MAX = 4096 /* engines mask one for each of the host's CPUs */
};

/* What every gVisor release has. A mask on anything else there could keep it from starting. */
static const char *const kernel_files[] = {
    "/proc/cmdline", "/proc/cpuinfo", "/proc/filesystems",
    "/proc/loadavg", "/proc/meminfo", "/proc/stat",
    "/proc/uptime",  "/proc/version", NULL,
};
static const char *const kernel_directories[] = {
    "/proc/sys",
    "/proc/sys/kernel",
    "/proc/sys/net",
    "/proc/sys/vm",
    "/sys/block",
    "/sys/bus",
    "/sys/class",
    "/sys/dev",
    "/sys/devices",
    "/sys/devices/system",
    "/sys/devices/system/cpu",
    "/sys/fs",
    "/sys/kernel",
    "/sys/module",
    "/sys/power",
    NULL,
};

/* Engines guard these parts of the host's kernel in every container. gVisor shows none of it. */
static bool is_engines_own(const char *path, bool mask)
{
    static const char *const usual[] = {
        "/proc/acpi",
        "/proc/asound",
        "/proc/bus",
        "/proc/fs",
        "/proc/interrupts",
        "/proc/irq",
        "/proc/kcore",
        "/proc/keys",
        "/proc/latency_stats",
        "/proc/sched_debug",
        "/proc/scsi",
        "/proc/sysrq-trigger",
        "/proc/timer_list",
        "/proc/timer_stats",
        "/sys/dev/block",
        "/sys/devices/virtual/powercap",
        "/sys/firmware",
        "/sys/fs/selinux",
        NULL,
    };
    return text_in(path, usual) || (!mask && text_is(path, "/proc/sys")) ||
           fnmatch("/sys/devices/system/cpu/cpu*/thermal_throttle", path, FNM_PATHNAME) == 0;
}

static void forget_mounts_within(struct plan *plan, const char *path)
{
    size_t kept = 0;
    for (size_t i = 0; i < plan->mount_count; i++)
        if (!path_within(plan->mounts[i].destination, path))
            plan->mounts[kept++] = plan->mounts[i];
    plan->mount_count = kept;
}

static bool is_inside_host_mount(const struct rewrite *rw, const char *path)
{
    const struct planned_mount *base = plan_find_base(&rw->plan, path);
    return base && base->kind == MOUNT_HOST && !text_is(base->destination, path);
}

static void add_mask(struct rewrite *rw, const char *path, bool file)
{
    bool inner = is_inside_host_mount(rw, path);
    forget_mounts_within(&rw->plan, path);
    plan_mount(rw,
               (struct planned_mount){ file ? MOUNT_EMPTY_FILE : MOUNT_EMPTY_DIRECTORY, path,
                                       .handle = -1, .bound = true, .inner = inner, .mask = true });
}

static void add_part(struct rewrite *rw, const char *path, bool write)
{
    const struct planned_mount *base = plan_find_base(&rw->plan, path);
    plan_mount(rw, (struct planned_mount){ MOUNT_PART, path, .handle = -1, .write = write,
                                           .noexec = base && base->noexec, .bound = true,
                                           .inner = is_inside_host_mount(rw, path) });
}

static bool is_writable(const struct plan *plan, const char *path)
{
    const struct planned_mount *closest = NULL;
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct planned_mount *mount = &plan->mounts[i];
        if (mount->bound && path_within(path, mount->destination) &&
            (!closest || path_within(mount->destination, closest->destination)))
            closest = mount;
    }
    return closest ? closest->write : plan->writable_root;
}

/* Renaming a parent would free the path for a file of the workload's. A mount cannot be renamed. */
static void pin_parents(struct rewrite *rw, const char *path)
{
    while (!text_is(path = path_parent(rw->arena, path), "/")) {
        /* /dev is a mount of gVisor's own, which the image's must not cover. */
        if (text_is(path, "/dev") || !is_writable(&rw->plan, path_parent(rw->arena, path)))
            continue;
        struct planned_mount *planned = find_planned(rw, path);
        if (planned)
            planned->bound = true;
        else
            add_part(rw, path, true);
    }
}

/* As under runc, the caller's own mounts beneath it stay as they are. */
static void make_read_only(struct rewrite *rw, const char *path)
{
    for (size_t i = 0; i < rw->plan.mount_count; i++) {
        struct planned_mount *mount = &rw->plan.mounts[i];
        const char *rest = path_within(mount->destination, path);
        if (!rest)
            continue;
        mount->bound = true;
        if (!rest[0] || mount->provided || mount->kind == MOUNT_PART)
            mount->write = false;
    }
    if (text_is(path, "/"))
        rw->plan.writable_root = false;
    else if (is_writable(&rw->plan, path))
        add_part(rw, path, false);
}

static bool holds_mounts(const struct plan *plan, const char *path)
{
    for (size_t i = 0; i < plan->mount_count; i++)
        if (path_within(plan->mounts[i].destination, path))
            return true;
    return false;
}

/* Of what the image or a host mount has at a link-free path: 0 if nothing, or a negative errno. */
static int find_type(const struct rewrite *rw, const char *path)
{
    const struct planned_mount *base = plan_find_base(&rw->plan, path);
    if (base && base->kind != MOUNT_HOST && base->kind != MOUNT_SCRATCH) {
        bool file = base->kind == MOUNT_TERMINATION_LOG;
        return !text_is(path, base->destination) ? 0 : file ? S_IFREG : S_IFDIR;
    }
    const char *on_host =
        base && base->kind == MOUNT_HOST
            ? arena_printf(rw->arena, "%s%s", base->source, path + strlen(base->destination))
            : arena_printf(rw->arena, "%s%s", rw->plan.rootfs, path);
    struct source_facts found;
    int r = rw->facts->inspect(rw->facts->context, on_host, &found);
    return r >= 0 ? (int)found.type : r == -ENOENT || r == -ENOTDIR ? 0 : r;
}

/* These are written at `start`, by a rename that would take a mount away. */
static bool is_generated(const struct rewrite *rw, const char *path)
{
    static const char *const names[] = { "hosts", "hostname", "resolv.conf", NULL };
    const char *etc, *parent;
    return text_in(path_name(path), names) && !check_destination(rw, "/etc", &etc) &&
           !check_destination(rw, path_parent(rw->arena, path), &parent) && text_is(parent, etc);
}

static const char *restrict_kernel_path(struct rewrite *rw, const char *path, bool mask)
{
    bool file = text_in(path, kernel_files);
    if (!mask && (file || path_within(path, "/sys")))
        return NULL; /* read-only already */
    if (!mask || !(file || text_in(path, kernel_directories)))
        return "gVisor makes what is there";
    if (!plan_find_base(&rw->plan, path))
        add_mask(rw, path, file);
    return NULL;
}

/* Returns why it cannot be enforced, or NULL. */
static const char *restrict_path(struct rewrite *rw, const char *shown, bool mask)
{
    const char *path;
    int r = rw->facts->resolve_through_mounts(rw->facts->context, &rw->plan, shown, &path);
    if (r == -ENOTDIR)
        return NULL;
    if (r < 0 || !utf8_is_valid(span_of_text(path)))
        return arena_printf(rw->arena, "it cannot be followed: %s",
                            error_describe(r < 0 ? r : -EILSEQ));
    if (is_generated(rw, shown) || is_generated(rw, path))
        return !mask && !is_writable(&rw->plan, "/etc") ? NULL : "runmoat writes that file itself";
    if (path_within(path, "/proc") || path_within(path, "/sys"))
        return restrict_kernel_path(rw, path, mask);

    const struct planned_mount *base = plan_find_base(&rw->plan, path);
    if (base && (base->kind == MOUNT_EMPTY_FILE || base->kind == MOUNT_EMPTY_DIRECTORY))
        return NULL;
    bool exact = base && text_is(base->destination, path);
    if (text_is(path, "/")
            ? mask
            : !base && (path_within(path, "/dev") || path_within(path, GUEST_DIRECTORY)))
        return "nothing can be mounted there";
    if (base && !exact && base->kind == MOUNT_SHARED)
        return "it is inside a shared directory, which is filled later";
    int type = find_type(rw, path);
    if (type < 0)
        return arena_printf(rw->arena, "it cannot be followed: %s", error_describe(type));
    if (type == 0 && !holds_mounts(&rw->plan, path)) {
        note(rw, BY_DEFAULT, shown, NULL, "skipped %s: it does not exist", shown);
        return NULL;
    }
    bool movable = base && base->write && is_inside_host_mount(rw, path);
    if (mask)
        add_mask(rw, path, type != 0 && type != S_IFDIR);
    else
        make_read_only(rw, path);
    pin_parents(rw, path);
    rw->plan.through_gofer |= movable;
    /* A pod's sandbox is running already. */
    if (movable && rw->plan.role == ROLE_MEMBER)
        note(rw, ASKED, shown, NULL,
             "protected only the content of %s: in a writable host mount it can still be renamed "
             "or removed",
             shown);
    return NULL;
}

static int restrict_paths(struct rewrite *rw, const char *key, bool mask)
{
    const struct json *paths = json_get(rw->platform, key);
    if (paths && paths->count > PATHS_MAX)
        return fail(rw->err, -E2BIG, "linux.%s has more than %d paths", key, PATHS_MAX);
    JSON_FOREACH(item, paths) {
        if (strlen(item->text) >= PATH_MAX)
            return fail(rw->err, -ENAMETOOLONG, "a path in linux.%s is longer than %d bytes", key,
                        PATH_MAX);
        const char *path = path_clean(rw->arena, item->text);
        if (!item->text[0] || is_engines_own(path, mask))
            continue;
        const char *problem = restrict_path(rw, path, mask);
        if (problem)
            note(rw, ASKED, path, NULL, "did not %s %s: %s", mask ? "mask" : "write-protect", path,
                 problem);
        int r = check_mount_count(rw);
        if (r < 0)
            return r;
    }
    return 0;
}

int pass_restrictions(struct rewrite *rw)
{
    /* A pause container runs nothing of the caller's. */
    if (rw->plan.role == ROLE_POD)
        return 0;
    int r = restrict_paths(rw, "readonlyPaths", false);
    return r < 0 ? r : restrict_paths(rw, "maskedPaths", true);
}
