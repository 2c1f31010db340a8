/* The gateway with brokers: takes each request, checks what all brokers check, and records it. */
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "gateway/brokers/gate.h"
#include "gateway/brokers/tls.h"
#include "gateway/report.h"
#include "profiles/url_path.h"

enum {
    SHOWN_PATH_MAX = 512
};

struct brokers {
    struct tls_trust *system_trust;
    struct broker_state states[BROKERS_MAX];
};

static int prepare_one(struct brokers *brokers, struct broker_state *state, struct arena *arena,
                       struct error *err)
{
    const struct broker *config = state->config;
    int r = broker_pin_file(config) ? gate_load(arena, config, &state->gate, err) : 0;
    if (r < 0 || !broker_uses_tls(config))
        return r;
    if (config->ca_file)
        return tls_trust_load(arena, config->ca_file, &state->trust, err);
    if (!brokers->system_trust)
        r = tls_trust_load(arena, NULL, &brokers->system_trust, err);
    state->trust = brokers->system_trust;
    return r;
}

static int prepare(struct gateway *gateway, struct arena *arena, struct error *err)
{
    struct brokers *brokers = gateway->brokers = arena_new(arena, struct brokers);
    for (size_t i = 0; i < gateway->profile.brokers.count; i++) {
        brokers->states[i].config = &gateway->profile.brokers.items[i];
        int r = prepare_one(brokers, &brokers->states[i], arena, err);
        if (r < 0)
            return fail_within(err, r, "broker %s", brokers->states[i].config->name);
    }
    return 0;
}

static int check_request(struct broker_call *call)
{
    const struct http_head *request = call->request;
    const uint8_t *mark = memchr(request->target.data, '?', request->target.size);
    size_t size = mark ? (size_t)(mark - request->target.data) : request->target.size;
    call->query = span_of(request->target.data + size, request->target.size - size);
    call->method = arena_copy(call->arena, request->method.data, request->method.size);
    call->path = arena_copy(call->arena, request->target.data, size);

    BUFFER(canonical);
    struct endpoint host;
    if (!endpoint_parse(request->host, BROKER_PORT, &host) ||
        !text_is(host.name.text, call->broker->config->name))
        return call_refuse(call, 403, DENIED, "the Host header is not the broker's name");
    if (!url_path_canonical(span_of_text(call->path), &canonical))
        return call_refuse(call, 400, DENIED,
                           "the path has a dot segment, an empty one or an ambiguous escape");
    call->path = arena_strdup(call->arena, canonical.data);
    return 0;
}

/* The query is left out, since it may hold what a user typed. */
static void report_call(struct broker_call *call, int code, uint64_t began)
{
    const char *name = call->broker->config->name;
    struct attempt attempt = { "broker", json_new(call->arena, JSON_OBJECT), name };
    json_add_string(attempt.fields, "broker", name);
    json_add_printf(attempt.fields, "destination", "%s:%d", name, BROKER_PORT);
    if (call->path) {
        attempt.subject =
            arena_printf(call->arena, "%.16s %s%.200s", call->method, name, call->path);
        json_add_printf(attempt.fields, "method", "%.32s", call->method);
        json_add_printf(attempt.fields, "path", "%.*s", SHOWN_PATH_MAX, call->path);
    }
    json_add_string(attempt.fields, "rule", call->rule);
    if (call->target.resolved.text[0])
        json_add_string(attempt.fields, "address", call->target.resolved.text);
    json_add_uint(attempt.fields, "status", call->status);
    report_add_traffic(call->gateway, attempt.fields, &call->traffic, began);
    report_attempt(call->gateway, &attempt, code, &call->err);
}

/* Model SDKs repeat a call that ends with a 5xx, and it is paid for again, unless they see this. */
static const char *retry_advice(const struct broker_call *call)
{
    if (call->is_final)
        return "X-Should-Retry: false\r\n";
    return call->status == 429 ? "Retry-After: 10\r\n" : "";
}

/* An upstream may answer before it has read the whole request. */
static int finish_upload(struct broker_call *call)
{
    if (stream_undelivered(&call->outside) == 0)
        return 0;
    if (call->request->last)
        shutdown(call->inside->fd, SHUT_WR);
    int r = stream_drain(&call->outside);
    if (r == -ETIMEDOUT)
        return call_refuse_silence(call, "the upstream");
    return r < 0 ? fail_code(&call->err, r, "cannot pass the request on") : 0;
}

/* `r` is how the request was received. */
static int handle(struct broker_call *call, int r)
{
    uint64_t began = clock_boot_usec();
    if (r < 0) {
        call->status = 400;
        r = DENIED;
    } else if ((r = check_request(call)) >= 0) {
        r = call->broker->gate ? gate_serve(call) : call_forward(call);
    }
    if (r >= 0)
        r = finish_upload(call);
    if (r == DENIED_BY_LIMIT && call->gateway->send_budget == 0)
        report_limit(call->gateway, LIMIT_SENT, &call->err);
    if (r < 0 && !is_denial(r) && task_cancel_reason())
        error_set(&call->err, "%s", task_cancel_reason());
    if (r < 0 && call->status == 0)
        call->status = is_denial(r) ? 403 : r == -ETIMEDOUT ? 504 : 502;
    report_call(call, r, began);
    if (task_cancel_reason() || (r < 0 && stream_undelivered(&call->outside) > 0))
        stream_doom(&call->outside);
    stream_close(&call->outside);
    call->target = (struct target){ 0 }; /* no change of pick concerns it now */
    buffer_free(&call->secret);

    if (r < 0 && !call->answered)
        http_refuse(call->inside, call->status, retry_advice(call), call->err.text);
    else if (r < 0)
        call->inside->said_why = false; /* a response that was cut must not pass for whole */
    return r;
}

static void serve(struct gateway *gateway, const struct broker *broker,
                  struct socket_stream *inside, const struct target **current)
{
    for (;;) {
        ARENA(arena);
        struct broker_call call = {
            gateway, &gateway->brokers->states[broker - gateway->profile.brokers.items], &arena,
            inside, .traffic = { .budget = &gateway->send_budget }
        };
        inside->patience = 0;
        int r = http_receive_request(inside, &arena, &call.request, &call.err);
        if (r < 0 && r != -EBADMSG)
            break;
        inside->patience = broker->limits.silence;
        *current = &call.target;
        r = handle(&call, r);
        *current = NULL;
        if (r < 0 || inside->said_why)
            return;
        if (call.request->last)
            break;
    }
    stream_close(inside);
}

int main(void)
{
    return gateway_run(&(struct broker_service){ prepare, serve });
}
