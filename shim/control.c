#include "shim/control.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/fd.h"

/* Longer than the two runsc calls that a start may wait for. */
enum {
    ANSWER_TIMEOUT_MS = 250000
};

struct json *control_request(struct arena *arena, const char *name)
{
    struct json *request = json_new(arena, JSON_OBJECT);
    json_add_string(request, "request", name);
    return request;
}

int control_await(int socket, struct fd_list *ret_fds, struct error *err)
{
    return message_await(socket, "the container's monitor", ANSWER_TIMEOUT_MS, ret_fds, err);
}

int control_open(const struct state *state, const struct json *request, const struct fd_list *fds,
                 struct error *err)
{
    CLOSED int socket = socket_connect(state->directory, STATE_CONTROL, SOCK_SEQPACKET);
    int r = socket < 0 ? socket : message_send(socket, request, fds);
    if (r == -ECONNREFUSED || r == -ENOENT || r == -EPIPE || r == -ECONNRESET)
        return fail(err, -ESRCH, NOT_RUNNING);
    if (r < 0)
        return fail_code(err, r, "cannot reach the container's monitor");
    r = control_await(socket, NULL, err);
    if (r == -EPIPE)
        return fail(err, -ESRCH, NOT_RUNNING);
    return r < 0 ? r : fd_take(&socket);
}

int control_call(const struct state *state, const struct json *request, const struct fd_list *fds,
                 struct error *err)
{
    CLOSED int socket = control_open(state, request, fds, err);
    return SMALLER(socket, 0);
}
