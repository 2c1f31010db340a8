#include "gateway/proxy.h"

#include "base/units.h"
#include "gateway/dial.h"
#include "gateway/http_stream.h"
#include "gateway/monitor.h"

#define PROXY_PATIENCE (60 * USEC_PER_SEC)

static void append_base64(struct buffer *out, struct span data)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits;
    for (size_t size; (size = SMALLER(data.size, 3)) > 0 && span_take_uint(&data, size, &bits);) {
        bits <<= 8 * (3 - size);
        for (size_t i = 0; i < 4; i++)
            buffer_append(out, i <= size ? &digits[bits >> (18 - 6 * i) & 63] : "=", 1);
    }
}

static int write_request(struct gateway *gateway, const struct endpoint *peer, struct buffer *out,
                         struct error *err)
{
    BUFFER(credentials);
    struct endpoint_text authority = endpoint_format(peer, 0);
    buffer_printf(out, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", authority.text, authority.text);
    if (gateway->policy->proxy.credentials_file) {
        int r = monitor_fetch_secret(gateway, NULL, &credentials, err);
        if (r < 0)
            return r;
        buffer_append_text(out, "Proxy-Authorization: Basic ");
        append_base64(out, span_of(credentials.data, credentials.size));
        buffer_append_text(out, "\r\n");
    }
    buffer_append_text(out, "\r\n");
    return 0;
}

/* Of a refusal only the status is passed on, since the rest might repeat the credentials. */
static int negotiate(struct stream *proxy, struct span request, struct error *err)
{
    ARENA(arena);
    struct http_head *response;
    proxy->patience = PROXY_PATIENCE;
    int r = stream_send(proxy, request);
    if (r < 0)
        return fail_code(err, r, "cannot send the request");
    r = http_receive_response(proxy, &arena, &response, err);
    if (r < 0)
        return r == -ECANCELED ? r : -EPROTO;
    if (response->status / 100 != 2)
        return fail(err, -ECONNREFUSED, "it answered with status %u", response->status);
    return 0;
}

int proxy_connect(struct gateway *gateway, const struct endpoint *peer, struct stream *ret,
                  struct error *err)
{
    BUFFER(request);
    const struct endpoint *address = gateway->policy->proxy.address;
    /* With no search domain, since the caller chooses those. */
    struct target proxy = { *address,
                            { .names = { address->name }, .count = 1 },
                            .is_proxy = true };
    int r = write_request(gateway, peer, &request, err);
    if (r >= 0)
        r = dial(gateway, &proxy, ret, err);
    if (r >= 0)
        r = negotiate(ret, span_of(request.data, request.size), err);
    if (r >= 0)
        return 0;
    stream_close(ret);
    return fail_within(err, r, "the proxy");
}
