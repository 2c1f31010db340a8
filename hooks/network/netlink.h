/* One netlink request and its answer. Errors are negative errnos. */
#pragma once

#include <libmnl/libmnl.h>

#include "base/macro.h"

struct netlink_request {
    _Alignas(struct nlmsghdr) char bytes[512];
};

/* The socket stays with the network namespace that the caller is in now. */
MUST_CHECK int netlink_open(int protocol);

/* Starts a message, and copies the family's own header of `size` bytes into it. */
struct nlmsghdr *netlink_begin(struct netlink_request *request, uint16_t type, uint16_t flags,
                               const void *header, size_t size);

/* Sends a message and waits for the kernel's verdict. `on_reply` may be NULL. */
int netlink_call(int socket, const struct nlmsghdr *message, mnl_cb_t on_reply, void *context);
/* Only the waiting. */
int netlink_await(int socket, mnl_cb_t on_reply, void *context);
