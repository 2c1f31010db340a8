/* runmoat-pool: sandboxes that have booted and never run anything, and a socket at which a group's
 * members can have one. This process is root, and reads nothing that they send: its queue looks at
 * a caller's first message, and a keeper does the rest. It runs until SIGTERM or SIGINT, and jobs
 * and sessions that it has started go on without it. */
#include <glob.h>
#include <grp.h>
#include <linux/sockios.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/message.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/program.h"
#include "jobs/pool/keepers.h"
#include "jobs/protocol/connection.h"
#include "jobs/protocol/queue.h"
#include "jobs/protocol/sockets.h"

#define DEFAULT_GROUP "runmoat"
#define EXPIRE_USEC (10 * USEC_PER_SEC)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+-."

/* <linux/un.h> has it, but clashes with libc's headers. */
#define SIOCUNIXFILE SIOCPROTOPRIVATE

enum {
    QUEUE_START_MS = 60000,
    PRELOAD_SIZE_MAX = 4096
};

struct pool {
    struct keepers keepers;
    unsigned jobs;      /* running at once; further callers wait */
    unsigned jobs_each; /* the same, for one user */
    gid_t group;        /* -1 for root alone */
    int queue;          /* the link to it */
    int socket_file;    /* at which it listens */
    bool proven;        /* a sandbox has booted */
    struct error *err;

    struct arena profile_arena;
    struct profile profile;
    struct buffer profile_text;
};

static void say(const struct pool *pool, const char *text)
{
    BUFFER(line);
    text_append_escaped(&line, span_of_text(text));
    fprintf(stderr, "runmoat: pool %s: %s\n", pool->keepers.offer.pool, line.data);
}

/* Read for every order, so no job starts under a profile that has since been edited. */
static int refresh_profile(struct pool *pool, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    struct profile profile;
    int r = profile_load(&arena, pool->keepers.offer.call->profile, &profile, err);
    if (r >= 0)
        json_write(&text, profile.resolved);
    if (text_is(buffer_text(&text), buffer_text(&pool->profile_text)))
        return r;
    if (pool->keepers.offer.profile)
        say(pool, r < 0 ? err->text : "the profile has changed; replacing the ready sandboxes");
    keepers_retire(&pool->keepers);
    arena_free(&pool->profile_arena);
    buffer_free(&pool->profile_text);
    buffer_append_text(&pool->profile_text, buffer_text(&text));
    pool->profile_arena = arena;
    arena = (struct arena){ 0 };
    pool->keepers.offer.profile = r < 0 ? NULL : &pool->profile;
    if (r >= 0)
        pool->profile = profile;
    return r;
}

static void on_keepers_changed(void *context, const char *failure)
{
    struct pool *pool = context;
    pool->proven |= pool->keepers.counts[SLOT_READY] > 0;
    if (failure && !pool->proven)
        sd_event_exit(pool->keepers.event, fail(pool->err, -EIO, "%s", failure));
    else if (failure)
        say(pool, failure);
}

static void on_notice(void *context, const char *text)
{
    say(context, text);
}

