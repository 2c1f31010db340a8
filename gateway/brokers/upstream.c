/* The steps that every call to an upstream has. Each call has a connection of its own, so no
 * request can be taken for a part of another. */
#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "gateway/brokers/call.h"
#include "gateway/brokers/tls.h"
#include "gateway/monitor.h"
#include "gateway/report.h"

#define MINUTE (60 * USEC_PER_SEC)

/* A minute's calls may come at once; after that they come evenly. */
int upstream_charge_rate(struct broker_call *call)
{
    struct broker_state *broker = call->broker;
    uint64_t now = clock_boot_usec();
    uint64_t paid =
        LARGER(broker->rate_clock, now) + MINUTE / broker->config->limits.calls_per_minute;
    if (paid > now + MINUTE)
        return call_refuse(call, 429, DENIED,
                           "there are too many calls (an operator can raise the broker's "
                           "limits.calls_per_minute)");
    broker->rate_clock = paid;
    return 0;
}

static int fetch_secret(struct broker_call *call, const struct url *url)
{
    const struct broker *config = call->broker->config;
    buffer_free(&call->secret);
    call->left_upstream |= !broker_is_upstream(config, url);
    if (!config->header || call->left_upstream)
        return 0;
    int r = monitor_fetch_secret(call->gateway, config->name, &call->secret, &call->err);
    if (r < 0)
        call->status = 503;
    return r;
}

static int connect_to(struct broker_call *call, const struct url *url)
{
    stream_close(&call->outside);
    if (call->gateway->send_budget == 0)
        return DENIED_BY_LIMIT;
    target_of_upstream(call->gateway, &url->origin, &call->target);
    int r = dial(call->gateway, &call->target, &call->outside, &call->err);
    if (r < 0)
        return fail_within(&call->err, r, "the upstream");
    call->outside.patience = call->broker->config->limits.silence;
    call->outside.traffic = &call->traffic;
    return url->tls ? tls_start(call->broker->trust, &call->outside, &url->origin, &call->err) : 0;
}

int upstream_begin(struct broker_call *call, const struct url *url, const char *method,
                   const char *target, const char *headers)
{
    const struct broker *config = call->broker->config;
    int r = fetch_secret(call, url);
    if (r >= 0)
        r = connect_to(call, url);
    if (r < 0)
        return r;

    BUFFER(head);
    buffer_printf(&head, "%s %s HTTP/1.1\r\nHost: %s\r\n%s", method, target,
                  endpoint_format(&url->origin, url->tls ? 443 : 80).text, headers);
    if (call->secret.size > 0)
        buffer_printf(&head, "%s: %s%s\r\n", config->header, config->prefix, call->secret.data);
    buffer_append_text(&head, "Accept-Encoding: identity\r\nConnection: close\r\n\r\n");
    r = stream_send(&call->outside, span_of(head.data, head.size));
    return r < 0 ? fail_code(&call->err, r, "cannot send to the upstream") : 0;
}

int call_refuse_size(struct broker_call *call, uint64_t limit)
{
    return call_refuse(call, 502, DENIED, "the response is larger than %s%s",
                       format_size(limit).text,
                       limit < call->broker->config->limits.response
                           ? ""
                           : " (an operator can raise the broker's limits.response)");
}

int call_refuse_silence(struct broker_call *call, const char *who)
{
    return call_refuse(call, 504, -ETIMEDOUT,
                       "%s was silent for %s (an operator can raise the broker's "
                       "limits.silence)",
                       who, format_duration(call->broker->config->limits.silence).text);
}

int upstream_receive_head(struct broker_call *call, struct http_head **ret)
{
    int r = http_receive_response(&call->outside, call->arena, ret, &call->err);
    if (r == -ETIMEDOUT)
        return call_refuse_silence(call, "the upstream");
    if (r < 0)
        return fail_within(&call->err, r == -ENODATA ? -ECONNRESET : r, "the upstream");
    uint64_t limit = call->broker->config->limits.response;
    if ((*ret)->framing == HTTP_LENGTH && (*ret)->length > limit && !text_is(call->method, "HEAD"))
        return call_refuse_size(call, limit);
    return 0;
}

int upstream_receive_body(struct broker_call *call, const struct http_head *head, uint64_t limit,
                          http_sink *sink, void *context)
{
    limit = SMALLER(limit, call->broker->config->limits.response);
    int r = http_receive_body(&call->outside, head, limit, sink, context);
    if (r == -EMSGSIZE)
        return call_refuse_size(call, limit);
    if (r == -ETIMEDOUT)
        return call_refuse_silence(call, "the upstream or the sandbox");
    return r < 0 ? fail_code(&call->err, r, "the response was cut short or damaged") : 0;
}

int call_answer(struct broker_call *call, const struct http_head *response, const char *headers,
                struct http_writer *ret)
{
    struct http_head *request = call->request;
    *ret = (struct http_writer){ call->inside, response->framing };
    if (ret->framing == HTTP_CHUNKED || ret->framing == HTTP_UNTIL_CLOSE)
        ret->framing = request->old_version ? HTTP_UNTIL_CLOSE : HTTP_CHUNKED;
    /* Another request would have to wait until the upstream has read this one. */
    request->last |= request->old_version || stream_undelivered(&call->outside) > 0;

    BUFFER(head);
    buffer_printf(&head, "HTTP/1.1 %u %.*s\r\n%s", response->status, (int)response->phrase.size,
                  response->phrase.data, headers);
    http_write_framing(&head, ret->framing, response->length);
    buffer_printf(&head, "%s\r\n", request->last ? "Connection: close\r\n" : "");
    call->status = response->status;
    call->answered = true;
    int r = stream_send(call->inside, span_of(head.data, head.size));
    return r < 0 ? fail_code(&call->err, r, "cannot answer the sandbox") : 0;
}

int call_answer_whole(struct broker_call *call, const char *type, uint64_t length)
{
    struct http_writer writer;
    struct http_head *head = arena_new(call->arena, struct http_head);
    head->status = 200;
    head->phrase = span_of_text("OK");
    head->framing = HTTP_LENGTH;
    head->length = length;
    return call_answer(call, head, arena_printf(call->arena, "Content-Type: %s\r\n", type),
                       &writer);
}

int call_send_body(struct span data, void *context)
{
    struct broker_call *call = context;
    return text_is(call->method, "HEAD") ? 0 : stream_send(call->inside, data);
}

int call_answer_text(struct broker_call *call, const char *type, const struct buffer *body)
{
    int r = call_answer_whole(call, type, body->size);
    if (r < 0)
        return r;
    r = call_send_body(span_of(body->data, body->size), call);
    return r < 0 ? fail_code(&call->err, r, "cannot answer the sandbox") : 0;
}
