#include "gateway/http.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#define malformed(err, ...) fail(err, -EBADMSG, __VA_ARGS__)

enum {
    CHUNK_LINE_MAX = 1024,
    CHUNK_DIGITS_MAX = 15
};

/* A line ends with CRLF and holds no other control but tab. */
static int take_line(struct span *bytes, struct span *ret)
{
    size_t size = 0;
    while (size < bytes->size && (!iscntrl(bytes->data[size]) || bytes->data[size] == '\t'))
        size++;
    struct span rest = *bytes;
    if (!span_take(&rest, size, ret) || rest.size == 0 || span_is(rest, "\r"))
        return -EAGAIN;
    if (!span_accept(&rest, "\r\n"))
        return -EBADMSG;
    *bytes = rest;
    return 0;
}

int http_head_size(struct span bytes, struct error *err)
{
    size_t size = SMALLER(bytes.size, HTTP_HEAD_MAX);
    struct span rest = span_of(bytes.data, size), line;
    int r;
    while ((r = take_line(&rest, &line)) == 0)
        if (line.size == 0)
            return (int)(size - rest.size);
    if (r == -EBADMSG)
        return malformed(err, "it is not HTTP: there is a control character or a bare line end");
    if (size == HTTP_HEAD_MAX)
        return malformed(err, "the HTTP head is longer than %d bytes", HTTP_HEAD_MAX);
    return -EAGAIN;
}

static bool is_token(struct span text)
{
    return span_is_alnum(text, "!#$%&'*+-.^_`|~");
}

static int fold(int letter)
{
    return letter == '_' ? '-' : tolower(letter);
}

bool http_name_is(struct span name, const char *known)
{
    if (name.size != strlen(known))
        return false;
    for (size_t i = 0; i < name.size; i++)
        if (fold(name.data[i]) != fold((unsigned char)known[i]))
            return false;
    return true;
}

bool http_name_in(struct span name, const char *const *list)
{
    for (; *list; list++)
        if (http_name_is(name, *list))
            return true;
    return false;
}

size_t http_find_header(const struct http_head *head, const char *name, struct span *ret)
{
    size_t count = 0;
    for (size_t i = 0; i < head->header_count; i++) {
        if (http_name_is(head->headers[i].name, name)) {
            *ret = head->headers[i].value;
            count++;
        }
    }
    return count;
}

static bool has_token(const struct http_head *head, const char *name, struct span token)
{
    for (size_t i = 0; i < head->header_count; i++) {
        struct span rest = head->headers[i].value, item;
        while (http_name_is(head->headers[i].name, name) && span_take_field(&rest, ',', &item)) {
            item = span_trim(item);
            if (item.size == token.size &&
                strncasecmp((const char *)item.data, (const char *)token.data, item.size) == 0)
                return true;
        }
    }
    return false;
}

bool http_has_token(const struct http_head *head, const char *name, const char *token)
{
    return has_token(head, name, span_of_text(token));
}

static int parse_framing(struct http_head *head, struct http_header header, struct error *err)
{
    bool is_length = http_name_is(header.name, "Content-Length");
    if (!is_length && !http_name_is(header.name, "Transfer-Encoding"))
        return 0;
    if (head->framing != HTTP_NO_BODY || memchr(header.name.data, '_', header.name.size))
        return malformed(err, "the HTTP body's length is given in more than one way");
    head->framing = is_length ? HTTP_LENGTH : HTTP_CHUNKED;
    if (is_length && (!span_take_decimal(&header.value, &head->length) || header.value.size > 0 ||
                      head->length > INT64_MAX))
        return malformed(err, "Content-Length is not a number");
    if (!is_length && (head->old_version || !span_is_nocase(header.value, "chunked")))
        return malformed(err, "Transfer-Encoding is not HTTP/1.1's chunked");
    return 0;
}

static int parse_headers(struct span text, struct http_head *head, struct error *err)
{
    for (struct span line; take_line(&text, &line) == 0;) {
        struct http_header header;
        if (line.size == 0) {
            head->last = head->old_version ? !http_has_token(head, "Connection", "keep-alive")
                                           : http_has_token(head, "Connection", "close");
            return 0;
        }
        if (head->header_count == HTTP_HEADERS_MAX)
            return malformed(err, "there are more than %d HTTP headers", HTTP_HEADERS_MAX);
        if (!span_take_until(&line, ':', &header.name) || !is_token(header.name))
            return malformed(err, "an HTTP header is folded or has no valid name");
        header.value = span_trim(line);
        head->headers[head->header_count++] = header;
        int r = parse_framing(head, header, err);
        if (r < 0)
            return r;
    }
    return malformed(err, "the HTTP head does not end");
}

static bool parse_version(struct span text, struct http_head *head)
{
    head->old_version = span_is(text, "HTTP/1.0");
    return head->old_version || span_is(text, "HTTP/1.1");
}

/* Only a path: a whole URL, or CONNECT's host, would name a server apart from Host. */
static bool is_origin_form(struct span target)
{
    for (size_t i = 0; i < target.size; i++)
        if (!isgraph(target.data[i]) || target.data[i] == '#')
            return false;
    return span_accept(&target, "/");
}

