#include "gateway/places.h"

#include <poll.h>
#include <sys/ioctl.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "gateway/report.h"

#define QUIET USEC_PER_SEC
#define STALLED (5 * USEC_PER_SEC)
/* For passing on what a client sent before it reset. */
#define LAST_WORDS (2 * USEC_PER_SEC)
#define WAS_RESET "the client had gone"
#define GAVE_WAY "its client had closed or stalled, and another needed its place"

enum {
    BACKLOG_OF_A_STALL = 16 * 1024
};

static LIST_HEAD(, place) places;

static int on_last_words(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    task_scope_cancel(&((struct place *)context)->scope, WAS_RESET);
    return 0;
}

static void on_reset(void *context)
{
    struct place *place = context;
    if (!place->last_words)
        sd_event_add_time(tasks_event(), &place->last_words, CLOCK_BOOTTIME,
                          clock_boot_usec() + LAST_WORDS, 0, on_last_words, place);
}

/* `events` are poll's. */
static bool may_have_gone(const struct socket_stream *client, short events, uint64_t now)
{
    int unread;
    if (events & POLLERR)
        return true;
    /* A closed socket would have answered those bytes with a reset. */
    if (client->writers.first || now - client->last_sent < QUIET)
        return false;
    /* A FIN cannot get past bytes that the other side does not take. */
    return events & POLLRDHUP ||
           (now - client->last_moved >= STALLED && !client->readers.first &&
            ioctl(client->fd, FIONREAD, &unread) == 0 && unread >= BACKLOG_OF_A_STALL);
}

static struct place *find_victim(const struct gateway *gateway, uint8_t newcomer)
{
    FREED struct pollfd *polls = must_calloc(gateway->open_connections, sizeof(*polls));
    struct place *place, *victim = NULL, *quietest[UINT8_MAX + 1] = { 0 };
    size_t count = 0, crowds[UINT8_MAX + 1] = { 0 };
    for (place = LIST_FIRST(&places); place; place = LIST_NEXT(place, link))
        polls[count++] =
            (struct pollfd){ place->client->source ? place->client->fd : -1, POLLRDHUP };
    poll(polls, count, 0);

    uint64_t now = clock_boot_usec();
    const struct pollfd *state = polls;
    for (place = LIST_FIRST(&places); place; place = LIST_NEXT(place, link), state++) {
        if (state->revents & POLLERR || place->scope.cancelled)
            return place;
        if (state->fd < 0 || !may_have_gone(place->client, state->revents, now))
            continue;
        struct place **first = &quietest[place->destination];
        if (!*first || place->client->last_moved <= (*first)->client->last_moved)
            *first = place;
        if (++crowds[place->destination] >= (victim ? crowds[victim->destination] : 0))
            victim = *first;
    }
    if (!victim || now - victim->client->last_moved >= QUIET)
        return victim;
    /* Its answer may be on the way, but quick retries must not shut out other destinations. */
    return victim->destination != newcomer && 2 * crowds[victim->destination] > count ? victim
                                                                                      : NULL;
}

static void release(struct gateway *gateway, struct place *place)
{
    if (!place->held)
        return;
    place->held = false;
    LIST_REMOVE(place, link);
    gateway->open_connections--;
    task_wake(&gateway->connection_closed);
}

static uint8_t hash_of(const struct endpoint *destination)
{
    struct endpoint_text text = endpoint_format(destination, 0);
    unsigned hash = 0;
    for (const char *c = text.text; *c; c++)
        hash = hash * 31 + (unsigned char)*c;
    return (uint8_t)(hash % 251);
}

bool place_take(struct gateway *gateway, struct place *place, struct socket_stream *client,
                const struct endpoint *destination)
{
    *place = (struct place){ client, .destination = hash_of(destination) };
    if (gateway->open_connections >= gateway->policy->limits.connections) {
        struct error ignored;
        struct place *victim = find_victim(gateway, place->destination);
        if (!victim)
            return false;
        report_limit(gateway, LIMIT_CONNECTIONS, &ignored);
        task_scope_cancel(&victim->scope, victim->last_words ? WAS_RESET : GAVE_WAY);
        release(gateway, victim);
    }
    client->last_moved = clock_boot_usec();
    client->on_reset = on_reset;
    client->owner = place;
    place->held = true;
    LIST_INSERT_HEAD(&places, place, link);
    gateway->open_connections++;
    return true;
}

void place_leave(struct gateway *gateway, struct place *place)
{
    place->last_words = sd_event_source_disable_unref(place->last_words);
    release(gateway, place);
}

void place_give_way(struct socket_stream *client)
{
    struct place *place = client->owner;
    struct pollfd state = { client->fd, POLLRDHUP };
    if (place && poll(&state, 1, 0) >= 0 && may_have_gone(client, state.revents, clock_boot_usec()))
        task_scope_cancel(&place->scope, GAVE_WAY);
}
