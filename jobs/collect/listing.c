/* `session ls`. */
#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "jobs/collect/collect.h"
#include "jobs/protocol/wire.h"

#define NAMES_SIZE_MAX (4 * MIB)
#define XATTR_OVERHEAD 64        /* so that many tiny ones count too */
#define LAST_SECOND 253402300799 /* of the year 9999 */

struct listing {
    int root, socket;
    uint64_t entries, names_size, unlisted;
    struct error *err;
};

static const char *type_name(mode_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "link"
                           : "special";
}

static void describe_link(struct listing *listing, struct json *entry, int located,
                          const char *path)
{
    char target[PATH_MAX] = "";
    struct stat status;
    if (readlinkat(located, "", target, sizeof(target) - 1) > 0)
        json_add_string(entry, "target", target);
    listing->names_size += strlen(target);
    CLOSED int followed = file_open_in_root(listing->root, path, O_PATH);
    if (followed >= 0 && fstat(followed, &status) == 0)
        json_add_string(entry, "target_type", type_name(status.st_mode));
}

static bool is_text(const char *bytes, size_t size)
{
    return !memchr(bytes, '\0', size) && utf8_is_valid(span_of(bytes, size));
}

/* By path, since an O_PATH descriptor gives none. It stays within our root, the sandbox's. */
static void describe_xattrs(struct listing *listing, struct json *entry, const char *path)
{
    static char names[XATTR_LIST_MAX], value[XATTRS_SIZE_MAX + 1];
    struct json *xattrs = NULL;
    ssize_t size = llistxattr(path, names, sizeof(names));
    bool cut = size < 0 && errno == E2BIG;
    size_t used = 0;
    for (const char *name = names; size > 0 && name < names + size; name += strlen(name) + 1) {
        if (!file_xattr_is_plain(name) || json_get(xattrs, name))
            continue;
        ssize_t length = lgetxattr(path, name, value, XATTRS_SIZE_MAX);
        if (length < 0 || used + strlen(name) + (size_t)length > XATTRS_SIZE_MAX ||
            !is_text(name, strlen(name)) || !is_text(value, (size_t)length)) {
            cut = true;
            continue;
        }
        value[length] = '\0';
        xattrs = xattrs ?: json_add_object(entry, "xattrs");
        json_add_string(xattrs, name, value);
        used += strlen(name) + (size_t)length;
        listing->names_size += XATTR_OVERHEAD;
    }
    listing->names_size += used;
    if (cut)
        json_add_bool(entry, "xattrs_cut", true);
}

/* `located` is an O_PATH descriptor, of the link itself if it is one. */
static int send_entry(struct listing *listing, int located, const char *path)
{
    ARENA(arena);
    struct stat status;
    if (fstat(located, &status) < 0)
        return fail_errno(listing->err, "cannot look at %s", text_escape(&arena, path));
    uint64_t seconds = (uint64_t)SMALLER(LARGER(status.st_mtime, 0), LAST_SECOND);
    struct json *message = json_new(&arena, JSON_OBJECT);
    struct json *entry = json_add_object(message, "entry");
    json_add_string(entry, "path", path);
    json_add_string(entry, "name", path_name(path));
    json_add_string(entry, "type", type_name(status.st_mode));
    json_add_uint(entry, "size", (uint64_t)status.st_size);
    json_add_uint(entry, "mode", status.st_mode & ALLPERMS);
    json_add_uint(entry, "uid", status.st_uid);
    json_add_uint(entry, "gid", status.st_gid);
    json_add_string(
        entry, "modified",
        format_timestamp(seconds * USEC_PER_SEC + (uint64_t)status.st_mtim.tv_nsec / 1000).text);
    if (S_ISLNK(status.st_mode))
        describe_link(listing, entry, located, path);
    else
        describe_xattrs(listing, entry, path);
    listing->names_size += strlen(path);
    return wire_send(listing->socket, message, NULL, listing->err);
}

static int is_child(const struct dirent *entry)
{
    return !text_is(entry->d_name, ".") && !text_is(entry->d_name, "..");
}

static int send_children(struct listing *listing, int directory, const char *path, uint64_t levels,
                         int *ret_code);

static int send_child(struct listing *listing, int directory, const char *parent, const char *name,
                      uint64_t levels)
{
    ARENA(arena);
    const char *path = arena_printf(&arena, "%s/%s", parent[1] ? parent : "", name);
    bool fits = listing->entries < LISTING_ENTRIES_MAX && listing->names_size < NAMES_SIZE_MAX &&
                strlen(path) < PATH_MAX;
    CLOSED int located =
        fits ? file_open(directory, name, O_PATH | O_NOFOLLOW, 0, NO_ESCAPE) : -E2BIG;
    if (located < 0) {
        listing->unlisted += located != -ENOENT;
        return 0;
    }
    listing->entries++;
    int code = 0, r = send_entry(listing, located, path);
    if (r >= 0 && levels > 1)
        r = send_children(listing, located, path, levels - 1, &code);
    listing->unlisted += code < 0 && code != -ENOENT;
    return r;
}

/* If it is a directory that cannot be read, `ret_code` says why. */
static int send_children(struct listing *listing, int directory, const char *path, uint64_t levels,
                         int *ret_code)
{
    FREED struct dirent **names = NULL;
    int r = 0, count = scandirat(directory, ".", &names, is_child, alphasort);
    *ret_code = count < 0 && errno != ENOTDIR ? negative_errno() : 0;
    for (int i = 0; i < count; free(names[i++]))
        r = r < 0 ? r : send_child(listing, directory, path, names[i]->d_name, levels);
    return r;
}

int collect_listing(int directory, int socket, const struct json *policy, struct error *err)
{
    struct listing listing = { directory, socket, .err = err };
    const char *path = json_get_string(policy, "list") ?: "/";
    uint64_t levels = json_get_uint(policy, "levels", 0);
    CLOSED int itself = file_open_in_root(directory, path, O_PATH | O_NOFOLLOW);
    if (itself < 0)
        return fail_code(err, itself, "cannot list %s", path);
    CLOSED int followed = levels > 0 ? file_open_in_root(directory, path, O_PATH) : -1;
    int code = 0, r = send_entry(&listing, itself, path);
    if (r >= 0 && followed >= 0)
        r = send_children(&listing, followed, path, levels, &code);
    if (code < 0)
        return fail_code(err, code, "cannot list %s", path);
    struct json *last = json_new(policy->arena, JSON_OBJECT);
    json_add_uint(last, "unlisted", listing.unlisted);
    return r < 0 ? r : wire_send(socket, last, NULL, err);
}
