#include "jobs/protocol/wire.h"

#include <poll.h>

#include "base/fd.h"
#include "base/text.h"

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

int wire_receive_some(int socket, uint8_t *bytes, uint64_t left, struct error *err)
{
    int n = message_receive_bytes(socket, bytes, SMALLER(left, MESSAGE_SIZE_MAX), NULL);
    return n < 0 ? fail_link(n == -EMSGSIZE ? -EPROTO : n, err) : n;
}

void wire_add_name(struct json *message, const char *key, const char *name)
{
    if (!name || utf8_is_valid(span_of_text(name))) {
        json_add_string(message, key, name);
        return;
    }
    for (struct json *bytes = json_add_array(message, key); *name; name++)
        json_add_uint(bytes, NULL, (uint8_t)*name);
}

const char *wire_get_name(const struct json *message, const char *key)
{
    const struct json *given = json_get(message, key);
    if (!given || given->type == JSON_STRING)
        return json_as_string(given);
    char *name = arena_array(message->arena, given->count + 1, 1), *end = name;
    uint64_t byte;
    JSON_FOREACH(item, given) {
        if (!json_as_uint(item, &byte) || byte == 0 || byte > UINT8_MAX)
            return "";
        *end++ = (char)byte;
    }
    *end = '\0';
    return name;
}

int wire_receive_bytes(int socket, uint64_t size, int file, struct digest *ret, struct error *err)
{
    FREED uint8_t *piece = must_realloc(NULL, MESSAGE_SIZE_MAX);
    SHA2_CTX hash;
    SHA256Init(&hash);
    while (size > 0) {
        int n = wire_receive_some(socket, piece, size, err);
        if (n < 0)
            return n;
        int r = file < 0 ? 0 : fd_write_all(file, piece, (size_t)n);
        if (r < 0)
            return fail_code(err, r, "cannot write it");
        SHA256Update(&hash, piece, (size_t)n);
        size -= (size_t)n;
    }
    SHA256End(&hash, ret->text);
    return 0;
}
