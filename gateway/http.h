/* HTTP/1.x heads and bodies. Pure.
 *
 * Whatever two servers might frame differently is refused. What is accepted is never passed on as
 * it came: the head is written afresh from its parts, and the body is framed anew. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/span.h"

enum {
    HTTP_HEAD_MAX = 32 * 1024,
    HTTP_HEADERS_MAX = 100,
};

enum http_framing {
    HTTP_NO_BODY,
    HTTP_LENGTH,
    HTTP_CHUNKED,
    HTTP_UNTIL_CLOSE
};

struct http_header {
    struct span name, value;
};

/* Its spans point into the parsed text. */
struct http_head {
    struct span method, target, host; /* of a request */
    unsigned status;                  /* of a response */
    struct span phrase;
    bool old_version; /* HTTP/1.0 */
    bool last;        /* the connection ends after this message */
    enum http_framing framing;
    uint64_t length;
    struct http_header headers[HTTP_HEADERS_MAX];
    size_t header_count;
};

/* The size of the head that `bytes` start with, -EAGAIN if it is not whole yet, or -EBADMSG. */
MUST_CHECK int http_head_size(struct span bytes, struct error *err);
MUST_CHECK int http_parse_request(struct span text, struct http_head *ret, struct error *err);
/* The caller knows that a response to HEAD has no body. */
MUST_CHECK int http_parse_response(struct span text, struct http_head *ret, struct error *err);

/* Blind to case, and to "_" for "-", as many servers are. */
bool http_name_is(struct span name, const char *known);
/* `list` ends with NULL. */
bool http_name_in(struct span name, const char *const *list);
/* How many headers have that name. `ret` is the last one's value, if there is one. */
size_t http_find_header(const struct http_head *head, const char *name, struct span *ret);
/* Whether any header of that name has `token` in its comma-separated value. */
bool http_has_token(const struct http_head *head, const char *name, const char *token);

/* Appends the headers that are meant for the far end and that `omit`, which may be NULL, does not
 * pick. Host, the framing and those of this one connection are the caller's to write. */
typedef bool http_filter(struct span name, const void *context);
void http_write_headers(struct buffer *out, const struct http_head *head, http_filter *omit,
                        const void *context);
void http_write_framing(struct buffer *out, enum http_framing framing, uint64_t length);

struct http_body {
    enum http_framing framing;
    uint64_t left; /* of the body or of this chunk */
    enum {
        BODY_CHUNK_SIZE,
        BODY_DATA,
        BODY_CHUNK_END,
        BODY_TRAILER,
        BODY_DONE
    } state;
    unsigned trailers;
};

struct http_body http_body_begin(const struct http_head *head);
/* Consumes from `input`. Returns 1 with some data, 0 at the body's end, -EAGAIN or -EBADMSG. */
MUST_CHECK int http_body_take(struct http_body *body, struct span *input, struct span *ret_data);
