/* /.runmoat/seal, which is a link to the launcher: asks the gateway to close the sandbox's egress
 * for good. The request is a DNS query of a private type, since those need no place among the
 * sandbox's connections, and the answer comes once it is closed. */
#include <arpa/inet.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "guest/launcher/launcher.h"
#include "hooks/network/layout.h"

enum {
    TRIES = 60,
    TRY_MS = 1000
};

/* Returns 0 or an errno. */
static int ask_gateway(int fd)
{
    /* Any id, no flag, one question: the root's name, of that type and the class IN. */
    static const unsigned char query[] = {
        [5] = 1, [13] = DNS_TYPE_SEAL >> 8, DNS_TYPE_SEAL & 0xff, 0, 1
    };
    struct sockaddr_in gateway = { AF_INET, htons(PORT_DNS), { inet_addr(GATEWAY_ADDRESS) } };
    if (fd < 0 || connect(fd, (struct sockaddr *)&gateway, sizeof(gateway)) < 0)
        return errno;
    for (int i = 0; i < TRIES; i++) {
        unsigned char reply[sizeof(query)];
        if (send(fd, query, sizeof(query), 0) < 0)
            return errno;
        if (poll(&(struct pollfd){ fd, POLLIN }, 1, TRY_MS) <= 0)
            continue;
        ssize_t size = recv(fd, reply, sizeof(reply), 0);
        if (size < 0)
            return errno;
        return size == sizeof(reply) && (reply[3] & 0xf) == 0 ? 0 : EPROTO;
    }
    return ETIMEDOUT;
}

int run_seal(int argc)
{
    if (argc > 1) {
        fputs("Usage: /.runmoat/seal\n\nCloses this sandbox's egress for good.\n", stderr);
        return 2;
    }
    int code = ask_gateway(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (code != 0)
        fprintf(stderr, "runmoat: the gateway has not confirmed the seal: %s\n", strerror(code));
    return code != 0;
}
