#include "jobs/protocol/sockets.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/json.h"
#include "base/text.h"

#define REAL_SESSION_DIRECTORY POOL_DIRECTORY "/sessions"

enum {
    UID_MAP_MAX = 16 * 1024
};

static bool is_link(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && S_ISLNK(status.st_mode);
}

int session_directory_make(void)
{
    if (is_link(SESSION_DIRECTORY))
        return file_make_directories(REAL_SESSION_DIRECTORY, 0755);
    int r = file_make_directories(POOL_DIRECTORY, 0755);
    if (r >= 0)
        r = file_make_directories(SESSION_DIRECTORY, 0755);
    CLOSED int lock =
        r < 0 ? r : file_open(AT_FDCWD, SESSION_DIRECTORY "/lock", O_RDWR | O_CREAT, 0600, 0);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return lock < 0 ? lock : negative_errno();
    if (is_link(SESSION_DIRECTORY))
        return 0;
    /* In one step, so that a running session is never out of reach. If that fails, they all still
     * work, but not from a container. */
    unlink(REAL_SESSION_DIRECTORY);
    if (symlink("pools/sessions", REAL_SESSION_DIRECTORY) == 0 &&
        renameat2(AT_FDCWD, SESSION_DIRECTORY, AT_FDCWD, REAL_SESSION_DIRECTORY, RENAME_EXCHANGE) <
            0)
        unlink(REAL_SESSION_DIRECTORY);
    return 0;
}

static const char *session_directory(void)
{
    return access(SESSION_DIRECTORY, F_OK) == 0 ? SESSION_DIRECTORY : REAL_SESSION_DIRECTORY;
}

static bool take_number(struct span *text, uint64_t *ret)
{
    struct span word;
    return span_take_word(text, &word) && span_take_decimal(&word, ret);
}

uid_t session_own_uid(void)
{
    BUFFER(map);
    uid_t own = geteuid();
    CLOSED int file = file_open(AT_FDCWD, "/proc/self/uid_map", O_RDONLY, 0, 0);
    if (file < 0 || fd_read_all(file, UID_MAP_MAX, &map) < 0)
        return own;
    struct span rest = span_of(buffer_text(&map), map.size);
    for (uint64_t inside, outside, count;
         take_number(&rest, &inside) && take_number(&rest, &outside) && take_number(&rest, &count);)
        if (own >= inside && own - inside < count)
            return (uid_t)(outside + own - inside);
    return own;
}

const char *session_prefix(struct arena *arena, uid_t owner)
{
    return arena_printf(arena, "%u.", owner);
}

const char *session_socket_path(struct arena *arena, uid_t owner, const char *id)
{
    return arena_printf(arena, "%s/%s%s", session_directory(), session_prefix(arena, owner), id);
}

const char **session_ids(struct arena *arena, uid_t owner)
{
    return socket_names(arena, session_directory(), session_prefix(arena, owner));
}

const char **socket_names(struct arena *arena, const char *directory, const char *prefix)
{
    FREED struct dirent **entries = NULL;
    struct json *names = json_new(arena, JSON_ARRAY);
    int count = scandir(directory, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_type == DT_SOCK || entries[i]->d_type == DT_UNKNOWN)
            json_add_string(names, NULL, text_after(entries[i]->d_name, prefix));
        free(entries[i]);
    }
    return json_as_strings(arena, names);
}
