#include "gateway/resolver.h"

#define CARES_NO_DEPRECATED /* Debian 12 lacks the newer calls. */
#include <ares.h>
#include <fcntl.h>
#include <sys/queue.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/report.h"
#include "gateway/sockets.h"
#include "hooks/network/control.h"
#include "hooks/network/layout.h"

enum {
    CACHE_SIZE = 256,
    TTL_MAX_SECONDS = 300,
    ABSENCE_TTL_SECONDS = 2,
    QUERY_TIMEOUT_MS = 2000, /* doubles with each round of the servers */
    QUERY_TRIES = 2,
    SOCKETS_MAX = 4 * RESOLVERS_MAX,
};

struct cached_name {
    TAILQ_ENTRY(cached_name) link;
    struct name name;
    struct answer answer;
    int status; /* of c-ares */
    uint64_t expires;
    bool pending;
    unsigned users;
    struct waiters waiters;
};

struct resolver {
    ares_channel channel;
    sd_event_source *sockets[SOCKETS_MAX];
    struct buffer caller_hosts, own_hosts;
    TAILQ_HEAD(, cached_name) cache; /* oldest first */
    size_t cached;
    int socket_type; /* of the one that c-ares is about to connect */
};

static int on_socket(UNUSED sd_event_source *source, int fd, uint32_t events, void *context)
{
    struct resolver *resolver = context;
    ares_process_fd(resolver->channel, events & ~EPOLLOUT ? fd : ARES_SOCKET_BAD,
                    events & EPOLLOUT ? fd : ARES_SOCKET_BAD);
    return 0;
}

/* If a socket cannot be watched, its queries time out. */
static void watch_socket(void *context, int fd, int readable, int writable)
{
    struct resolver *resolver = context;
    sd_event_source **free_slot = NULL;
    for (size_t i = 0; i < SOCKETS_MAX; i++) {
        sd_event_source **slot = &resolver->sockets[i];
        if (*slot && sd_event_source_get_io_fd(*slot) == fd)
            *slot = sd_event_source_disable_unref(*slot);
        if (!*slot)
            free_slot = slot;
    }
    if (free_slot && (readable || writable))
        sd_event_add_io(tasks_event(), free_slot, fd,
                        (readable ? EPOLLIN : 0) | (writable ? EPOLLOUT : 0), on_socket, resolver);
}

/* c-ares wants a descriptor before it says where to, so it gets a placeholder. */
static int reserve_socket(UNUSED int family, int type, UNUSED int protocol, void *context)
{
    ((struct resolver *)context)->socket_type = type;
    return fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
}

static int connect_socket(int placeholder, const struct sockaddr *address, UNUSED socklen_t size,
                          void *context)
{
    struct endpoint server = { .address = address_of_socket((const union socket_address *)address),
                               .port = PORT_DNS };
    CLOSED int fd = sockets_open(((struct resolver *)context)->socket_type, &server);
    if (fd < 0)
        errno = -fd;
    return fd < 0 || dup3(fd, placeholder, O_CLOEXEC) < 0 ? -1 : 0;
}

static int close_socket(int fd, UNUSED void *context)
{
    return close(fd);
}

static ssize_t read_socket(int fd, void *data, size_t size, int flags, struct sockaddr *from,
                           socklen_t *from_size, UNUSED void *context)
{
    return recvfrom(fd, data, size, flags, from, from_size);
}

static ssize_t write_socket(int fd, const struct iovec *pieces, int count, UNUSED void *context)
{
    return writev(fd, pieces, count);
}

int resolver_new(struct gateway *gateway, struct arena *arena, struct error *err)
{
    struct resolver *resolver = gateway->resolver = arena_new(arena, struct resolver);
    TAILQ_INIT(&resolver->cache);
    struct ares_options options = {
        .flags = ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
        .timeout = QUERY_TIMEOUT_MS,
        .tries = QUERY_TRIES,
        .lookups = "b",
        .resolvconf_path = "/dev/null",
        .sock_state_cb = watch_socket,
        .sock_state_cb_data = resolver,
    };
    int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                ARES_OPT_DOMAINS | ARES_OPT_RESOLVCONF | ARES_OPT_SOCK_STATE_CB;
#ifdef ARES_OPT_QUERY_CACHE
    /* Behind ours, its own cache would keep a failure for up to an hour. */
    options.qcache_max_ttl = 0;
    given |= ARES_OPT_QUERY_CACHE;
#endif
    int status = ares_init_options(&resolver->channel, &options, given);
    if (status != ARES_SUCCESS)
        return fail(err, -EIO, "cannot set up its resolver: %s", ares_strerror(status));
    static const struct ares_socket_functions functions = { reserve_socket, close_socket,
                                                            connect_socket, read_socket,
                                                            write_socket };
    ares_set_socket_functions(resolver->channel, &functions, resolver);
    return 0;
}

int resolver_configure(struct gateway *gateway, const struct fd_list *files)
{
    struct resolver *resolver = gateway->resolver;
    const struct network_policy *policy = gateway->policy;
    struct resolv_conf *conf = &gateway->resolv_conf;
    bool pinned = policy->resolver_count > 0;
    BUFFER(text);
    BUFFER(servers);
    int r = fd_read_all(files->fds[START_FD_RESOLV], RESOLVER_FILE_MAX, &text);
    if (r >= 0)
        r = fd_read_all(files->fds[START_FD_OWN_HOSTS], RESOLVER_FILE_MAX, &resolver->own_hosts);
    if (r >= 0 && !pinned)
        r = fd_read_all(files->fds[START_FD_CALLER_HOSTS], RESOLVER_FILE_MAX,
                        &resolver->caller_hosts);
    if (r < 0)
        return r;

    resolv_conf_parse(span_of(text.data, text.size), conf);
    for (size_t i = 0; i < (pinned ? policy->resolver_count : conf->server_count); i++)
        buffer_printf(&servers, "%s%s", i > 0 ? "," : "",
                      address_format(pinned ? policy->resolvers[i] : conf->servers[i]).text);
    return ares_set_servers_csv(resolver->channel, servers.data) == ARES_SUCCESS ? 0 : -EINVAL;
}

