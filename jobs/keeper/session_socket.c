/* A session listens on a socket that only its owner can open.
 *
 * That socket is also its place among its owner's job.sessions. It stays until the sandbox has
 * ended and no call holds its files any more, since a caller can stall a call for ever. */
#include <inttypes.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "jobs/keeper/session.h"
#include "jobs/protocol/connection.h"
#include "jobs/protocol/sockets.h"

enum {
    HOST_SESSIONS_MAX = 256 /* a user may have many uids */
};

static uint64_t count_sockets(struct arena *arena, const char *prefix)
{
    uint64_t count = 0;
    for (const char **name = socket_names(arena, SESSION_DIRECTORY, prefix); *name; name++)
        count++;
    return count;
}

/* A keeper that was killed leaves its socket. */
static void remove_dead_sockets(struct arena *arena, const char *prefix)
{
    for (const char **name = socket_names(arena, SESSION_DIRECTORY, prefix); *name; name++) {
        const char *path = arena_printf(arena, SESSION_DIRECTORY "/%s%s", prefix, *name);
        CLOSED int probe = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
        if (probe == -ECONNREFUSED)
            unlink(path);
    }
}

static int check_room(const struct job_sandbox *sandbox, uid_t owner, struct error *err)
{
    struct arena *arena = sandbox->arena;
    const char *own = session_prefix(arena, owner);
    /* A probe makes a live session fork, so other users' are probed only at need. */
    remove_dead_sockets(arena, count_sockets(arena, "") < HOST_SESSIONS_MAX ? own : "");
    if (count_sockets(arena, own) >= sandbox->profile.job.sessions)
        return fail(err, -EAGAIN,
                    "you have %" PRIu64
                    " sessions already (stop one, or put it to sleep; an operator can raise "
                    "job.sessions)",
                    sandbox->profile.job.sessions);
    if (count_sockets(arena, "") >= HOST_SESSIONS_MAX)
        return fail(err, -EAGAIN, "this host has %d sessions already", HOST_SESSIONS_MAX);
    return 0;
}

int session_listen(const struct job_sandbox *sandbox, const char *path, struct error *err)
{
    /* In a file that callers cannot open, or one could hold the lock for ever. */
    int r = session_directory_make();
    CLOSED int lock =
        r < 0 ? r : file_open(AT_FDCWD, SESSION_DIRECTORY "/lock", O_RDWR | O_CREAT, 0600, 0);
    if (lock < 0 || flock(lock, LOCK_EX) < 0)
        return fail_errno(err, "cannot open " SESSION_DIRECTORY);
    r = check_room(sandbox, sandbox->owner, err);
    if (r < 0)
        return r;
    CLOSED int listener = socket_listen(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (listener >= 0 && chmod(path, 0600) == 0 && chown(path, sandbox->owner, 0) == 0)
        return fd_take(&listener);
    r = fail_errno(err, "cannot listen at %s", path);
    unlink(path);
    return r;
}

void session_turn_away(int listener)
{
    struct error err;
    for (int socket; (socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0;) {
        message_answer(socket, fail(&err, -ECONNREFUSED, "the session has ended"), &err, NULL);
        connection_close(&socket);
    }
}
