#include "mirror/mirror.h"

#include <inttypes.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define SPARE ".runmoat" /* a mount point in every sandbox, so no workload's files are there */
#define DRAFT "draft"
#define OPAQUE "trusted.overlay.opaque"
/* On a directory that was loaded: a hash of its path, which tells whether it has been moved. */
#define PLACE "trusted.runmoat"
#define CLOCK_SLACK_NS 1000000

enum omission {
    TOO_DEEP,
    TOO_LARGE,
    DEVICES,
    SETUID_BITS,
    ATTRIBUTES,
    OMISSIONS
};

struct walk {
    bool load, setuid, again;
    int64_t since;    /* what has not changed after this is in the layer already */
    bool silent_maps; /* a tmpfs keeps no time of a write through a mapping */
    int spare;        /* has the draft, and a link to each file of several names, by its inode */
    uint64_t left_out[OMISSIONS];
    char path[MIRROR_PATH_MAX + NAME_MAX + 2];
};

struct directory {
    struct walk *walk;
    struct directory *parent;
    const char *name;
    struct stat status;
    int from;
    int to;   /* -1 until something in it has to be written */
    int view; /* in a load, until `whole` */
    size_t depth, path_size;
    uint64_t place;
    bool whole; /* no lower layer shows through it */
    bool moved;
};

static int open_directory(int parent, const char *name)
{
    return file_open(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, 0, NO_ESCAPE);
}

static int result_of(long r)
{
    return r < 0 ? negative_errno() : 0;
}

static int open_target(struct directory *directory)
{
    if (directory->to >= 0)
        return directory->to;
    int parent = open_target(directory->parent);
    int fd = parent < 0 ? parent : open_directory(parent, directory->name);
    if (parent >= 0 && (fd == -ENOENT || fd == -ENOTDIR || fd == -ELOOP)) {
        if (fd != -ENOENT)
            unlinkat(parent, directory->name, 0);
        fd = mkdirat(parent, directory->name, 0700) < 0 ? negative_errno()
                                                        : open_directory(parent, directory->name);
    }
    return directory->to = fd;
}

static int remove_entry(struct directory *directory, const char *name)
{
    int to = open_target(directory);
    return to < 0 ? to : file_remove_tree(to, name);
}

static int leave_out(struct walk *walk, enum omission why, struct directory *directory,
                     const char *name)
{
    walk->left_out[why]++;
    return remove_entry(directory, name);
}

static int copy_attributes(struct walk *walk, int from, int to)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t size = flistxattr(from, names, sizeof(names));
    walk->left_out[ATTRIBUTES] += size < 0 && errno != ENOTSUP;
    for (const char *name = names; size > 0 && name < names + size; name += strlen(name) + 1) {
        /* Such an entry's content is elsewhere. No save makes one. */
        if (text_is(name, "trusted.overlay.metacopy") || text_is(name, "trusted.overlay.redirect"))
            return -EMEDIUMTYPE;
        if (text_after(name, "trusted.") || text_is(name, "security.selinux"))
            continue;
        ssize_t length =
            file_xattr_is_plain(name) ? fgetxattr(from, name, value, sizeof(value)) : -1;
        if (length < 0 || fsetxattr(to, name, value, (size_t)length, 0) < 0)
            walk->left_out[ATTRIBUTES]++;
    }
    return 0;
}

static int copy_metadata(struct walk *walk, int from, int to, const struct stat *status)
{
    mode_t mode = status->st_mode & ALLPERMS;
    if (!walk->load && !walk->setuid && S_ISREG(status->st_mode) && mode & (S_ISUID | S_ISGID)) {
        mode &= ~(mode_t)(S_ISUID | S_ISGID);
        walk->left_out[SETUID_BITS]++;
    }
    int r = copy_attributes(walk, from, to);
    if (r >= 0 && (fchown(to, status->st_uid, status->st_gid) < 0 || fchmod(to, mode) < 0 ||
                   futimens(to, (struct timespec[]){ status->st_atim, status->st_mtim }) < 0))
        return negative_errno();
    return r;
}

