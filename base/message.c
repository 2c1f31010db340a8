#include "base/message.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/file.h"
#include "base/path.h"

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int) * MESSAGE_FDS_MAX)];
};

void fd_list_close(struct fd_list *list)
{
    while (list->count > 0)
        fd_close(&list->fds[--list->count]);
}

int message_send_bytes(int socket, struct span bytes, const struct fd_list *fds)
{
    union control control = { 0 };
    struct iovec data = { (void *)bytes.data, bytes.size };
    struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };
    if (fds && fds->count > 0) {
        size_t size = fds->count * sizeof(int);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(size);
        control.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(size),
                                           .cmsg_level = SOL_SOCKET,
                                           .cmsg_type = SCM_RIGHTS };
        memcpy(control.bytes + CMSG_LEN(0), fds->fds, size);
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? negative_errno() : 0;
}

int message_receive_bytes(int socket, void *bytes, size_t size, struct fd_list *ret_fds)
{
    union control control;
    struct iovec data = { bytes, size };
    struct msghdr message = {
        .msg_iov = &data,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof(control),
    };
    ssize_t n = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    /* A peer that closed with messages unread shows as one reset, ahead of what it had sent. */
    if (n < 0 && errno == ECONNRESET)
        n = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));
    if (n < 0)
        return negative_errno();

    CLEANUP(fd_list_close) struct fd_list fds = { 0 };
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        fds.count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(fds.fds, CMSG_DATA(header), fds.count * sizeof(int));
    }
    if (n == 0)
        return -EPIPE;
    if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
        return -EMSGSIZE;
    if (ret_fds) {
        *ret_fds = fds;
        fds.count = 0;
    }
    return (int)n;
}

int message_send(int socket, const struct json *message, const struct fd_list *fds)
{
    BUFFER(text);
    json_write(&text, message);
    if (text.size > MESSAGE_SIZE_MAX)
        return -EMSGSIZE;
    return message_send_bytes(socket, span_of(text.data, text.size), fds);
}

int message_receive(struct arena *arena, int socket, struct json **ret, struct fd_list *ret_fds)
{
    FREED char *text = must_realloc(NULL, MESSAGE_SIZE_MAX);
    int size = message_receive_bytes(socket, text, MESSAGE_SIZE_MAX, ret_fds);
    if (size == -EMSGSIZE)
        explicit_bzero(text, MESSAGE_SIZE_MAX);
    if (size < 0)
        return size;

    struct json *message;
    struct error ignored;
    int r = json_parse(arena, span_of(text, (size_t)size), &message, &ignored);
    explicit_bzero(text, (size_t)size);
    if (r < 0 || message->type != JSON_OBJECT) {
        if (ret_fds)
            fd_list_close(ret_fds);
        return -EBADMSG;
    }
    *ret = message;
    return 0;
}

struct json *message_describe_result(struct arena *arena, int result, const struct error *err)
{
    struct json *answer = json_new(arena, JSON_OBJECT);
    if (result < 0) {
        json_add_string(answer, "error", err->text);
        json_add_int(answer, "code", -result);
    }
    return answer;
}

void message_answer(int socket, int result, const struct error *err, const struct fd_list *fds)
{
    ARENA(arena);
    message_send(socket, message_describe_result(&arena, result, err), fds);
}

int message_result(const struct json *answer, struct error *err)
{
    if (!json_get_string(answer, "error"))
        return 0;
    int r = -(int)LARGER(json_get_uint(answer, "code", EIO) % 4096, 1);
    return fail(err, r, "%s", json_get_string(answer, "error"));
}

int message_await(int socket, const char *peer, int timeout_ms, struct fd_list *ret_fds,
                  struct error *err)
{
    ARENA(arena);
    struct json *answer;
    if (fd_wait(socket, POLLIN, timeout_ms) == 0)
        return fail(err, -ETIMEDOUT, "%s does not answer", peer);
    int r = message_receive(&arena, socket, &answer, ret_fds);
    return r < 0 ? fail(err, -EPIPE, "%s has ended", peer) : message_result(answer, err);
}

/* Names the socket through its directory's descriptor, which keeps the address short. */
static int open_socket(int directory, const char *path, int type, bool listening)
{
    ARENA(arena);
    CLOSED int parent = file_open(directory, path_parent(&arena, path), O_PATH | O_DIRECTORY, 0, 0);
    if (parent < 0)
        return parent;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (snprintf(address.sun_path, sizeof(address.sun_path), "%s/%s", fd_path(parent).text,
                 path_name(path)) >= (int)sizeof(address.sun_path))
        return -ENAMETOOLONG;

    CLOSED int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return negative_errno();
    const struct sockaddr *name = (const struct sockaddr *)&address;
    bool failed = listening ? bind(fd, name, sizeof(address)) < 0 || listen(fd, SOMAXCONN) < 0
                            : connect(fd, name, sizeof(address)) < 0;
    return failed ? negative_errno() : fd_take(&fd);
}

int socket_listen(int directory, const char *path, int type)
{
    return open_socket(directory, path, type, true);
}

int socket_connect(int directory, const char *path, int type)
{
    return open_socket(directory, path, type, false);
}