int http_parse_request(struct span text, struct http_head *ret, struct error *err)
{
    struct span line;
    *ret = (struct http_head){ 0 };
    if (take_line(&text, &line) < 0 || !span_take_until(&line, ' ', &ret->method) ||
        !is_token(ret->method) || !span_take_until(&line, ' ', &ret->target) ||
        !parse_version(line, ret))
        return malformed(err, "it is not an HTTP/1.1 request");
    if (!is_origin_form(ret->target) || span_is_nocase(ret->method, "CONNECT"))
        return malformed(err, "the HTTP request is not for a plain path (is a proxy set?)");
    int r = parse_headers(text, ret, err);
    if (r < 0)
        return r;

    if (http_find_header(ret, "Host", &ret->host) != 1)
        return malformed(err, "the HTTP request does not have exactly one Host");
    return 0;
}

int http_parse_response(struct span text, struct http_head *ret, struct error *err)
{
    struct span line, version, digits;
    uint64_t status;
    *ret = (struct http_head){ 0 };
    if (take_line(&text, &line) < 0 || !span_take_until(&line, ' ', &version) ||
        !parse_version(version, ret) || !span_take(&line, 3, &digits) ||
        !span_take_decimal(&digits, &status) || status < 100 ||
        (line.size > 0 && !span_accept(&line, " ")))
        return malformed(err, "it is not an HTTP/1.1 response");
    ret->status = (unsigned)status;
    ret->phrase = line;
    int r = parse_headers(text, ret, err);
    if (status < 200 || status == 204 || status == 304)
        ret->framing = HTTP_NO_BODY;
    else if (ret->framing == HTTP_NO_BODY)
        ret->framing = HTTP_UNTIL_CLOSE;
    return r;
}

void http_write_headers(struct buffer *out, const struct http_head *head, http_filter *omit,
                        const void *context)
{
    static const char *const not_passed[] = {
        "Host",
        "Content-Length",
        "Transfer-Encoding",
        "Trailer",
        "TE",
        "Connection",
        "Keep-Alive",
        "Upgrade",
        "HTTP2-Settings",
        "Proxy-Connection",
        "Proxy-Authorization",
        /* Some servers let these overrule Host. */
        "Forwarded",
        "X-Forwarded-Host",
        "X-Forwarded-Server",
        "X-Host",
        "X-HTTP-Host-Override",
        NULL,
    };
    for (size_t i = 0; i < head->header_count; i++) {
        struct http_header header = head->headers[i];
        if (http_name_in(header.name, not_passed) || has_token(head, "Connection", header.name) ||
            (omit && omit(header.name, context)))
            continue;
        buffer_printf(out, "%.*s: %.*s\r\n", (int)header.name.size, header.name.data,
                      (int)header.value.size, header.value.data);
    }
}

void http_write_framing(struct buffer *out, enum http_framing framing, uint64_t length)
{
    if (framing == HTTP_LENGTH)
        buffer_printf(out, "Content-Length: %" PRIu64 "\r\n", length);
    else if (framing == HTTP_CHUNKED)
        buffer_append_text(out, "Transfer-Encoding: chunked\r\n");
}

struct http_body http_body_begin(const struct http_head *head)
{
    struct http_body body = { head->framing, head->length, BODY_DATA };
    if (head->framing == HTTP_CHUNKED)
        body.state = BODY_CHUNK_SIZE;
    else if (head->framing == HTTP_UNTIL_CLOSE)
        body.left = UINT64_MAX;
    else if (head->framing == HTTP_NO_BODY || head->length == 0)
        body.state = BODY_DONE;
    return body;
}

static bool parse_chunk_size(struct span line, uint64_t *ret)
{
    char digits[CHUNK_DIGITS_MAX + 1] = "";
    size_t count = 0;
    bool padded = false;
    while (span_accept(&line, "0"))
        padded = true;
    for (; count < line.size && count < CHUNK_DIGITS_MAX && isxdigit(line.data[count]); count++)
        digits[count] = (char)line.data[count];
    *ret = strtoull(digits, NULL, 16);
    if ((count == 0 && !padded) || !span_skip(&line, count))
        return false;
    /* RFC 9112 allows spaces before an extension, and nowhere else. */
    struct span extension = span_trim(line);
    return line.size == 0 || span_accept(&extension, ";");
}

/* Extensions and trailers are read and dropped. */
static int take_chunk_line(struct http_body *body, struct span *input)
{
    struct span window = span_of(input->data, SMALLER(input->size, CHUNK_LINE_MAX)), line;
    int r = take_line(&window, &line);
    if (r < 0 || !span_skip(input, line.size + 2))
        return input->size >= CHUNK_LINE_MAX ? -EBADMSG : r;

    if (body->state == BODY_CHUNK_END) {
        body->state = BODY_CHUNK_SIZE;
        return line.size == 0 ? 0 : -EBADMSG;
    }
    if (body->state == BODY_TRAILER) {
        body->state = line.size == 0 ? BODY_DONE : BODY_TRAILER;
        return body->trailers++ <= HTTP_HEADERS_MAX ? 0 : -EBADMSG;
    }
    if (!parse_chunk_size(line, &body->left))
        return -EBADMSG;
    body->state = body->left > 0 ? BODY_DATA : BODY_TRAILER;
    return 0;
}

int http_body_take(struct http_body *body, struct span *input, struct span *ret_data)
{
    while (body->state != BODY_DATA) {
        if (body->state == BODY_DONE)
            return 0;
        int r = take_chunk_line(body, input);
        if (r < 0)
            return r;
    }
    if (input->size == 0 || !span_take(input, SMALLER(input->size, body->left), ret_data))
        return -EAGAIN;
    body->left -= ret_data->size;
    if (body->left == 0)
        body->state = body->framing == HTTP_CHUNKED ? BODY_CHUNK_END : BODY_DONE;
    return 1;
}
