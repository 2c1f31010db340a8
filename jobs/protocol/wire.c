#include "jobs/protocol/wire.h"

#include <poll.h>

#include "base/fd.h"

static int fail_link(int code, struct error *err)
{
    if (code == -EMSGSIZE)
        return fail(err, code,
                    "the command and its variables exceed %d KiB (give long code on stdin, or "
                    "with --in)",
                    MESSAGE_SIZE_MAX / 1024);
    if (code == -EAGAIN)
        return fail(err, -ETIMEDOUT, "the caller stopped answering");
    return fail_code(err, code, "lost the connection between the caller and its sandbox");
}

/* A peer that has hung up may have said why. */
static int fail_send(int socket, int code, struct error *err)
{
    ARENA(arena);
    struct json *last;
    int r = 0;
    if ((code == -EPIPE || code == -ECONNRESET) && fd_wait(socket, POLLIN, 0) > 0)
        r = wire_receive(&arena, socket, &last, NULL, err);
    return r < 0 ? r : fail_link(code, err);
}

int wire_send(int socket, const struct json *message, const struct fd_list *fds, struct error *err)
{
    int r = message_send(socket, message, fds);
    return r < 0 ? fail_send(socket, r, err) : 0;
}

int wire_send_mark(int socket, const char *key, struct error *err)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_bool(message, key, true);
    return wire_send(socket, message, NULL, err);
}

int wire_receive(struct arena *arena, int socket, struct json **ret, struct fd_list *ret_fds,
                 struct error *err)
{
    int r = message_receive(arena, socket, ret, ret_fds);
    if (r < 0)
        return fail_link(r, err);
    return message_result(*ret, err);
}

int wire_send_bytes(int socket, struct span bytes, struct error *err)
{
    struct span piece;
    while (bytes.size > 0 && span_take(&bytes, SMALLER(bytes.size, MESSAGE_SIZE_MAX), &piece)) {
        int r = message_send_bytes(socket, piece, NULL);
        if (r < 0)
            return fail_send(socket, r, err);
    }
    return 0;
}

int wire_receive_bytes(int socket, uint64_t size, int file, struct digest *ret, struct error *err)
{
    FREED uint8_t *piece = must_realloc(NULL, MESSAGE_SIZE_MAX);
    SHA2_CTX hash;
    SHA256Init(&hash);
    while (size > 0) {
        int n = message_receive_bytes(socket, piece, SMALLER(size, MESSAGE_SIZE_MAX), NULL);
        if (n < 0)
            return fail_link(n == -EMSGSIZE ? -EPROTO : n, err);
        int r = file < 0 ? 0 : fd_write_all(file, piece, (size_t)n);
        if (r < 0)
            return fail_code(err, r, "cannot write it");
        SHA256Update(&hash, piece, (size_t)n);
        size -= (size_t)n;
    }
    SHA256End(&hash, ret->text);
    return 0;
}
