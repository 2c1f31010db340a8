#include "gateway/permit.h"

#include "gateway/monitor.h"
#include "gateway/settings.h"

static struct {
    struct arena arena;
    struct pick pick;
    LIST_HEAD(, permit) open;
    uint64_t closing, reset; /* of those that the last change revoked */
    bool answer_due, seal_asked;
    struct waiters sealers;
} permits;

static void answer_if_done(void)
{
    ARENA(arena);
    if (!permits.answer_due || permits.closing > 0)
        return;
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_uint(fields, "reset", permits.reset);
    monitor_send_fields("picked", NULL, fields);
    permits.answer_due = false;
    permits.reset = 0;
    task_wake(&permits.sealers);
}

bool permit_begin(struct permit *permit)
{
    if (!permit->holds(permit->accepted->gateway, permit->context))
        return false;
    LIST_INSERT_HEAD(&permits.open, permit, link);
    return true;
}

void permit_end(struct permit *permit)
{
    LIST_REMOVE(permit, link);
    if (!permit->revoked)
        return;
    stream_close(&permit->accepted->stream);
    permits.closing--;
    answer_if_done();
}

static void revoke_permit(struct permit *permit)
{
    permit->revoked = true;
    permits.closing++;
    permits.reset++;
    /* However its task comes to close it, the client must not see an ordinary end. */
    stream_doom(&permit->accepted->stream);
    task_scope_cancel(permit->accepted->scope, permits.pick.sealed
                                                   ? "the sandbox was sealed"
                                                   : "the sandbox's pick no longer has it");
}

void permits_follow(struct gateway *gateway, const struct json *message, bool answer)
{
    settings_take_pick(&permits.arena, message, &gateway->profile, &permits.pick);
    for (struct permit *one = LIST_FIRST(&permits.open); one; one = LIST_NEXT(one, link))
        if (!one->revoked && !one->holds(gateway, one->context))
            revoke_permit(one);
    permits.answer_due = answer;
    answer_if_done();
}

int permits_await_seal(void)
{
    if (!permits.pick.sealed && !permits.seal_asked)
        monitor_send_text("seal", NULL, NULL);
    permits.seal_asked = true;
    int r = 0;
    while (r >= 0 && (!permits.pick.sealed || permits.answer_due))
        r = task_wait(&permits.sealers, NO_DEADLINE);
    return r;
}
