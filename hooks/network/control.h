/* What passes between the monitor and the gateway.
 *
 * The gateway starts with the descriptors below. On the control socket each message is a JSON
 * object with a "type":
 *
 *   to the gateway   start              with resolv.conf, the caller's hosts and the host's hosts
 *                    asking             put unlisted destinations to a person from now on
 *                    answer {allow}
 *                    secret {value | error}
 *                    stop
 *   to the monitor   ready | failed {text}
 *                    audit {event, fields}
 *                    notice {text}
 *                    ask {destination}
 *                    secret {broker}    with no broker, the proxy's credentials
 *                    totals {fields}    the last
 *
 * The gateway has at most one "ask" and one "secret" open, so the monitor never waits to send. */
#pragma once

#define GATEWAY_PROGRAM "runmoat-gateway"
/* The same with OpenSSL, which costs memory and time merely to load. */
#define GATEWAY_PROGRAM_WITH_BROKERS "runmoat-gateway-brokers"

enum gateway_fd {
    GATEWAY_FD_SETTINGS = 0, /* JSON: {user, profile} */
    GATEWAY_FD_CONTROL = 3,
    GATEWAY_FD_HOST_ROUTES, /* rtnetlink, to tell which addresses are the host's */
    GATEWAY_FD_OUTER_ROUTES,
    GATEWAY_FD_REJECTS, /* nflog */
    GATEWAY_FD_DNS_UDP,
    GATEWAY_FD_DNS_TCP,
    GATEWAY_FD_OUTBOUND,
    GATEWAY_FD_INBOUND,
    GATEWAY_FD_COUNT
};

enum start_fd {
    START_FD_RESOLV,
    START_FD_CALLER_HOSTS,
    START_FD_OWN_HOSTS,
    START_FD_COUNT
};

enum {
    REPORT_TEXT_MAX = 1024,
    /* Events of limits and metadata, which a flood of others must not crowd out. */
    RESERVED_EVENTS_MAX = 64,
    NOTICES_MAX = 16,
    QUESTIONS_MAX = 64,
    SECRET_SIZE_MAX = 16 * 1024,
    RESOLVER_FILE_MAX = 1024 * 1024,
};