/* Holes stay holes, so the copy takes no more room than scratch allowed. */
static int copy_data(int from, int to, off_t size)
{
    off_t done = 0;
    while (done < size) {
        off_t at = lseek(from, done, SEEK_DATA);
        if (at < 0 && errno == ENXIO)
            break;
        off_t end = at < 0 ? at : lseek(from, at, SEEK_HOLE);
        if (end < 0)
            return negative_errno();
        if (at != done && lseek(to, at, SEEK_SET) < 0)
            return -EFBIG;
        while (at < end) {
            ssize_t sent = sendfile(to, from, &at, (size_t)(end - at));
            if (sent <= 0)
                return sent < 0 ? negative_errno() : -EIO;
        }
        done = end;
    }
    return done < size ? result_of(ftruncate(to, size)) : 0;
}

static int draft_file(struct walk *walk, int parent, const char *name, const struct stat *status)
{
    CLOSED int from = file_open(parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0, NO_ESCAPE);
    CLOSED int to =
        from < 0 ? from : file_open(walk->spare, DRAFT, O_WRONLY | O_CREAT | O_EXCL, 0600, 0);
    int r = to < 0 ? to : copy_data(from, to, status->st_size);
    return r < 0 ? r : copy_metadata(walk, from, to, status);
}

/* A symbolic link, a FIFO, or in a load a whiteout. */
static int draft_node(const struct walk *walk, int parent, const char *name,
                      const struct stat *status)
{
    static char target[PATH_MAX + 1];
    int spare = walk->spare;
    if (S_ISLNK(status->st_mode)) {
        ssize_t size = readlinkat(parent, name, target, PATH_MAX);
        if (size < 0)
            return negative_errno();
        target[size] = '\0';
        if (symlinkat(target, spare, DRAFT) < 0)
            return negative_errno();
    } else if (mknodat(spare, DRAFT, status->st_mode & S_IFMT, 0) < 0 ||
               fchmodat(spare, DRAFT, status->st_mode & ACCESSPERMS, 0) < 0) {
        return negative_errno();
    }
    const struct timespec times[] = { status->st_atim, status->st_mtim };
    if (fchownat(spare, DRAFT, status->st_uid, status->st_gid, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    return result_of(utimensat(spare, DRAFT, times, AT_SYMLINK_NOFOLLOW));
}

static int draft(struct walk *walk, int parent, const char *name, const struct stat *status)
{
    const struct formatted inode = format_count(status->st_ino);
    bool shared = status->st_nlink > 1;
    if (shared && linkat(walk->spare, inode.text, walk->spare, DRAFT, 0) == 0)
        return 0;
    /* A whiteout that has too many names can as well be another. */
    if (shared && errno == EMLINK && S_ISCHR(status->st_mode))
        unlinkat(walk->spare, inode.text, 0);
    else if (shared && errno != ENOENT)
        return negative_errno();
    int r = S_ISREG(status->st_mode) ? draft_file(walk, parent, name, status)
                                     : draft_node(walk, parent, name, status);
    return r < 0 || !shared ? r : result_of(linkat(walk->spare, DRAFT, walk->spare, inode.text, 0));
}

static bool is_new(const struct walk *walk, const struct stat *status)
{
    return mirror_nanoseconds(status->st_ctim) > walk->since;
}

/* Only a save writes to the layer after the stamp. */
static bool was_saved(const struct walk *walk, int to, const char *name, const struct stat *status)
{
    struct stat copy;
    return walk->again && walk->since > 0 && status->st_nlink == 1 &&
           !(status->st_mode & (S_ISUID | S_ISGID)) &&
           fstatat(to, name, &copy, AT_SYMLINK_NOFOLLOW) == 0 && copy.st_nlink == 1 &&
           is_new(walk, &copy) && copy.st_mode == status->st_mode &&
           copy.st_size == status->st_size &&
           mirror_nanoseconds(copy.st_ctim) > mirror_nanoseconds(status->st_ctim) &&
           mirror_nanoseconds(copy.st_mtim) == mirror_nanoseconds(status->st_mtim);
}

static int copy_leaf(struct walk *walk, struct directory *directory, const char *name,
                     const struct stat *status)
{
    bool whiteout = S_ISCHR(status->st_mode) && status->st_rdev == 0;
    if (!is_new(walk, status) && !directory->moved && (status->st_nlink == 1 || whiteout) &&
        !(walk->silent_maps && S_ISREG(status->st_mode)))
        return 0;
    /* A socket is of no use without its process. */
    if (S_ISSOCK(status->st_mode) || (whiteout && (!walk->load || directory->whole)))
        return remove_entry(directory, name);
    if (!whiteout && (S_ISCHR(status->st_mode) || S_ISBLK(status->st_mode)))
        return leave_out(walk, DEVICES, directory, name);

    int to = open_target(directory);
    if (to < 0 || was_saved(walk, to, name, status))
        return SMALLER(to, 0);
    int r = draft(walk, directory->from, name, status);
    if (r == -EFBIG || r == -EMLINK) {
        unlinkat(walk->spare, DRAFT, 0);
        return leave_out(walk, TOO_LARGE, directory, name);
    }
    if (r < 0 || renameat(walk->spare, DRAFT, to, name) == 0)
        return r;
    r = errno == EISDIR ? file_remove_tree(to, name) : negative_errno();
    return r < 0 ? r : result_of(renameat(walk->spare, DRAFT, to, name));
}

typedef int entry_action(void *directory, int fd, const char *name);

static int for_each_entry(struct directory *directory, int fd, entry_action *action)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return file_for_each_entry(copy < 0 ? negative_errno() : copy, action, directory);
}

static int prune_entry(void *context, int to, const char *name)
{
    const struct directory *directory = context;
    struct stat status;
    if (fstatat(directory->from, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    return errno == ENOENT ? file_remove_tree(to, name) : negative_errno();
}

static bool is_opaque(int fd)
{
    char value;
    return fgetxattr(fd, OPAQUE, &value, 1) == 1 && value == 'y';
}

/* A directory that the image has no part in is made opaque. Otherwise its copy in the engine's
 * mount, which lies below scratch, would keep the workload from renaming it. */
static int begin_load(struct directory *directory)
{
    struct stat merged;
    int to = open_target(directory);
    if (to < 0 || fsetxattr(to, PLACE, &directory->place, sizeof(directory->place), 0) < 0)
        return to < 0 ? to : negative_errno();
    if (directory->whole)
        return 0;
    directory->view = open_directory(directory->parent->view, directory->name);
    if (directory->view < 0 || fstat(directory->view, &merged) < 0)
        return directory->view < 0 ? directory->view : negative_errno();
    /* An overlay gives one link to a directory that is merged from several layers. */
    directory->whole = is_opaque(directory->from) || merged.st_nlink > 1;
    return directory->whole ? result_of(fsetxattr(to, OPAQUE, "y", 1, 0)) : 0;
}

static int begin_save(struct walk *walk, struct directory *directory)
{
    uint64_t place;
    struct stat had;
    directory->moved |= fgetxattr(directory->from, PLACE, &place, sizeof(place)) == sizeof(place) &&
                        place != directory->place;
    directory->whole |= directory->moved || is_opaque(directory->from);
    if (!directory->moved && !is_new(walk, &directory->status))
        return 0;
    /* Every start writes the container's names there. */
    if (text_is(walk->path, "/etc") && !directory->whole &&
        (fstatat(directory->parent->to, "etc", &had, AT_SYMLINK_NOFOLLOW) == 0 &&
         had.st_mode == directory->status.st_mode && had.st_uid == directory->status.st_uid &&
         had.st_gid == directory->status.st_gid))
        return 0;
    int to = open_target(directory);
    return to < 0 || !directory->whole ? SMALLER(to, 0)
                                       : for_each_entry(directory, to, prune_entry);
}

static uint64_t hash_place(uint64_t parent, const char *name)
{
    uint64_t hash = parent ^ UINT64_C(0xcbf29ce484222325);
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    return hash;
}

static entry_action copy_entry;

static int copy_directory(struct walk *walk, struct directory *parent, const char *name,
                          const struct stat *status)
{
    struct directory directory = {
        walk,
        parent,
        name,
        *status,
        .from = open_directory(parent->from, name),
        .to = -1,
        .view = -1,
        .depth = parent->depth + 1,
        .path_size = strlen(walk->path),
        .place = hash_place(parent->place, name),
        .whole = parent->whole,
        .moved = parent->moved,
    };
    int r = directory.from;
    if (r >= 0)
        r = walk->load ? begin_load(&directory) : begin_save(walk, &directory);
    if (r >= 0)
        r = for_each_entry(&directory, directory.from, copy_entry);
    if (r >= 0 && directory.to >= 0) {
        walk->path[directory.path_size] = '\0';
        r = copy_metadata(walk, directory.from, directory.to, status);
    }
    fd_close(&directory.from);
    fd_close(&directory.to);
    fd_close(&directory.view);
    return r;
}

static int copy_entry(void *context, int from, const char *name)
{
    /* Under runc, these are mounts. */
    static const char *const not_kept[] = {
        "/.runmoat",        "/dev", "/proc", "/sys", "/etc/hosts", "/etc/hostname",
        "/etc/resolv.conf", NULL,
    };
    struct directory *directory = context;
    struct walk *walk = directory->walk;
    struct stat status;
    size_t size = strnlen(name, NAME_MAX);
    char *end = walk->path + directory->path_size;
    *end = '/';
    *(char *)mempcpy(end + 1, name, size) = '\0';
    if (directory->depth < 2 && text_in(walk->path, not_kept))
        return 0;
    if (directory->depth == MIRROR_DEPTH_MAX || directory->path_size + 1 + size > MIRROR_PATH_MAX)
        return leave_out(walk, TOO_DEEP, directory, name);
    if (fstatat(from, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return negative_errno();
    return S_ISDIR(status.st_mode) ? copy_directory(walk, directory, name, &status)
                                   : copy_leaf(walk, directory, name, &status);
}

/* If the clock has been set back, times tell nothing, and everything is copied. */
static void read_stamp(struct walk *walk, int from)
{
    struct mirror_stamp stamp, now = mirror_now();
    struct statfs scratch;
    if (fgetxattr(from, MIRROR_STAMP, &stamp, sizeof(stamp)) == sizeof(stamp) &&
        now.wall - now.boot > stamp.wall - stamp.boot - CLOCK_SLACK_NS)
        walk->since = stamp.wall;
    walk->silent_maps = fstatfs(from, &scratch) < 0 || scratch.f_type == TMPFS_MAGIC;
}

static int copy_root(struct walk *walk, struct directory *root)
{
    if (root->from < 0 || root->to < 0 || fstat(root->from, &root->status) < 0)
        return -EBADF;
    if (!walk->load)
        read_stamp(walk, root->from);
    int r = file_remove_tree(root->to, SPARE);
    if (r >= 0)
        r = result_of(mkdirat(root->to, SPARE, 0700));
    CLOSED int spare = walk->spare = r < 0 ? r : open_directory(root->to, SPARE);
    if (spare < 0)
        return spare;
    r = for_each_entry(root, root->from, copy_entry);
    int removed = file_remove_tree(root->to, SPARE);
    if (r < 0)
        return r;
    walk->path[0] = '\0';
    r = removed < 0 ? removed : copy_metadata(walk, root->from, root->to, &root->status);
    if (r >= 0 && !walk->load && fremovexattr(root->to, MIRROR_UNSAVED) < 0 && errno != ENODATA)
        return negative_errno();
    return r;
}

static void describe_omissions(const struct walk *walk, struct json *answer)
{
    static const char *const names[] = {
        [TOO_DEEP] = "paths of more than 256 levels or 3800 bytes",
        [TOO_LARGE] = "files too large or with too many links for the engine's disk",
        [DEVICES] = "devices",
        [SETUID_BITS] = "setuid and setgid bits, which need user.setuid and a private engine store",
        [ATTRIBUTES] = "file capabilities and other extended attributes",
    };
    ARENA(arena);
    const char *text = NULL;
    for (size_t i = 0; i < OMISSIONS; i++)
        if (walk->left_out[i] > 0)
            text = arena_printf(&arena, "%s%s%s (%" PRIu64 ")", text ?: "", text ? "; " : "",
                                names[i], walk->left_out[i]);
    json_add_string(answer, "left_out", text);
}

int mirror(const struct json *arguments, struct json *answer, struct error *err)
{
    struct walk walk = {
        .load = json_get_bool(arguments, "load"),
        .setuid = json_get_bool(arguments, "setuid"),
        .again = json_get_bool(arguments, "again"),
        .since = INT64_MIN,
    };
    CLOSED int from = open_directory(MIRROR_FROM, ".");
    CLOSED int to = open_directory(MIRROR_TO, ".");
    int r =
        copy_root(&walk, &(struct directory){ &walk, .from = from, .to = to, .view = MIRROR_VIEW });
    if (r == -EMEDIUMTYPE)
        return fail(err, r, "%.200s is a metacopy or a redirect in the engine's layer", walk.path);
    if (r == -ENOSPC && walk.load)
        return fail(err, r,
                    "they do not fit in scratch (an operator can raise limits.scratch and "
                    "limits.scratch_files)");
    if (r < 0)
        return fail_code(err, r, "cannot copy %.200s", walk.path[0] ? walk.path : "/");
    describe_omissions(&walk, answer);
    return 0;
}
