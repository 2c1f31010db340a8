/* A broker for an API: the request goes up with the secret, and the response comes back without. */
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "gateway/brokers/call.h"
#include "gateway/brokers/mask.h"
#include "gateway/report.h"
#include "profiles/url_path.h"

static bool omit_from_request(struct span name, const void *context)
{
    static const char *const always[] = {
        /* With these, some servers would act on another method, path or client. */
        "X-HTTP-Method-Override",
        "X-HTTP-Method",
        "X-Method-Override",
        "X-Original-URL",
        "X-Rewrite-URL",
        "X-Forwarded-Prefix",
        "X-Forwarded-For",
        "X-Real-IP",
        /* And these are the broker's own business. */
        "Accept-Encoding",
        "Expect",
        NULL,
    };
    /* The sandbox's own credentials, and ways to get an echo of ours in pieces. */
    static const char *const with_secret[] = {
        "Authorization", "X-API-Key", "API-Key",  "X-Goog-API-Key",
        "Cookie",        "Range",     "If-Range", NULL,
    };
    const struct broker *config = context;
    return http_name_in(name, always) || (config->header && (http_name_is(name, config->header) ||
                                                             http_name_in(name, with_secret)));
}

/* A session's cookie would be a credential in the sandbox. */
static bool omit_from_response(struct span name, const void *context)
{
    const struct broker *config = context;
    return config->header && http_name_is(name, "Set-Cookie");
}

static int refuse_size(struct broker_call *call)
{
    return call_refuse(call, 413, DENIED,
                       "the request is larger than %s (an operator can raise the broker's "
                       "limits.request)",
                       format_size(call->broker->config->limits.request).text);
}

static int send_body(struct broker_call *call)
{
    struct http_writer writer = { &call->outside, call->request->framing };
    int r = 0;
    if (http_has_token(call->request, "Expect", "100-continue") && !call->request->old_version)
        r = stream_send(call->inside, span_of_text("HTTP/1.1 100 Continue\r\n\r\n"));
    if (r >= 0)
        r = http_receive_body(call->inside, call->request, call->broker->config->limits.request,
                              http_send_body, &writer);
    if (r == -EMSGSIZE)
        return refuse_size(call);
    if (r == -EBADMSG)
        return call_refuse(call, 400, DENIED, "the HTTP body is malformed or cut");
    /* What was being sent is still in the input if it was the upstream that did not read. */
    if (r == -ETIMEDOUT)
        return call_refuse_silence(
            call, call->inside->input.size > 0 ? "the upstream or the sandbox" : "the sandbox");
    /* An upstream that hung up may have answered first. */
    if (r == -EPIPE || r == -ECONNRESET) {
        call->request->last = call->inside->said_why = true;
        shutdown(call->outside.fd, SHUT_WR);
        return 0;
    }
    return r < 0 ? fail_code(&call->err, r, "cannot pass the request on") : 0;
}

static int send_request(struct broker_call *call)
{
    const struct broker *config = call->broker->config;
    const struct http_head *request = call->request;
    if (request->length > config->limits.request)
        return refuse_size(call);

    BUFFER(headers);
    http_write_headers(&headers, request, omit_from_request, config);
    http_write_framing(&headers, request->framing, request->length);
    const char *target = arena_printf(call->arena, "%.*s%s%.*s", (int)config->upstream.rest.size,
                                      config->upstream.rest.data, call->path, (int)call->query.size,
                                      call->query.data);
    int r = upstream_charge_rate(call);
    if (r >= 0)
        r = upstream_begin(call, &config->upstream, call->method, target, buffer_text(&headers));
    return r < 0 ? r : send_body(call);
}

struct masking_writer {
    struct mask mask;
    struct http_writer writer;
};

static int send_masked(struct span data, void *context)
{
    struct masking_writer *masking = context;
    BUFFER(safe);
    mask_feed(&masking->mask, data, &safe);
    int r = safe.size > 0 ? http_send_body(span_of(safe.data, safe.size), &masking->writer) : 0;
    return r >= 0 && data.size == 0 ? http_send_body(data, &masking->writer) : r;
}

static bool is_encoded(const struct http_head *response)
{
    for (size_t i = 0; i < response->header_count; i++)
        if (http_name_is(response->headers[i].name, "Content-Encoding") &&
            !span_is_nocase(response->headers[i].value, "identity"))
            return true;
    return false;
}

static int send_response(struct broker_call *call, struct http_head *response)
{
    BUFFER(phrase);
    BUFFER(headers);
    struct span secret = span_of(call->secret.data, call->secret.size);
    if (secret.size > 0 && is_encoded(response))
        return fail(&call->err, -EPROTO,
                    "the upstream compressed its response, which could hide the secret");
    buffer_append(&phrase, response->phrase.data, response->phrase.size);
    http_write_headers(&headers, response, omit_from_response, call->broker->config);
    mask_in_place(secret, &phrase);
    mask_in_place(secret, &headers);
    response->phrase = span_of(phrase.data, phrase.size);

    struct masking_writer masking = { { secret } };
    int r = call_answer(call, response, buffer_text(&headers), &masking.writer);
    if (r >= 0 && !text_is(call->method, "HEAD"))
        r = upstream_receive_body(call, response, UINT64_MAX, send_masked, &masking);
    mask_free(&masking.mask);
    return r;
}

int call_forward(struct broker_call *call)
{
    const struct broker_rule *rule =
        broker_find_rule(call->broker->config, call->method, call->path);
    if (!rule && strstr(call->path, ESCAPED_SLASH))
        return call_refuse(call, 403, DENIED,
                           "no rule allows this method and path (a \"*\" does not match %%2F: an "
                           "operator can spell it out in the broker's allow)");
    if (!rule)
        return call_refuse(call, 403, DENIED,
                           "no rule allows this method and path (an operator can list them in the "
                           "broker's allow)");
    call->rule = rule->text;

    struct http_head *response;
    int r = send_request(call);
    if (r < 0)
        return r;
    r = upstream_receive_head(call, &response);
    call->is_final = r == -ETIMEDOUT || r == DENIED;
    return r < 0 ? r : send_response(call, response);
}
