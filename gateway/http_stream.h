/* HTTP messages over streams. */
#pragma once

#include "base/arena.h"
#include "gateway/http.h"
#include "gateway/stream.h"

/* The head lives in `arena`. -ENODATA if the peer closed before its first byte, and -EBADMSG if it
 * is malformed. Interim (1xx) responses are skipped. */
MUST_CHECK int http_receive_request(struct socket_stream *from, struct arena *arena,
                                    struct http_head **ret, struct error *err);
MUST_CHECK int http_receive_response(struct socket_stream *from, struct arena *arena,
                                     struct http_head **ret, struct error *err);

/* Gets each piece of a body as it comes, and then an empty one. */
typedef int http_sink(struct span data, void *context);
/* -EBADMSG if it is malformed or cut short, and -EMSGSIZE past `limit`. */
MUST_CHECK int http_receive_body(struct socket_stream *from, const struct http_head *head,
                                 uint64_t limit, http_sink *sink, void *context);

/* The context of http_send_body, which is a sink. */
struct http_writer {
    struct socket_stream *to;
    enum http_framing framing;
};
http_sink http_send_body;

/* Answers with an error that says why, as the connection's last response. */
void http_refuse(struct socket_stream *to, unsigned status, const char *headers, const char *why);
