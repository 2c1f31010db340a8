#include "gateway/brokers/gate.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/places.h"
#include "gateway/report.h"

#define HUNG (3 * USEC_PER_SEC)

int gate_load(struct arena *arena, const struct broker *config, struct gate **ret,
              struct error *err)
{
    struct pinned pinned;
    int r = broker_read_pinned(arena, config, &pinned, err);
    if (r < 0)
        return r;
    *ret = arena_new(arena, struct gate);
    **ret = (struct gate){ python_gate_projects(arena, pinned.python), pinned.npm };
    return 0;
}

/* A client that gave up on a mirror that hangs must not keep the others waiting. */
int gate_take_turn(struct broker_call *call)
{
    struct gate *gate = call->broker->gate;
    while (gate->holder) {
        uint64_t now = clock_boot_usec();
        if (now - LARGER(gate->held_since, gate->holder->outside.last_moved) >= HUNG)
            place_give_way(gate->holder->inside);
        int r = task_wait(&gate->waiters, now + USEC_PER_SEC);
        if (r < 0 && r != -ETIMEDOUT)
            return fail_code(&call->err, r, "the file was not fetched");
    }
    gate->holder = call;
    gate->held_since = clock_boot_usec();
    return 0;
}

int gate_serve(struct broker_call *call)
{
    struct gate *gate = call->broker->gate;
    if ((!text_is(call->method, "GET") && !text_is(call->method, "HEAD")) ||
        call->request->framing == HTTP_CHUNKED || call->request->length > 0)
        return call_refuse(call, 403, DENIED,
                           "a package gate takes only GET and HEAD, with no body");
    int r = call->broker->config->requirements ? python_gate_serve(call) : npm_gate_serve(call);
    if (gate->holder == call) {
        gate->holder = NULL;
        task_wake(&gate->waiters);
    }
    return r;
}
