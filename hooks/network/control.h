/* What passes between the monitor and the gateway.
 *
 * The gateway starts with the descriptors below. On the control socket each message is a JSON
 * object with a "type":
 *
 *   to the gateway   start {hostname}   with resolv.conf, the caller's hosts and the host's hosts.
 *                                       It also has the fields of the first pick
 *                    pick {allow, sealed}
 *                    asking             put unlisted destinations to a person from now on
 *                    exec               a new one, which has been told of no denial
 *                    call               the same in a session, where no denial may be folded unseen
 *                    answer {allow}     the destination, if it is allowed
 *                    secret {value | error}
 *                    peers              with their table: see peers.h
 *                    stop
 *   to the monitor   ready | failed {text}
 *                    audit {event, fields}
 *                    notice {text}      for everyone; also exec_notice and container_notice
 *                    ask {destination}
 *                    secret {broker}    with no broker, the proxy's credentials
 *                    peers
 *                    picked {fields}    all that the last pick forbids has been reset
 *                    seal               the workload asks for it
 *                    totals {fields}    the last
 *
 * The gateway has one "ask", "secret" and "peers" open at most, and the monitor one "pick", so the
 * monitor never waits to send.
 *
 * On FENCE_FD_MONITOR the monitor only speaks:
 *
 *   to the dialler   start {allow, sealed}  with resolv.conf
 *                    pick {allow, sealed}
 *                    peers                  with their table
 *                    allowed {destination}  by a person */
#pragma once

#define GATEWAY_PROGRAM "runmoat-gateway"
/* The same with OpenSSL, which costs memory and time merely to load. */
#define GATEWAY_PROGRAM_WITH_BROKERS "runmoat-gateway-brokers"
/* Starts either of them, and the dialler. */
#define FENCE_PROGRAM "runmoat-fence"
#define DIALLER_PROGRAM "runmoat-dialler"

/* Without a dialler, those that serve only to dial are /dev/null. */
enum gateway_fd {
    GATEWAY_FD_SETTINGS = 0, /* JSON: {user, dialler_user, dial_from_host, profile} */
    GATEWAY_FD_CONTROL = 3,

    /* From the fence. */
    GATEWAY_FD_DIALLER,
    GATEWAY_FD_HOST_ROUTES, /* rtnetlink, to tell which addresses are the host's */
    GATEWAY_FD_OUTER_ROUTES,

    GATEWAY_FD_DNS_UDP,
    GATEWAY_FD_DNS_TCP,
    GATEWAY_FD_REJECTS, /* nflog */
    GATEWAY_FD_OUTBOUND,
    GATEWAY_FD_INBOUND,

    /* The gateway does not get these. */
    FENCE_FD_MONITOR,
    FENCE_FD_HOST_NAMESPACE,
    GATEWAY_FD_COUNT
};

enum start_fd {
    START_FD_RESOLV,
    START_FD_CALLER_HOSTS,
    START_FD_OWN_HOSTS,
    START_FD_NAMES, /* a line for each name that has an address, which the gateway adds to */
    START_FD_COUNT
};

enum {
    REPORT_TEXT_MAX = 1024,
    METADATA_EVENTS = 64, /* the size of their own budget */
    FOLDS_MAX = 128,      /* for each of the three budgets */
    /* Beyond two of audit_events: metadata, limits, the last counts, and those in transit. */
    RESERVED_EVENTS_MAX = 1024,
    NOTICES_MAX = 20,
    NAMES_FILE_SIZE = 16384 * 256,
    QUESTIONS_MAX = 64,
    SECRET_SIZE_MAX = 16 * 1024,
    RESOLVER_FILE_MAX = 1024 * 1024,
};
