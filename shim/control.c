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

void control_answer(int socket, int result, const struct error *err, const struct fd_list *fds)
{
    ARENA(arena);
    struct json *answer = json_new(&arena, JSON_OBJECT);
    if (result < 0) {
        json_add_string(answer, "error", err->text);
        json_add_int(answer, "code", -result);
    }
    message_send(socket, answer, fds);
}

int control_result(const struct json *answer, struct error *err)
{
    if (!json_get_string(answer, "error"))
        return 0;
    int r = -(int)LARGER(json_get_uint(answer, "code", EIO) % 4096, 1);
    return fail(err, r, "%s", json_get_string(answer, "error"));
}

int control_await(int socket, struct fd_list *ret_fds, struct error *err)
{
    ARENA(arena);
    struct json *answer;
    if (fd_wait(socket, POLLIN, ANSWER_TIMEOUT_MS) == 0)
        return fail(err, -ETIMEDOUT, "the container's monitor does not answer");
    int r = message_receive(&arena, socket, &answer, ret_fds);
    if (r < 0)
        return fail(err, -EPIPE, "the container's monitor has ended");
    return control_result(answer, err);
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
