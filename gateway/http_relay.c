/* Plain HTTP: each request is checked and written afresh, and responses are spliced back. */
#include "gateway/http_stream.h"
#include "gateway/outbound.h"
#include "gateway/relay.h"
#include "gateway/report.h"

static int receive_checked(struct outbound *outbound, struct arena *arena, struct http_head **ret)
{
    struct endpoint host;
    int r = http_receive_request(outbound->inside, arena, ret, &outbound->err);
    if (r < 0)
        return r == -EBADMSG ? DENIED : r;
    if (!endpoint_parse((*ret)->host, 80, &host))
        return fail(&outbound->err, DENIED, "the Host header is not a host");
    (*ret)->host = span_of_text(arena_strdup(arena, endpoint_format(&host, 80).text));
    return outbound_check_server(outbound, "the Host header", host.name.text);
}

static int send_head(struct outbound *outbound, const struct http_head *head, bool upgrade)
{
    /* A server that answered without reading a body would take it for another request. */
    bool last = head->last || (endpoint_has_name(&outbound->target.endpoint) &&
                               (head->framing == HTTP_CHUNKED || head->length > 0));
    BUFFER(text);
    buffer_printf(&text, "%.*s %.*s HTTP/1.%d\r\nHost: %.*s\r\n", (int)head->method.size,
                  head->method.data, (int)head->target.size, head->target.data, !head->old_version,
                  (int)head->host.size, head->host.data);
    http_write_headers(&text, head, NULL, NULL);
    http_write_framing(&text, head->framing, head->length);
    buffer_printf(&text, "Connection: %s\r\n\r\n",
                  upgrade ? "Upgrade\r\nUpgrade: websocket"
                  : last  ? "close"
                          : "keep-alive");
    return stream_send(&outbound->outside, span_of(text.data, text.size));
}

static int send_body(struct outbound *outbound, const struct http_head *head)
{
    struct http_writer writer = { &outbound->outside, head->framing };
    int r = http_receive_body(outbound->inside, head, UINT64_MAX, http_send_body, &writer);
    return r == -EBADMSG ? fail(&outbound->err, DENIED, "the HTTP body is malformed or cut") : r;
}

struct pump {
    struct outbound *outbound;
    const struct http_head *first; /* its head has been sent */
};

static int pump_requests(UNUSED struct socket_stream *from, UNUSED struct socket_stream *to,
                         void *context)
{
    const struct pump *pump = context;
    int r = send_body(pump->outbound, pump->first);
    while (r >= 0) {
        ARENA(arena);
        struct http_head *head;
        r = receive_checked(pump->outbound, &arena, &head);
        if (r >= 0)
            r = send_head(pump->outbound, head, false);
        if (r >= 0)
            r = send_body(pump->outbound, head);
    }
    return r == -ENODATA ? 0 : r;
}

/* Only a connection's first request can upgrade, since only then is it plain which response is its
 * own; and only to WebSocket, since HTTP/2 could go on to name other hosts. */
static bool wants_websocket(const struct http_head *head)
{
    return span_is(head->method, "GET") && head->framing == HTTP_NO_BODY &&
           http_has_token(head, "Upgrade", "websocket");
}

static bool has_switched(struct socket_stream *outside)
{
    static const char status[] = "HTTP/1.1 101 ";
    while (outside->input.size < sizeof(status) - 1 && stream_receive(outside) > 0)
        continue;
    struct span response = stream_input(outside);
    return span_accept(&response, status);
}

int outbound_relay_http(struct outbound *outbound)
{
    ARENA(arena);
    struct http_head *head;
    int r = receive_checked(outbound, &arena, &head);
    /* A spare connection that a client resets or leaves idle says nothing of the destination. */
    if (r == -ECONNRESET || r == -ETIMEDOUT)
        r = -ENODATA;
    if (r >= 0)
        r = outbound_dial(outbound);
    if (r < 0) {
        if (r != -ENODATA)
            http_refuse(outbound->inside, is_denial(r) ? 403 : 502, "", outbound->err.text);
        return r;
    }

    bool upgrade = wants_websocket(head);
    r = send_head(outbound, head, upgrade);
    if (r >= 0)
        r = relay_run(outbound->inside, &outbound->outside,
                      upgrade && has_switched(&outbound->outside) ? relay_splice : pump_requests,
                      &(struct pump){ outbound, head });
    if (r == DENIED_BY_LIMIT)
        return report_limit(outbound->gateway, LIMIT_SENT, &outbound->err);
    return is_denial(r) ? r : 0;
}