static void add_address(struct answer *answer, struct address address)
{
    if (answer->count < ANSWER_ADDRESSES_MAX)
        answer->addresses[answer->count++] = address;
}

static bool find_in_hosts(const struct buffer *hosts, const struct candidates *candidates,
                          struct answer *ret)
{
    *ret = (struct answer){ 0 };
    for (size_t i = 0; i < candidates->count && ret->count == 0; i++) {
        struct hosts_cursor entry = { .rest = span_of(hosts->data, hosts->size) };
        while (hosts_next(&entry))
            if (text_is(entry.name.text, candidates->names[i].text))
                add_address(ret, entry.address);
    }
    return ret->count > 0;
}

/* At most half of the room, so that a host with many of one family is reached by the other too. */
static void add_family(struct answer *answer, const struct ares_addrinfo *result, int family,
                       int *ttl)
{
    size_t end = answer->count + ANSWER_ADDRESSES_MAX / 2;
    for (const struct ares_addrinfo_node *node = result->nodes; node; node = node->ai_next) {
        if (node->ai_family != family || answer->count == end)
            continue;
        add_address(answer, address_of_socket((const union socket_address *)node->ai_addr));
        *ttl = SMALLER(*ttl, LARGER(node->ai_ttl, 0));
    }
}

static void on_answer(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *result)
{
    struct cached_name *entry = context;
    int ttl = TTL_MAX_SECONDS;
    entry->answer = (struct answer){ 0 };
    if (result) {
        add_family(&entry->answer, result, AF_INET, &ttl);
        add_family(&entry->answer, result, AF_INET6, &ttl);
        ares_freeaddrinfo(result);
    }
    if (entry->answer.count == 0)
        ttl = status == ARES_ENOTFOUND || status == ARES_ENODATA ? ABSENCE_TTL_SECONDS : 0;
    entry->status = status == ARES_SUCCESS ? ARES_ENODATA : status;
    entry->expires = clock_boot_usec() + (uint64_t)ttl * USEC_PER_SEC;
    entry->pending = false;
    task_wake(&entry->waiters);
}

/* Entries that are in use or pending stay, within the limits on connections and names. */
static struct cached_name *find_entry(struct resolver *resolver, const struct name *name)
{
    struct cached_name *entry, *unused = NULL;
    for (entry = TAILQ_FIRST(&resolver->cache); entry; entry = TAILQ_NEXT(entry, link)) {
        if (text_is(entry->name.text, name->text))
            return entry;
        if (!unused && !entry->pending && entry->users == 0)
            unused = entry;
    }
    if (unused && resolver->cached >= CACHE_SIZE) {
        TAILQ_REMOVE(&resolver->cache, unused, link);
        entry = unused;
    } else {
        entry = must_calloc(1, sizeof(*entry));
        resolver->cached++;
    }
    *entry = (struct cached_name){ .name = *name };
    TAILQ_INSERT_TAIL(&resolver->cache, entry, link);
    return entry;
}

static void send_query(struct resolver *resolver, struct cached_name *entry)
{
    BUFFER(absolute);
    buffer_printf(&absolute, "%s.", entry->name.text);
    entry->pending = true;
    ares_getaddrinfo(resolver->channel, absolute.data, NULL,
                     &(struct ares_addrinfo_hints){ .ai_flags = ARES_AI_NOSORT }, on_answer, entry);
}

/* Those who wait also drive c-ares's time-outs, so an idle resolver needs no timer. */
static int await_answer(struct resolver *resolver, struct cached_name *entry)
{
    int r = 0;
    entry->users++;
    while (entry->pending && (r >= 0 || r == -ETIMEDOUT)) {
        struct timeval most = { 1, 0 }, next;
        const struct timeval *pause = ares_timeout(resolver->channel, &most, &next);
        r = task_wait(&entry->waiters, clock_boot_usec() + USEC_PER_MS +
                                           pause->tv_sec * USEC_PER_SEC + pause->tv_usec);
        if (r == -ETIMEDOUT)
            ares_process_fd(resolver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
    entry->users--;
    return entry->pending ? r : 0;
}

int resolver_resolve(struct gateway *gateway, const struct candidates *candidates,
                     struct answer *ret, struct error *err)
{
    struct resolver *resolver = gateway->resolver;
    if (find_in_hosts(&resolver->own_hosts, candidates, ret))
        return 0;
    if (find_in_hosts(&resolver->caller_hosts, candidates, ret)) {
        ret->from_caller = true;
        return 0;
    }
    int status = ARES_ENOTFOUND;
    for (size_t i = 0; i < candidates->count && status != ARES_ETIMEOUT; i++) {
        struct cached_name *entry = find_entry(resolver, &candidates->names[i]);
        if (!entry->pending && entry->expires <= clock_boot_usec()) {
            if (!gateway_count_lookup(gateway))
                return report_limit(gateway, LIMIT_LOOKUPS, err);
            send_query(resolver, entry);
        }
        int r = await_answer(resolver, entry);
        if (r < 0)
            return fail_code(err, r, "its name was not resolved");
        *ret = entry->answer;
        ret->from_caller = candidates->derived[i];
        if (ret->count > 0)
            return 0;
        status = entry->status;
    }
    return fail(err, -EHOSTUNREACH, "its name does not resolve: %s", ares_strerror(status));
}
