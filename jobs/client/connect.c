/* Finding who will take an order. */
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/wipe.h"
#include "jobs/client/client.h"
#include "jobs/protocol/offer.h"

enum {
    STATUS_TIMEOUT_MS = 10000,
    WAKES_MAX = 20
};

static int place_order(struct client *client, struct error *err)
{
    ARENA(arena); /* the message has the secrets */
    const struct fd_list fds = { { client->workdir }, client->workdir >= 0 };
    struct json *message, *answer;
    int r = order_write(&arena, &client->order, &message, err);
    if (r >= 0)
        r = wire_send(client->socket, message, &fds, err);
    if (r >= 0)
        r = wire_receive(client->arena, client->socket, &answer, NULL, err);
    if (r >= 0)
        client->accepted = answer;
    return r;
}

int client_offer(struct client *client, const char *path, struct error *err)
{
    fd_close(&client->socket);
    client->socket = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET);
    if (client->socket < 0)
        return fail(err, -ECONNREFUSED, "cannot reach %s: %s", path,
                    error_describe(client->socket));
    return place_order(client, err);
}

int client_ask_pool(struct arena *arena, const char *name, struct json **ret, struct error *err)
{
    const char *path = path_from(arena, POOL_DIRECTORY, name);
    struct json *question;
    CLOSED int socket = socket_connect(AT_FDCWD, path, SOCK_SEQPACKET | SOCK_NONBLOCK);
    if (socket < 0)
        return fail_code(err, socket, "cannot reach %s", path);
    int r = order_write(arena, &(struct order){ .kind = ORDER_STATUS }, &question, err);
    if (r >= 0)
        r = wire_send(socket, question, NULL, err);
    if (r >= 0 && fd_wait(socket, POLLIN, STATUS_TIMEOUT_MS) <= 0)
        return fail(err, -ETIMEDOUT, "the pool %s does not answer", name);
    return r < 0 ? r : wire_receive(arena, socket, ret, NULL, err);
}

bool client_is_offered(const struct client *client)
{
    struct json *status;
    struct error ignored;
    for (const char **name = socket_names(client->arena, POOL_DIRECTORY, ""); *name; name++)
        if (client_ask_pool(client->arena, *name, &status, &ignored) >= 0 &&
            order_check_offered(&client->order, status, &ignored) == 0)
            return true;
    return false;
}

/* Root in a container has pools and no helpers, and is best told what the pools said. */
static bool can_keep(struct arena *arena)
{
    return geteuid() == 0 && (program_find_helper(arena, "runmoat-keeper") ||
                              !socket_names(arena, POOL_DIRECTORY, "")[0]);
}

static int use_own_keeper(struct client *client, struct error *err)
{
    struct profile profile;
    int r = profile_load(client->arena, client->call->profile, &profile, err);
    if (r < 0)
        return r;
    const struct offer offer = { client->call, &profile, client->order.rootfs,
                                 client->order.image };
    fd_close(&client->socket);
    client->socket = keeper_start(&offer, KEEPER_PRIVATE, err);
    return client->socket < 0 ? client->socket : place_order(client, err);
}

/* A pool has its own of these, and takes nobody's word for others. */
static const char *find_own_setting(const struct invocation *call)
{
    if (call->runsc)
        return "--runsc";
    if (!text_is(call->audit_log, DEFAULT_AUDIT_LOG))
        return "--audit-log";
    return text_is(call->root, DEFAULT_STATE_ROOT) ? NULL : "--root";
}

static int use_pool(struct client *client, struct error *err)
{
    BUFFER(answers);
    for (const char **name = socket_names(client->arena, POOL_DIRECTORY, ""); *name; name++) {
        /* Asked first, so that a pool that is stuck holds nobody up, and only the right one is sent
         * the order with its secrets. */
        struct json *status;
        if (client_ask_pool(client->arena, *name, &status, err) >= 0 &&
            order_check_offered(&client->order, status, err) == 0) {
            int r = client_offer(client, path_from(client->arena, POOL_DIRECTORY, *name), err);
            if (r != NOT_OFFERED && r != -ECONNREFUSED)
                return r;
        }
        buffer_printf(&answers, "; %s", err->text);
    }
    return fail(err, NOT_OFFERED,
                "without root, a sandbox must come from a pool of your group's that offers this "
                "profile and root%s",
                answers.size > 0 ? answers.data : "; none is running (see runmoat pool --help)");
}

int client_ask_store(struct client *client, enum order_kind kind, struct json **ret,
                     struct error *err)
{
    BUFFER(answers);
    struct client asker = { client->call,
                            client->arena,
                            { kind, .session = client->session },
                            .socket = -1,
                            .workdir = -1 };
    const char **name = socket_names(client->arena, POOL_DIRECTORY, "");
    int r = NOT_OFFERED;
    for (; r == NOT_OFFERED && *name && !find_own_setting(client->call); name++) {
        struct json *status;
        /* A pool of an earlier release has no "sessions", and takes no such order. */
        if (client_ask_pool(client->arena, *name, &status, err) < 0 ||
            !json_get(status, "sessions"))
            continue;
        r = client_offer(&asker, path_from(client->arena, POOL_DIRECTORY, *name), err);
        if (r == NOT_OFFERED || r == -ECONNREFUSED) {
            buffer_printf(&answers, "; %s", err->text);
            r = NOT_OFFERED;
        }
    }
    if (r == NOT_OFFERED && can_keep(client->arena))
        r = use_own_keeper(&asker, err);
    else if (r == NOT_OFFERED && answers.size > 0)
        r = fail(err, -ENOTSUP, "session %s is asleep, and needs a pool of its profile and root%s",
                 client->session ?: "", answers.data);
    fd_close(&client->socket);
    client->socket = asker.socket;
    *ret = asker.accepted;
    return r;
}

/* It may be asleep, or on its way there or back. No order is under way before it is accepted. */
static int reach_session(struct client *client, struct error *err)
{
    enum order_kind kind = client->order.kind;
    const char *path = session_socket_path(client->arena, session_own_uid(), client->session);
    int r = 0;
    for (int attempt = 0; attempt < WAKES_MAX && (r >= 0 || r == -EPIPE); attempt++) {
        struct json *answer = NULL;
        r = client_offer(client, path, err);
        if (r != -ECONNREFUSED && r != -EPIPE)
            return r;
        r = client_ask_store(client, order_is_for_store(&client->order) ? kind : ORDER_WAKE,
                             &answer, err);
        if (r >= 0 && !json_get_bool(answer, "awake")) {
            client->accepted = answer;
            return 0;
        }
    }
    if (r == NO_SESSION)
        return -ESRCH;
    if (r == NOT_OFFERED)
        return fail(err, -ESRCH,
                    "you have no session %s (if it is asleep, only a pool can wake it, and none of "
                    "yours answers)",
                    client->session);
    return r < 0 ? r : fail(err, -EAGAIN, "session %s does not stay awake", client->session);
}

int client_connect(struct client *client, struct error *err)
{
    if (client->session)
        return reach_session(client, err);
    const char *setting = find_own_setting(client->call);
    if (setting && geteuid() != 0)
        return fail(err, -EPERM, "%s needs root: a pool uses its own", setting);
    int r = setting ? NOT_OFFERED : use_pool(client, err);
    /* A pool that is stopping hangs up on those who wait. */
    if ((r == NOT_OFFERED || r == -EPIPE) && (setting || can_keep(client->arena)))
        r = use_own_keeper(client, err);
    wipe_texts(client->order.secrets);
    return r;
}
