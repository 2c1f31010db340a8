/* JSON messages and descriptors over SOCK_SEQPACKET Unix sockets: how runmoat's processes talk. */
#pragma once

#include "base/json.h"

enum {
    MESSAGE_SIZE_MAX = 64 * 1024,
    MESSAGE_FDS_MAX = 8
};

struct fd_list {
    int fds[MESSAGE_FDS_MAX];
    size_t count;
};
void fd_list_close(struct fd_list *list);

/* `fds` may be NULL. These two move plain bytes, on any kind of Unix socket. */
int message_send_bytes(int socket, struct span bytes, const struct fd_list *fds);
/* Returns the size, or -EPIPE if the peer has gone. With NULL `ret_fds`, descriptors are closed. */
MUST_CHECK int message_receive_bytes(int socket, void *bytes, size_t size, struct fd_list *ret_fds);

int message_send(int socket, const struct json *message, const struct fd_list *fds);
/* Also -EBADMSG if it is not a JSON object. */
MUST_CHECK int message_receive(struct arena *arena, int socket, struct json **ret,
                               struct fd_list *ret_fds);

/* Answers with {}, or for a negative `result`, with {"error", "code"}. `fds` may be NULL. */
void message_answer(int socket, int result, const struct error *err, const struct fd_list *fds);
struct json *message_describe_result(struct arena *arena, int result, const struct error *err);
/* The result that message_answer put into `answer`. */
MUST_CHECK int message_result(const struct json *answer, struct error *err);
/* Reads an answer and gives its result: -EPIPE if the peer has gone, and -ETIMEDOUT after
 * `timeout_ms` (-1 waits for ever). `peer` names it in those two errors. */
MUST_CHECK int message_await(int socket, const char *peer, int timeout_ms, struct fd_list *ret_fds,
                             struct error *err);

/* `path` may be longer than a socket address allows. `type` is as for socket(2). */
MUST_CHECK int socket_listen(int directory, const char *path, int type);
MUST_CHECK int socket_connect(int directory, const char *path, int type);
