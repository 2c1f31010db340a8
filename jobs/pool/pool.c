#include "jobs/pool/pool.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "jobs/pool/keepers.h"
#include "jobs/pool/queue.h"
#include "jobs/protocol/order.h"
#include "jobs/protocol/sockets.h"
#include "jobs/protocol/wire.h"

struct pool {
    const struct pool_settings *settings;
    const struct invocation *call;
    struct keepers keepers;
    struct queue queue;
    bool proven; /* a sandbox has booted */
    struct error *err;

    struct arena profile_arena;
    struct profile profile;
    struct buffer profile_text;
};

static void say(const struct pool *pool, const char *text)
{
    BUFFER(line);
    text_append_escaped(&line, span_of_text(text));
    fprintf(stderr, "runmoat: pool %s: %s\n", pool->settings->name, line.data);
}

/* Read for every order, so no job starts under a profile that has since been edited. */
static int refresh_profile(struct pool *pool, struct error *err)
{
    ARENA(arena);
    BUFFER(text);
    struct profile profile;
    int r = profile_load(&arena, pool->call->profile, &profile, err);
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
    queue_advance(&pool->queue);
}

static struct json *describe(const struct pool *pool, struct arena *arena)
{
    struct json *status = json_new(arena, JSON_OBJECT);
    json_add_string(status, "name", pool->settings->name);
    json_add_string(status, "profile", pool->call->profile);
    json_add_string(status, "rootfs", pool->settings->rootfs);
    json_add_string(status, "image", pool->settings->image);
    json_add_uint(status, "size", pool->settings->size);
    json_add_uint(status, "ready", pool->keepers.counts[SLOT_READY]);
    json_add_uint(status, "running", pool->keepers.counts[SLOT_BUSY]);
    json_add_uint(status, "waiting", pool->queue.count - 1);
    return status;
}

static int screen(void *context, struct arrival *arrival, const struct json *message,
                  struct error *err)
{
    const struct pool *pool = context;
    struct order order;
    int r = order_read(message->arena, message, &order, err);
    if (r < 0)
        return r;
    const struct json *status = describe(pool, message->arena);
    if (order.kind == ORDER_STATUS) {
        /* Not wire_send, which may read the connection. */
        message_send(arrival->socket, status, NULL);
        return 0;
    }
    arrival->may_park = order_fits_parked(&order);
    r = order_check_offered(&order, status, err);
    return r < 0 ? r : 1;
}

/* A free place goes to the user who has fewest. */
static unsigned rank(void *context, uid_t uid)
{
    const struct pool *pool = context;
    if (pool->keepers.counts[SLOT_BUSY] >= pool->settings->jobs)
        return MUST_WAIT;
    unsigned running = keepers_count_jobs(&pool->keepers, uid);
    return running < pool->settings->jobs_each ? running : MUST_WAIT;
}

static int serve(void *context, struct arrival *arrival, struct error *err)
{
    struct pool *pool = context;
    int r = refresh_profile(pool, err);
    return r < 0 ? r
                 : keepers_dispatch(&pool->keepers, &arrival->socket, arrival->uid,
                                    arrival->may_park, err);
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
    if (r < 0)
        return fail_code(err, r, "cannot set up the pool");
    /* Where this fails, an edit is noticed at the next order instead. */
    sd_event_add_inotify(pool->keepers.event, NULL, PROFILE_DIRECTORY,
                         IN_CLOSE_WRITE | IN_MOVE | IN_DELETE | IN_ATTRIB, on_profiles, pool);
    return 0;
}

static int open_socket(struct pool *pool, const char *path, struct error *err)
{
    gid_t group = pool->settings->group;
    CLOSED int other = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (other >= 0 || other == -EAGAIN)
        return fail(err, -EADDRINUSE, "a pool named %s is running already (see --name)",
                    pool->settings->name);
    unlink(path);
    int r = file_make_directories(POOL_DIRECTORY, 0755);
    /* Under our umask only root can connect, until the group is set. */
    if (r >= 0)
        r = socket_listen(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (r >= 0 && (chown(path, 0, group) < 0 || chmod(path, group == (gid_t)-1 ? 0600 : 0660) < 0))
        r = negative_errno();
    pool->queue = (struct queue){ pool->keepers.event, pool, screen, rank, serve };
    if (r >= 0)
        r = queue_open(&pool->queue, r);
    return r < 0 ? fail_code(err, r, "cannot listen at %s", path) : 0;
}

int pool_run(const struct invocation *call, const struct pool_settings *settings, struct error *err)
{
    const char *path = arena_printf(call->arena, POOL_DIRECTORY "/%s.sock", settings->name);
    struct pool pool = {
        settings,
        call,
        { { call, NULL, settings->rootfs, settings->image, settings->name },
          settings->size,
          .context = &pool,
          .changed = on_keepers_changed },
        .err = err,
    };
    int r = watch_host(&pool, err);
    if (r >= 0)
        r = keepers_open(&pool.keepers, err);
    if (r >= 0)
        r = refresh_profile(&pool, err);
    if (r >= 0)
        r = open_socket(&pool, path, err);
    if (r < 0)
        return r;
    say(&pool, arena_printf(call->arena, "listening at %s", path));
    sd_notify(true, "READY=1");
    error_set(err, "the pool's event loop failed");
    r = sd_event_loop(pool.keepers.event);
    unlink(path);
    return r;
}
