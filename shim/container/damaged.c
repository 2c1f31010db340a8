/* Fills the gaps in a damaged state, so that the container can be destroyed like any other. */
#include "shim/container/damaged.h"

#include <fcntl.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/program.h"
#include "hooks/mount.h"
#include "shim/container/container.h"

/* Whether the topmost mount at `rootfs` is one that rootfs_mount() made, and not the engine's. */
static bool shows_scratch(const char *rootfs)
{
    FREED char *path = realpath(rootfs, NULL);
    FILE *mounts = path ? setmntent("/proc/self/mounts", "re") : NULL;
    if (!mounts)
        return false;
    bool ours = false;
    for (const struct mntent *mount; (mount = getmntent(mounts));)
        if (text_is(mount->mnt_dir, path))
            ours = text_is(mount->mnt_type, "overlay") && text_is(mount->mnt_fsname, "runmoat");
    endmntent(mounts);
    return ours;
}

int container_destroy_damaged(const struct invocation *call, const char *id, bool damaged,
                              struct error *err)
{
    STATE(found);
    bool ours = state_salvage(call->arena, call->root, id, &found);
    CLOSED int monitor = ours ? state_open_monitor(&found) : -1;
    if (!ours || (!damaged && monitor < 0))
        return state_remove(call->root, id, err);
    /* If it were asked to end, it would put the damaged ledger's figures on record. */
    if (monitor >= 0 && !found.ledger)
        pidfd_send_signal(monitor, SIGKILL, NULL, 0);

    /* Without the record, the ledger would ask for the removal of things that have no name. */
    struct ledger stand_in = { 0 };
    struct state state = found;
    if (!found.rootfs || !found.ledger)
        state.ledger = &stand_in;
    if (found.rootfs && !found.ledger) {
        stand_in.owns_cgroup = found.role != ROLE_MEMBER || found.stands_aside;
        if (shows_scratch(found.rootfs))
            stand_in.engine_mount = mount_identity(AT_FDCWD, found.rootfs);
    }
    int r = container_destroy(&state, err);
    if (r < 0)
        return r;

    if (!found.rootfs)
        program_warn("removed container %s, but without its record could not find its cgroup, or "
                     "its scratch on the engine's root filesystem: those may be left",
                     id);
    if (!found.ledger || (!found.rootfs && found.ledger->end_is_due))
        program_warn("the audit log may have no end for container %s, whose %s could not be read",
                     id, found.ledger ? "record" : "ledger");
    return 0;
}
