#include "hooks/network/netlink.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"

int netlink_open(int protocol)
{
    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, protocol);
    return fd < 0 ? negative_errno() : fd;
}

struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
                               const void *header, size_t size)
{
    memset(request, 0, sizeof(*request));
    struct nlmsghdr *message = mnl_nlmsg_put_header(request->bytes);
    message->nlmsg_type = type;
    message->nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    memcpy(mnl_nlmsg_put_extra_header(message, size), header, size);
    return message;
}

int netlink_call(int socket, const struct nlmsghdr *message, mnl_cb_t on_reply, void *context)
{
    if (send(socket, message, message->nlmsg_len, 0) < 0)
        return negative_errno();
    return netlink_await(socket, on_reply, context);
}

int netlink_await(int socket, mnl_cb_t on_reply, void *context)
{
    for (;;) {
        _Alignas(struct nlmsghdr) char reply[2048];
        ssize_t size = TEMP_FAILURE_RETRY(recv(socket, reply, sizeof(reply), 0));
        int r = size < 0 ? -1 : mnl_cb_run(reply, (size_t)size, 0, 0, on_reply, context);
        if (r <= MNL_CB_STOP)
            return r < 0 ? negative_errno() : 0;
    }
}
