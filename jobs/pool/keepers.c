#include "jobs/pool/keepers.h"

#include "base/clock.h"
#include "base/fd.h"
#include "jobs/protocol/connection.h"
#include "shim/control.h"

/* A boot takes both cores of a small host, so a quick job gets to finish first. */
#define REFILL_DELAY_USEC (50 * USEC_PER_MS)
#define BACKOFF_MAX_USEC (30 * USEC_PER_SEC)

enum {
    BOOTING_MAX = 2
};

struct slot {
    struct stock *stock;
    struct slot *next;
    enum slot_state state;
    int link;
    int connection; /* of a busy one's user */
    uid_t user;
    sd_event_source *source, *expiry;
};

static void refill_after(struct stock *stock, uint64_t delay)
{
    if (sd_event_source_get_enabled(stock->refill, NULL) > 0)
        return;
    sd_event_source_set_time(stock->refill, clock_boot_usec() + delay);
    sd_event_source_set_enabled(stock->refill, SD_EVENT_ONESHOT);
}

static void set_state(struct slot *slot, enum slot_state state)
{
    slot->stock->counts[slot->state]--;
    slot->stock->counts[slot->state = state]++;
}

/* A keeper that has no job ends its sandbox when its link closes. */
static void drop(struct slot *slot)
{
    struct slot **link = &slot->stock->slots;
    while (*link != slot)
        link = &(*link)->next;
    *link = slot->next;
    slot->stock->counts[slot->state]--;
    sd_event_source_disable_unref(slot->source);
    sd_event_source_disable_unref(slot->expiry);
    fd_close(&slot->link);
    connection_close(&slot->connection);
    free(slot);
}

static void note_failure(struct stock *stock, const struct error *err)
{
    stock->backoff = SMALLER(stock->backoff * 2 + USEC_PER_SEC, BACKOFF_MAX_USEC);
    refill_after(stock, stock->backoff);
    stock->changed(stock->context, err->text);
}

static int on_link(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct slot *slot = context;
    struct stock *stock = slot->stock;
    struct error err;
    if (slot->state != SLOT_BOOTING) {
        drop(slot);
    } else if (control_await(fd, NULL, &err) == 0) {
        set_state(slot, SLOT_READY);
        stock->backoff = 0;
    } else {
        drop(slot);
        note_failure(stock, &err);
        return 0;
    }
    refill_after(stock, stock->backoff);
    stock->changed(stock->context, NULL);
    return 0;
}

/* Under systemd a sandbox's scope has a deadline, which allows for this much waiting. */
static int on_expiry(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct slot *slot = context;
    refill_after(slot->stock, 0);
    if (slot->state != SLOT_BUSY)
        drop(slot);
    return 0;
}

static struct slot *add(struct stock *stock, enum keeper_mode mode, struct error *err)
{
    int link = keeper_start(&stock->offer, mode, err);
    if (link < 0)
        return NULL;
    struct slot *slot = must_calloc(1, sizeof(*slot));
    *slot = (struct slot){ stock, stock->slots, SLOT_BOOTING, link, -1 };
    stock->slots = slot;
    stock->counts[SLOT_BOOTING]++;
    /* At scattered times, so that the pool is never empty for it. */
    uint64_t expiry = clock_boot_usec() + PARKED_USEC - arc4random_uniform(PARKED_USEC / 2);
    int r = sd_event_add_io(stock->event, &slot->source, link, EPOLLIN, on_link, slot);
    if (r >= 0)
        r = sd_event_add_time(stock->event, &slot->expiry, CLOCK_BOOTTIME, expiry, 0, on_expiry,
                              slot);
    if (r >= 0)
        return slot;
    error_set_cause(err, r, "cannot watch a keeper");
    drop(slot);
    return NULL;
}

static int on_refill(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct stock *stock = context;
    struct error err;
    while (stock->offer.profile && stock->counts[SLOT_BOOTING] < BOOTING_MAX &&
           stock->counts[SLOT_BOOTING] + stock->counts[SLOT_READY] < stock->size) {
        if (!add(stock, KEEPER_PARKED, &err)) {
            note_failure(stock, &err);
            break;
        }
    }
    return 0;
}

int stock_open(struct stock *stock, struct error *err)
{
    int r = sd_event_add_time(stock->event, &stock->refill, CLOCK_BOOTTIME, 0, USEC_PER_MS,
                              on_refill, stock);
    return r < 0 ? fail_code(err, r, "cannot set up the pool") : 0;
}

int stock_dispatch(struct stock *stock, int *connection, uid_t user, bool may_park,
                   struct error *err)
{
    const struct span order = span_of_text("{}");
    const struct fd_list *fds = &(struct fd_list){ { *connection }, 1 };
    struct slot *slot = NULL;
    for (struct slot *other = stock->slots; other && may_park; other = other->next)
        if (other->state == SLOT_READY)
            slot = other; /* the oldest */
    if (!slot || message_send_bytes(slot->link, order, fds) < 0) {
        slot = add(stock, KEEPER_COLD, err);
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
    refill_after(stock, REFILL_DELAY_USEC);
    return 0;
}

unsigned stock_count_jobs(const struct stock *stock, uid_t user)
{
    unsigned count = 0;
    for (const struct slot *slot = stock->slots; slot; slot = slot->next)
        count += slot->state == SLOT_BUSY && slot->user == user;
    return count;
}

void stock_retire(struct stock *stock)
{
    for (struct slot *slot = stock->slots, *next; slot; slot = next) {
        next = slot->next;
        if (slot->state != SLOT_BUSY)
            drop(slot);
    }
    stock->backoff = 0;
    sd_event_source_set_enabled(stock->refill, SD_EVENT_OFF);
    refill_after(stock, REFILL_DELAY_USEC);
}
