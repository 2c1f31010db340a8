#include "hooks/idmap.h"

#include <linux/securebits.h>
#include <sched.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/span.h"

static void add_range(struct buffer *map, uint32_t from, uint32_t to, uint32_t count)
{
    if (count > 0)
        buffer_printf(map, "%u %u %u\n", from, to, count);
}

/* No id is left out: the kernel keeps even gVisor's own processes from a file that has none. */
static int write_swap(const char *path, uint32_t one, uint32_t other)
{
    BUFFER(map);
    uint32_t low = SMALLER(one, other), high = low == one ? other : one;
    add_range(&map, 0, 0, low);
    add_range(&map, low, high, 1);
    if (low != high) {
        add_range(&map, low + 1, low + 1, high - low - 1);
        add_range(&map, high, low, 1);
    }
    add_range(&map, high + 1, high + 1, UINT32_MAX - high - 1);
    return file_set(AT_FDCWD, path, "%s", buffer_text(&map));
}

/* A mapping is a user namespace, which only a process can make. This one ends at once, and keeps
 * its namespace until it is reaped. It sends no SIGCHLD, so no other wait takes it. */
static int open_mapping(const struct stat *owner, uid_t uid, gid_t gid)
{
    ARENA(arena);
    int child = -1;
    long pid = syscall(SYS_clone, CLONE_NEWUSER | CLONE_PIDFD, NULL, &child, NULL, NULL);
    if (pid < 0)
        return negative_errno();
    if (pid == 0)
        _exit(0);

    /* /proc may belong to another pid namespace than ours, and the descriptor knows its number. */
    BUFFER(info);
    uint64_t shown = 0;
    int r = file_read(AT_FDCWD, arena_printf(&arena, "/proc/self/fdinfo/%d", child), 4096, &info);
    for (struct span rest = span_of(info.data, info.size), word; span_take_word(&rest, &word);)
        if (span_is(word, "Pid:") && span_take_word(&rest, &word) &&
            !span_take_decimal(&word, &shown))
            r = -ESRCH;
    const char *directory = arena_printf(&arena, "/proc/%u", (unsigned)shown);
    if (r >= 0)
        r = write_swap(arena_printf(&arena, "%s/uid_map", directory), owner->st_uid, uid);
    if (r >= 0)
        r = write_swap(arena_printf(&arena, "%s/gid_map", directory), owner->st_gid, gid);
    if (r >= 0)
        r = file_open(AT_FDCWD, arena_printf(&arena, "%s/ns/user", directory), O_RDONLY, 0, 0);
    while (waitpid((pid_t)pid, NULL, __WALL) < 0 && errno == EINTR)
        continue;
    fd_close(&child);
    return r;
}

int idmap_swap_owner(int copy, uid_t uid, gid_t gid)
{
    struct stat owner;
    if (fstat(copy, &owner) < 0)
        return negative_errno();
    CLOSED int mapping = open_mapping(&owner, uid, gid);
    if (mapping < 0)
        return mapping;
    struct mount_attr change = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (uint64_t)mapping };
    return mount_setattr(copy, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0 ? negative_errno()
                                                                               : 0;
}

int idmap_create_as(uid_t uid, gid_t gid)
{
    int bits = prctl(PR_GET_SECUREBITS);
    if (bits < 0 || prctl(PR_SET_SECUREBITS, bits | SECBIT_NO_SETUID_FIXUP) < 0)
        return negative_errno();
    setfsgid(gid);
    setfsuid(uid);
    if (prctl(PR_SET_SECUREBITS, bits) < 0)
        return negative_errno();
    /* These calls report no failure, only the id from before. */
    return (uid_t)setfsuid(uid) == uid && (gid_t)setfsgid(gid) == gid ? 0 : -EPERM;
}
