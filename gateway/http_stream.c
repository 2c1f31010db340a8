#include "gateway/http_stream.h"

#include "base/text.h"

static int receive_head(struct socket_stream *from, struct arena *arena, struct span *ret,
                        struct error *err)
{
    int size;
    while ((size = http_head_size(stream_input(from), err)) == -EAGAIN) {
        ssize_t n = stream_receive(from);
        if (n < 0)
            return fail_code(err, (int)n, "no HTTP message came");
        if (n == 0)
            return fail(err, from->input.size > 0 ? -EBADMSG : -ENODATA,
                        "the connection ended before a whole HTTP message");
    }
    if (size < 0)
        return size;
    *ret = span_of(arena_copy(arena, from->input.data, (size_t)size), (size_t)size);
    buffer_consume(&from->input, (size_t)size);
    return 0;
}

int http_receive_request(struct socket_stream *from, struct arena *arena, struct http_head **ret,
                         struct error *err)
{
    struct span text;
    int r = receive_head(from, arena, &text, err);
    if (r < 0)
        return r;
    *ret = arena_new(arena, struct http_head);
    return http_parse_request(text, *ret, err);
}

int http_receive_response(struct socket_stream *from, struct arena *arena, struct http_head **ret,
                          struct error *err)
{
    enum {
        INTERIM_MAX = 8
    };
    *ret = arena_new(arena, struct http_head);
    for (int i = 0; i <= INTERIM_MAX; i++) {
        struct span text;
        int r = receive_head(from, arena, &text, err);
        if (r >= 0)
            r = http_parse_response(text, *ret, err);
        if (r < 0 || (*ret)->status >= 200)
            return r;
    }
    return fail(err, -EBADMSG, "there are too many interim HTTP responses");
}

int http_receive_body(struct socket_stream *from, const struct http_head *head, uint64_t limit,
                      http_sink *sink, void *context)
{
    struct http_body body = http_body_begin(head);
    for (;;) {
        struct span input = stream_input(from), data;
        int r;
        while ((r = http_body_take(&body, &input, &data)) > 0) {
            r = data.size > limit ? -EMSGSIZE : sink(data, context);
            if (r < 0)
                return r;
            limit -= data.size;
        }
        buffer_consume(&from->input, from->input.size - input.size);
        if (r == -EAGAIN) {
            ssize_t n = stream_receive(from);
            if (n > 0)
                continue;
            r = n < 0 ? (int)n : body.framing == HTTP_UNTIL_CLOSE ? 0 : -EBADMSG;
        }
        return r < 0 ? r : sink(span_of_text(""), context);
    }
}

int http_send_body(struct span data, void *context)
{
    const struct http_writer *writer = context;
    if (writer->framing != HTTP_CHUNKED)
        return stream_send(writer->to, data);
    BUFFER(chunk);
    buffer_printf(&chunk, "%zx\r\n", data.size);
    buffer_append(&chunk, data.data, data.size);
    buffer_append_text(&chunk, "\r\n");
    return stream_send(writer->to, span_of(chunk.data, chunk.size));
}

void http_refuse(struct socket_stream *to, unsigned status, const char *headers, const char *why)
{
    BUFFER(line);
    BUFFER(response);
    buffer_append_text(&line, "runmoat: ");
    text_append_escaped(&line, span_of_text(why));
    /* In the status line too, since that is all that many clients show. */
    buffer_printf(&response,
                  "HTTP/1.1 %u %.400s\r\nContent-Type: text/plain; charset=utf-8\r\n"
                  "Content-Length: %zu\r\n%sConnection: close\r\n\r\n%s\n",
                  status, line.data, line.size + 1, headers, line.data);
    to->said_why = stream_send(to, span_of(response.data, response.size)) >= 0;
}
