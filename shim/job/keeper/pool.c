#include "shim/job/keeper/pool.h"

#include <signal.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/text.h"
#include "shim/control.h"
#include "shim/job/keeper/stock.h"

#define ORDER_TIMEOUT_USEC (5 * USEC_PER_SEC)

struct pool {
    const struct pool_settings *settings;
    const struct invocation *call;
    struct stock stock;
    sd_event_source *listener;
    unsigned arrivals; /* connected, with no order yet */
    bool proven;       /* a sandbox has booted */
    struct error *err;

    struct arena profile_arena;
    struct profile profile;
    struct buffer profile_text;
};

struct arrival {
    struct pool *pool;
    int socket;
    sd_event_source *source, *timeout;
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
    if (pool->stock.offer.profile)
        say(pool, r < 0 ? err->text : "the profile has changed; replacing the ready sandboxes");
    stock_retire(&pool->stock);
    arena_free(&pool->profile_arena);
    buffer_free(&pool->profile_text);
    buffer_append_text(&pool->profile_text, buffer_text(&text));
    pool->profile_arena = arena;
    arena = (struct arena){ 0 };
    pool->stock.offer.profile = r < 0 ? NULL : &pool->profile;
    if (r >= 0)
        pool->profile = profile;
    return r;
}

/* Past the limit, callers wait in the socket's backlog, where they cost nothing. */
static void admit_more(const struct pool *pool)
{
    bool room = pool->arrivals + pool->stock.counts[SLOT_BUSY] < pool->settings->jobs;
    sd_event_source_set_enabled(pool->listener, room ? SD_EVENT_ON : SD_EVENT_OFF);
}

static void on_stock_changed(void *context, const char *failure)
{
    struct pool *pool = context;
    pool->proven |= pool->stock.counts[SLOT_READY] > 0;
    if (failure && !pool->proven)
        sd_event_exit(pool->stock.event, fail(pool->err, -EIO, "%s", failure));
    else if (failure)
        say(pool, failure);
    admit_more(pool);
}

static int send_status(const struct pool *pool, struct arena *arena, int socket, struct error *err)
{
    struct json *status = json_new(arena, JSON_OBJECT);
    json_add_string(status, "name", pool->settings->name);
    json_add_string(status, "profile", pool->call->profile);
    json_add_string(status, "rootfs", pool->settings->rootfs);
    json_add_string(status, "image", pool->settings->image);
    json_add_uint(status, "size", pool->settings->size);
    json_add_uint(status, "ready", pool->stock.counts[SLOT_READY]);
    json_add_uint(status, "running", pool->stock.counts[SLOT_BUSY]);
    return wire_send(socket, status, NULL, err);
}

static bool is_same(const char *one, const char *other)
{
    return one == other || text_is(one, other);
}

static int check_offered(const struct pool *pool, const struct order *order, struct error *err)
{
    const struct pool_settings *settings = pool->settings;
    if (is_same(order->profile, pool->call->profile) && is_same(order->rootfs, settings->rootfs) &&
        is_same(order->image, settings->image))
        return 0;
    const char *root = settings->rootfs ?: settings->image;
    return fail(err, NOT_OFFERED, "the pool %s offers --profile %s%s%s", settings->name,
                pool->call->profile,
                !root              ? ""
                : settings->rootfs ? " --rootfs "
                                   : " --image ",
                root ?: "");
}

static int take_order(struct pool *pool, int socket, struct error *err)
{
    ARENA(arena);
    CLEANUP(fd_list_close) struct fd_list given = { 0 };
    struct json *message;
    struct order order;
    int r = wire_receive(&arena, socket, &message, &given, err);
    if (r >= 0)
        r = order_read(&arena, message, &order, err);
    if (r < 0 || order.kind == ORDER_STATUS)
        return r < 0 ? r : send_status(pool, &arena, socket, err);
    r = check_offered(pool, &order, err);
    if (r >= 0)
        r = refresh_profile(pool, err);
    const struct fd_list fds = { { socket, given.fds[0] }, given.count > 0 ? 2 : 1 };
    bool may_park = order.kind == ORDER_JOB && !order.workdir;
    return r < 0 ? r : stock_dispatch(&pool->stock, message, &fds, may_park, err);
}

static int dismiss(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct arrival *arrival = context;
    sd_event_source_disable_unref(arrival->source);
    sd_event_source_disable_unref(arrival->timeout);
    fd_close(&arrival->socket);
    arrival->pool->arrivals--;
    admit_more(arrival->pool);
    free(arrival);
    return 0;
}

static int on_order(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct arrival *arrival = context;
    struct error err;
    int r = take_order(arrival->pool, fd, &err);
    if (r < 0)
        control_answer(fd, r, &err, NULL);
    return dismiss(NULL, 0, arrival);
}

static int on_connection(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events,
                         void *context)
{
    struct pool *pool = context;
    int socket = accept4(fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (socket < 0)
        return 0;
    struct arrival *arrival = must_calloc(1, sizeof(*arrival));
    *arrival = (struct arrival){ pool, socket };
    pool->arrivals++;
    admit_more(pool);
    sd_event *event = pool->stock.event;
    if (sd_event_add_io(event, &arrival->source, socket, EPOLLIN, on_order, arrival) < 0 ||
        sd_event_add_time(event, &arrival->timeout, CLOCK_BOOTTIME,
                          clock_boot_usec() + ORDER_TIMEOUT_USEC, 0, dismiss, arrival) < 0)
        dismiss(NULL, 0, arrival);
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
        return sd_event_exit(pool->stock.event, 0);
    stock_retire(&pool->stock);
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

    int r = sd_event_new(&pool->stock.event);
    for (size_t i = 0; r >= 0 && i < LENGTH(numbers); i++)
        r = sd_event_add_signal(pool->stock.event, NULL, numbers[i], on_signal, pool);
    if (r < 0)
        return fail_code(err, r, "cannot set up the pool");
    /* Where this fails, an edit is noticed at the next order instead. */
    sd_event_add_inotify(pool->stock.event, NULL, PROFILE_DIRECTORY,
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
    if (r >= 0)
        r = sd_event_add_io(pool->stock.event, &pool->listener, r, EPOLLIN, on_connection, pool);
    return r < 0 ? fail_code(err, r, "cannot listen at %s", path) : 0;
}

int pool_run(const struct invocation *call, const struct pool_settings *settings, struct error *err)
{
    const char *path = arena_printf(call->arena, POOL_DIRECTORY "/%s.sock", settings->name);
    struct pool pool = {
        settings,
        call,
        { { call, NULL, settings->rootfs, settings->image },
          settings->size,
          .context = &pool,
          .changed = on_stock_changed },
        .err = err,
    };
    int r = watch_host(&pool, err);
    if (r >= 0)
        r = stock_open(&pool.stock, err);
    if (r >= 0)
        r = refresh_profile(&pool, err);
    if (r >= 0)
        r = open_socket(&pool, path, err);
    if (r < 0)
        return r;
    say(&pool, arena_printf(call->arena, "listening at %s", path));
    sd_notify(true, "READY=1");
    error_set(err, "the pool's event loop failed");
    r = sd_event_loop(pool.stock.event);
    unlink(path);
    return r;
}
