#include "jobs/pool/keepers.h"

#include "base/clock.h"
#include "base/fd.h"
#include "base/message.h"
#include "jobs/protocol/connection.h"

/* A boot takes both cores of a small host, so a quick job gets to finish first. */
#define REFILL_DELAY_USEC (50 * USEC_PER_MS)
#define BACKOFF_MAX_USEC (30 * USEC_PER_SEC)

enum {
    BOOTING_MAX = 2
};

struct slot {
    struct keepers *keepers;
    struct slot *next;
    enum slot_state state;
    int link;
    int connection; /* of a busy one's user */
    uid_t user;
    sd_event_source *source, *expiry;
    enum keeper_mode mode;
};

static void refill_after(struct keepers *keepers, uint64_t delay)
{
    if (sd_event_source_get_enabled(keepers->refill, NULL) > 0)
        return;
    sd_event_source_set_time(keepers->refill, clock_boot_usec() + delay);
    sd_event_source_set_enabled(keepers->refill, SD_EVENT_ONESHOT);
}

static void set_state(struct slot *slot, enum slot_state state)
{
    slot->keepers->counts[slot->state]--;
    slot->keepers->counts[slot->state = state]++;
}

/* A keeper that has no job ends its sandbox when its link closes. */
static void drop(struct slot *slot)
{
    struct slot **link = &slot->keepers->slots;
    while (*link != slot)
        link = &(*link)->next;
    *link = slot->next;
    slot->keepers->counts[slot->state]--;
    sd_event_source_disable_unref(slot->source);
    sd_event_source_disable_unref(slot->expiry);
    fd_close(&slot->link);
    connection_close(&slot->connection);
    if (slot->state == SLOT_BUSY)
        slot->keepers->released(slot->keepers->context, slot->user);
    free(slot);
}

static void note_failure(struct keepers *keepers, const struct error *err)
{
    keepers->backoff = SMALLER(keepers->backoff * 2 + USEC_PER_SEC, BACKOFF_MAX_USEC);
    refill_after(keepers, keepers->backoff);
    keepers->changed(keepers->context, err->text);
}

static int on_link(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct slot *slot = context;
    struct keepers *keepers = slot->keepers;
    struct error err;
    ARENA(arena);
    struct json *answer = NULL;
    int r = message_receive(&arena, fd, &answer, NULL) < 0
                ? fail(&err, -EPIPE, "a sandbox's keeper has ended")
                : message_result(answer, &err);
    if (json_get_string(answer, "notice"))
        keepers->notice(keepers->context, json_get_string(answer, "notice"));
    if (slot->state != SLOT_BOOTING) {
        if (slot->state == SLOT_BUSY && r < 0 && r != -EPIPE) /* it could not use the offer */
            connection_refuse(slot->connection, r, &err);
        drop(slot);
    } else if (r == 0) {
        set_state(slot, SLOT_READY);
        keepers->backoff = 0;
    } else {
        drop(slot);
        note_failure(keepers, &err);
        return 0;
    }
    refill_after(keepers, keepers->backoff);
    keepers->changed(keepers->context, NULL);
    return 0;
}

/* So that a new runsc or root is taken up in time, also where nobody reloads the pool. */
static int on_expiry(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct slot *slot = context;
    refill_after(slot->keepers, 0);
    if (slot->state != SLOT_BUSY)
        drop(slot);
    return 0;
}

static struct slot *add(struct keepers *keepers, enum keeper_mode mode, struct error *err)
{
    int link = keeper_start(&keepers->offer, mode, err);
    if (link < 0)
        return NULL;
    struct slot *slot = must_calloc(1, sizeof(*slot));
    *slot = (struct slot){ keepers, keepers->slots, SLOT_BOOTING, link, -1, .mode = mode };
    keepers->slots = slot;
    keepers->counts[SLOT_BOOTING]++;
    /* At scattered times, so that the pool is never empty for it. */
    uint64_t expiry = clock_boot_usec() + PARKED_USEC - arc4random_uniform(PARKED_USEC / 2);
    int r = sd_event_add_io(keepers->event, &slot->source, link, EPOLLIN, on_link, slot);
    if (r >= 0)
        r = sd_event_add_time(keepers->event, &slot->expiry, CLOCK_BOOTTIME, expiry, 0, on_expiry,
                              slot);
    if (r >= 0)
        return slot;
    error_set_cause(err, r, "cannot watch a keeper");
    drop(slot);
    return NULL;
}

unsigned keepers_count(const struct keepers *keepers, enum keeper_mode mode, enum slot_state state)
{
    unsigned count = 0;
    for (const struct slot *slot = keepers->slots; slot; slot = slot->next)
        count += slot->mode == mode && slot->state == state;
    return count;
}

static int count_missing(const struct keepers *keepers, enum keeper_mode mode)
{
    return (int)(mode == KEEPER_PARKED ? keepers->size : keepers->sessions) -
           (int)(keepers_count(keepers, mode, SLOT_BOOTING) +
                 keepers_count(keepers, mode, SLOT_READY));
}

static int on_refill(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct keepers *keepers = context;
    struct error err;
    while (keepers->offer.profile && keepers->counts[SLOT_BOOTING] < BOOTING_MAX) {
        int jobs = count_missing(keepers, KEEPER_PARKED);
        int sessions = count_missing(keepers, KEEPER_PARKED_SESSION);
        if (jobs <= 0 && sessions <= 0)
            break;
        if (!add(keepers, jobs >= sessions ? KEEPER_PARKED : KEEPER_PARKED_SESSION, &err)) {
            note_failure(keepers, &err);
            break;
        }
    }
    return 0;
}

int keepers_open(struct keepers *keepers, struct error *err)
{
    int r = sd_event_add_time(keepers->event, &keepers->refill, CLOCK_BOOTTIME, 0, USEC_PER_MS,
                              on_refill, keepers);
    return r < 0 ? fail_code(err, r, "cannot set up the pool") : 0;
}

int keepers_dispatch(struct keepers *keepers, int *connection, uid_t user, enum keeper_mode mode,
                     struct error *err)
{
    const struct span order = span_of_text("{}");
    const struct fd_list *fds = &(struct fd_list){ { *connection }, 1 };
    struct slot *slot = NULL;
    for (struct slot *other = keepers->slots; other; other = other->next)
        if (other->state == SLOT_READY && other->mode == mode)
            slot = other; /* the oldest */
    if (!slot || message_send_bytes(slot->link, order, fds) < 0) {
        slot = add(keepers, KEEPER_COLD, err);
        if (!slot)
            return -EAGAIN;
        int r = message_send_bytes(slot->link, order, fds);
        if (r < 0) {
            drop(slot);
            return fail_code(err, r, "cannot reach a sandbox's keeper");
        }
    }
    set_state(slot, SLOT_BUSY);
    slot->connection = fd_take(connection);
    slot->user = user;
    refill_after(keepers, REFILL_DELAY_USEC);
    return 0;
}

unsigned keepers_count_jobs(const struct keepers *keepers, uid_t user)
{
    unsigned count = 0;
    for (const struct slot *slot = keepers->slots; slot; slot = slot->next)
        count += slot->state == SLOT_BUSY && slot->user == user;
    return count;
}

void keepers_retire(struct keepers *keepers)
{
    for (struct slot *slot = keepers->slots, *next; slot; slot = next) {
        next = slot->next;
        if (slot->state != SLOT_BUSY)
            drop(slot);
    }
    keepers->offer.edition = arc4random();
    keepers->backoff = 0;
    sd_event_source_set_enabled(keepers->refill, SD_EVENT_OFF);
    refill_after(keepers, REFILL_DELAY_USEC);
}
