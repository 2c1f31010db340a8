#include "hooks/cgroup/cgroup.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/cgroup/files.h"
#include "hooks/cgroup/scope.h"

#define REMOVE_TIMEOUT_USEC (30 * USEC_PER_SEC)
/* The monitor's clock starts a little later, and should be the one that fires. */
#define DEADLINE_SLACK_USEC (30 * USEC_PER_SEC)

/* A new v1 cpuset is empty, and takes no process until it is given its parent's. */
static int inherit_cpuset(const char *parent, const char *child)
{
    static const char *const names[] = { "cpuset.cpus", "cpuset.mems" };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(names); i++) {
        BUFFER(own);
        BUFFER(inherited);
        const char *path = path_from(&arena, child, names[i]);
        if (file_read(AT_FDCWD, path, 64 * KIB, &own) < 0 || own.size > 1)
            continue;
        int r = file_read(AT_FDCWD, path_from(&arena, parent, names[i]), 64 * KIB, &inherited);
        if (r == 0)
            r = file_set(AT_FDCWD, path, "%s", buffer_text(&inherited));
        if (r < 0)
            return r;
    }
    return 0;
}

/* One that cannot be enabled shows later, as a limit that cannot be set. */
static void enable_controllers(const char *parent)
{
    static const char *const names[] = { "cpu", "memory", "pids", "cpuset", "io" };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(names); i++)
        file_set(AT_FDCWD, path_from(&arena, parent, "cgroup.subtree_control"), "+%s", names[i]);
}

static int make_in(const char *hierarchy, const struct cgroup *cgroup, struct error *err)
{
    ARENA(arena);
    /* An empty one is a leftover. One in use is somebody's, and would get our limits. */
    const char *leaf = arena_printf(&arena, "%s%s", hierarchy, cgroup->path);
    if (!cgroup->unit && rmdir(leaf) < 0 && errno == EBUSY)
        return fail(err, -EBUSY, "the cgroup %s is in use", cgroup->path);

    const char *parent = hierarchy;
    struct span rest = span_of_text(cgroup->path + 1), name;
    while (span_take_field(&rest, '/', &name)) {
        const char *child = arena_printf(&arena, "%s/%.*s", parent, (int)name.size, name.data);
        if (cgroup_is_v2())
            enable_controllers(parent);
        int r = mkdir(child, 0755) < 0 && errno != EEXIST ? negative_errno() : 0;
        if (r == 0 && strstr(hierarchy, "cpuset"))
            r = inherit_cpuset(parent, child);
        if (r < 0)
            return fail_code(err, r, "cannot make the cgroup %s", child);
        parent = child;
    }
    return 0;
}

int cgroup_create(const struct cgroup *cgroup, const struct cgroup_limits *limits, pid_t pid,
                  struct error *err)
{
    ARENA(arena);
    int r = cgroup->unit ? scope_start(cgroup, limits, pid, err) : 0;
    /* On v1, systemd leaves some hierarchies to us. */
    if (!cgroup->unit || !cgroup_is_v2())
        for (const char **hierarchy = cgroup_hierarchies(&arena); r >= 0 && *hierarchy; hierarchy++)
            r = make_in(*hierarchy, cgroup, err);
    /* systemd ignores a limit that it cannot apply, so they are always written here too. */
    return r < 0 ? r : cgroup_write_limits(cgroup, limits, err);
}

int cgroup_set_deadline(const struct cgroup *cgroup, uint64_t usec_from_now, struct error *err)
{
    return cgroup->unit ? scope_set_deadline(cgroup, usec_from_now + DEADLINE_SLACK_USEC, err) : 0;
}

int cgroup_update(const struct cgroup *cgroup, const struct cgroup_limits *limits,
                  struct error *err)
{
    int r = cgroup_write_limits(cgroup, limits, err);
    return r < 0 || !cgroup->unit ? r : scope_update(cgroup, limits, err);
}

static int join(const char *cgroup, const char *file, struct error *err)
{
    ARENA(arena);
    for (const char **hierarchy = cgroup_hierarchies(&arena); *hierarchy; hierarchy++) {
        const char *path = arena_printf(&arena, "%s%s/%s", *hierarchy, cgroup, file);
        int r = file_set(AT_FDCWD, path, "0");
        if (r < 0)
            return fail_code(err, r, "cannot join the cgroup through %s", path);
    }
    return 0;
}

int cgroup_enter(const struct cgroup *cgroup, struct error *err)
{
    /* Moving only the calling thread spares v1 a global lock, which waits for an RCU period. */
    return join(cgroup->path, cgroup_is_v2() ? "cgroup.procs" : "tasks", err);
}

int cgroup_leave(struct error *err)
{
    return join("", "cgroup.procs", err);
}

void cgroup_mute_joining(const struct cgroup *cgroup)
{
    ARENA(arena);
    for (const char **hierarchy = cgroup_hierarchies(&arena); *hierarchy; hierarchy++)
        mount("/dev/null", arena_printf(&arena, "%s%s/cgroup.procs", *hierarchy, cgroup->path),
              NULL, MS_BIND, NULL);
}

int cgroup_remove(const struct cgroup *cgroup, struct error *err)
{
    ARENA(arena);
    uint64_t deadline = clock_boot_usec() + REMOVE_TIMEOUT_USEC;
    int r = cgroup->unit ? scope_stop(cgroup, err) : 0;
    for (const char **hierarchy = cgroup_hierarchies(&arena); *hierarchy; hierarchy++) {
        const char *path = arena_printf(&arena, "%s%s", *hierarchy, cgroup->path);
        while (rmdir(path) < 0 && errno != ENOENT) {
            if (errno != EBUSY || clock_boot_usec() > deadline)
                return fail_errno(err, "cannot remove the cgroup %s", path);
            usleep(2000);
        }
    }
    return r;
}