/* A sleeping session has no process to keep its time. */
static int on_expire(sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct pool *pool = context;
    struct error err;
    glob_t found;
    if (glob(SESSION_STORE "/*/*", GLOB_NOSORT, NULL, &found) == 0 && pool->keepers.offer.profile) {
        CLOSED int link = keeper_start(&pool->keepers.offer, KEEPER_EXPIRE, &err);
        if (link < 0)
            say(pool, err.text);
    }
    globfree(&found);
    sd_event_source_set_time(source, clock_boot_usec() + EXPIRE_USEC);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* A queue that has ended, or that breaks the rules, ends the pool. */
static int give_up(struct pool *pool, const char *why)
{
    return sd_event_exit(pool->keepers.event, fail(pool->err, -EPROTO, "the pool's queue %s", why));
}

static void release_place(void *context, uid_t user)
{
    struct pool *pool = context;
    int r = message_send_bytes(pool->queue, span_of(&user, sizeof(user)), NULL);
    if (r < 0)
        give_up(pool, r == -EAGAIN ? "does not listen" : "has ended");
}

static void send_status(const struct pool *pool, int connection, uint32_t waiting)
{
    ARENA(arena);
    struct json *status = offer_describe(&arena, &pool->keepers.offer);
    json_add_uint(status, "size", pool->keepers.size);
    json_add_uint(status, "ready", keepers_count(&pool->keepers, KEEPER_PARKED, SLOT_READY));
    json_add_uint(status, "sessions", pool->keepers.sessions);
    json_add_uint(status, "ready_sessions",
                  keepers_count(&pool->keepers, KEEPER_PARKED_SESSION, SLOT_READY));
    json_add_uint(status, "running", pool->keepers.counts[SLOT_BUSY]);
    json_add_uint(status, "waiting", waiting);
    connection_tell(connection, status);
}

static bool has_option(int socket, int name, int expected)
{
    int value;
    socklen_t size = sizeof(value);
    return getsockopt(socket, SOL_SOCKET, name, &value, &size) == 0 && value == expected;
}

/* Only of a connection that was accepted at our socket is the peer a caller. The queue has others
 * whose peer is root: its link, and the listener. */
static bool find_caller(const struct pool *pool, int connection, uid_t *ret)
{
    struct stat ours, theirs;
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (!has_option(connection, SO_DOMAIN, AF_UNIX) || !has_option(connection, SO_ACCEPTCONN, 0))
        return false;
    CLOSED int file = ioctl(connection, SIOCUNIXFILE);
    if (file < 0 || fstat(file, &theirs) < 0 || fstat(pool->socket_file, &ours) < 0 ||
        theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino ||
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    *ret = peer.uid;
    return true;
}

static void serve(struct pool *pool, int *connection, uid_t user, enum keeper_mode mode)
{
    struct error err;
    int r = refresh_profile(pool, &err);
    if (r >= 0)
        r = keepers_dispatch(&pool->keepers, connection, user, mode, &err);
    if (r >= 0)
        return;
    connection_refuse(*connection, r, &err);
    release_place(pool, user);
}

static int on_queue(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct pool *pool = context;
    struct queue_request request;
    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    uid_t user;
    int size = message_receive_bytes(fd, &request, sizeof(request), &fds);
    if (size == -EPIPE)
        return give_up(pool, "has ended");
    if (size != sizeof(request) || fds.count != 1 || request.action > QUEUE_SERVE_COLD)
        return give_up(pool, "sent a malformed request");
    if (!find_caller(pool, fds.fds[0], &user))
        return give_up(pool, "sent what is not a caller's connection");

    if (request.action == QUEUE_SEND_STATUS) {
        send_status(pool, fds.fds[0], request.waiting);
    } else if (request.action != QUEUE_CLOSE) {
        /* The queue counts a place from before we do until after, so it never needs to. */
        if (pool->keepers.counts[SLOT_BUSY] >= pool->jobs ||
            keepers_count_jobs(&pool->keepers, user) >= pool->jobs_each)
            return give_up(pool, "asked for more jobs than the pool allows");
        serve(pool, &fds.fds[0], user,
              request.action == QUEUE_SERVE           ? KEEPER_PARKED
              : request.action == QUEUE_SERVE_SESSION ? KEEPER_PARKED_SESSION
                                                      : KEEPER_COLD);
    }
    connection_close(&fds.fds[0]);
    return 0;
}

static int on_profiles(UNUSED sd_event_source *source, UNUSED const struct inotify_event *event,
                       void *context)
{
    struct error ignored; /* it is in the log, and each caller is told */
    refresh_profile(context, &ignored);
    return 0;
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     void *context)
{
    struct pool *pool = context;
    if (info->ssi_signo != SIGHUP)
        return sd_event_exit(pool->keepers.event, 0);
    keepers_retire(&pool->keepers);
    return on_profiles(NULL, NULL, pool);
}

static int watch_host(struct pool *pool, struct error *err)
{
    static const int numbers[] = { SIGTERM, SIGINT, SIGHUP };
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        sigaddset(&set, numbers[i]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    signal(SIGCHLD, SIG_IGN); /* a keeper's link tells of its end */
    signal(SIGPIPE, SIG_IGN);
    /* For every keeper's link and every waiting caller. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

    int r = sd_event_new(&pool->keepers.event);
    for (size_t i = 0; r >= 0 && i < LENGTH(numbers); i++)
        r = sd_event_add_signal(pool->keepers.event, NULL, numbers[i], on_signal, pool);
    if (r >= 0)
        r = sd_event_add_time(pool->keepers.event, NULL, CLOCK_BOOTTIME, 0, 0, on_expire, pool);
    if (r < 0)
        return fail_code(err, r, "cannot set up the pool");
    /* Where this fails, an edit is noticed at the next order instead. */
    sd_event_add_inotify(pool->keepers.event, NULL, PROFILE_DIRECTORY,
                         IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ATTRIB, on_profiles, pool);
    return 0;
}

/* The queue of a pool that was killed holds the socket for a moment longer. */
static bool is_served(const char *path)
{
    struct ucred listener;
    socklen_t size = sizeof(listener);
    CLOSED int socket = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (socket < 0)
        return socket == -EAGAIN;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &listener, &size) < 0 || listener.pid == 0 ||
           kill(listener.pid, 0) == 0 || errno != ESRCH;
}

static int open_socket(struct pool *pool, const char *path, struct error *err)
{
    if (is_served(path))
        return fail(err, -EADDRINUSE, "a pool named %s is running already (see --name)",
                    pool->keepers.offer.pool);
    unlink(path);
    int r = file_make_directories(POOL_DIRECTORY, 0755);
    /* Under our umask only root can connect, until the group is set. */
    CLOSED int listener = r < 0 ? r : socket_listen(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (listener < 0)
        return fail_code(err, listener, "cannot listen at %s", path);
    pool->socket_file = ioctl(listener, SIOCUNIXFILE);
    if (pool->socket_file < 0 || chown(path, 0, pool->group) < 0 ||
        chmod(path, pool->group == (gid_t)-1 ? 0600 : 0660) < 0)
        return fail_errno(err, "cannot listen at %s", path);
    return fd_take(&listener);
}

static int start_queue(struct pool *pool, int listener, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    const char *program = program_find_helper(&arena, "runmoat-queue");
    if (!program)
        return fail(err, -ENOENT, "runmoat-queue is missing from " RUNMOAT_LIBEXECDIR);
    struct json *settings = offer_describe(&arena, &pool->keepers.offer);
    json_add_uint(settings, "version", QUEUE_VERSION);
    json_add_uint(settings, "jobs", pool->jobs);
    json_add_uint(settings, "jobs_each", pool->jobs_each);
    json_write(&text, settings);

    int ends[2], room = POOL_JOBS_MAX * KIB; /* for every place to come free at once */
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(err, "cannot start the pool's queue");
    pool->queue = ends[0];
    setsockopt(pool->queue, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
    const int fds[] = { -1, -1, -1, [QUEUE_LINK] = ends[1], [QUEUE_LISTENER] = listener };
    const struct spawn spawn = {
        .argv = (const char *[]){ program, text.data, NULL },
        .fds = fds,
        .fd_count = LENGTH(fds),
    };
    int r = process_spawn(&spawn, err);
    fd_close(&ends[1]);
    if (r >= 0)
        r = message_await(pool->queue, "the pool's queue", QUEUE_START_MS, NULL, err);
    if (r < 0)
        return r;
    r = fd_set_nonblocking(pool->queue);
    if (r >= 0)
        r = sd_event_add_io(pool->keepers.event, NULL, pool->queue, EPOLLIN, on_queue, pool);
    return r < 0 ? fail_code(err, r, "cannot watch the pool's queue") : 0;
}

static int run(struct pool *pool, struct arena *arena, struct error *err)
{
    const char *path = arena_printf(arena, POOL_DIRECTORY "/%s.sock", pool->keepers.offer.pool);
    int r = watch_host(pool, err);
    if (r >= 0)
        r = keepers_open(&pool->keepers, err);
    if (r >= 0)
        r = refresh_profile(pool, err);
    int listener = r < 0 ? r : open_socket(pool, path, err);
    if (listener < 0)
        return listener;
    r = start_queue(pool, listener, err);
    fd_close(&listener); /* without a queue, callers are refused rather than left waiting */
    if (r >= 0) {
        say(pool, arena_printf(arena, "listening at %s", path));
        sd_notify(true, "READY=1");
        error_set(err, "the pool's event loop failed");
        r = sd_event_loop(pool->keepers.event);
    }
    file_remove_tree(AT_FDCWD, path_from(arena, WARM_DIRECTORY, pool->keepers.offer.pool));
    unlink(path);
    return r;
}

static int read_number(const char *flag, const char *text, unsigned least, unsigned *ret,
                       struct error *err)
{
    uint64_t value;
    if (!parse_uint(text, &value) || value < least || value > POOL_JOBS_MAX)
        return fail(err, -EINVAL, "--%s must be from %u to %d, not \"%.80s\"", flag, least,
                    POOL_JOBS_MAX, text);
    *ret = (unsigned)value;
    return 0;
}

static int check_preload(const char *list, struct error *err)
{
    struct span rest = span_of_text(list), module;
    bool valid = rest.size > 0 && rest.size <= PRELOAD_SIZE_MAX && !text_ends_with(list, ",");
    while (valid && span_take_field(&rest, ',', &module))
        valid = span_is_alnum(module, "_.");
    if (!valid)
        return fail(err, -EINVAL,
                    "--preload takes Python modules with only commas between them, such as "
                    "numpy,matplotlib.pyplot, not \"%.80s\"",
                    list);
    return 0;
}

/* Where the default group does not exist, the pool is root's alone. */
static int find_group(const char *name, gid_t *ret, struct error *err)
{
    const struct group *group = getgrnam(name ?: DEFAULT_GROUP);
    uint64_t number = (gid_t)-1;
    if (!group && name && (!parse_uint(name, &number) || number >= (gid_t)-1))
        return fail(err, -EINVAL, "there is no group \"%s\"", name);
    *ret = group ? group->gr_gid : (gid_t)number;
    return 0;
}

static int run_pool(const struct invocation *call, char **args, struct error *err)
{
    struct pool pool = {
        .keepers = { .offer = { call, .pool = path_name(call->profile) },
                     .context = &pool,
                     .changed = on_keepers_changed,
                     .notice = on_notice,
                     .released = release_place },
        .err = err,
    };
    struct offer *offer = &pool.keepers.offer;
    const char *size = "4", *jobs = "64", *jobs_each = NULL, *group = NULL, *sessions = NULL;
    const struct option_spec flags[] = {
        { "size", .value = &size },
        { "sessions", .value = &sessions },
        { "preload", .value = &offer->preload },
        { "max-jobs", .value = &jobs },
        { "max-jobs-each", .value = &jobs_each },
        { "name", .value = &offer->pool },
        { "group", .value = &group },
        { "rootfs", .value = &offer->rootfs },
        { "image", .value = &offer->image },
        { "status" }, /* runmoat answers that itself */
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 0, err);
    if (r < 0)
        return r;
    const char *name = offer->pool;
    if (!name[0] || name[0] == '.' || name[0] == '-' || name[strspn(name, NAME_CHARACTERS)])
        return fail(err, -EINVAL, "a pool's name takes letters, digits and _+-. (see --name)");
    r = read_number("size", size, 0, &pool.keepers.size, err);
    if (r >= 0)
        r = read_number("sessions",
                        sessions
                            ?: offer->preload ? size
                                              : "0",
                        0, &pool.keepers.sessions, err);
    if (r >= 0 && offer->preload)
        r = check_preload(offer->preload, err);
    if (r >= 0)
        r = read_number("max-jobs", jobs, 1, &pool.jobs, err);
    /* An eighth of the places, rounded up, is left for other users. */
    pool.jobs_each = LARGER(pool.jobs * 7 / 8, 1);
    if (r >= 0 && jobs_each)
        r = read_number("max-jobs-each", jobs_each, 1, &pool.jobs_each, err);
    if (r >= 0)
        r = find_group(group, &pool.group, err);
    if (r >= 0)
        r = offer_name_root(call->arena, &offer->rootfs, &offer->image, err);
    return r < 0 ? r : run(&pool, call->arena, err);
}

int main(int argc, char **argv)
{
    static const struct verb_handler handlers[] = { { "pool", run_pool }, { 0 } };
    return program_main("runmoat-pool", handlers, argc, argv);
}
