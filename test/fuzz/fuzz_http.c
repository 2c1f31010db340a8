/* What is rebuilt from a message parses to the same, a body is the same however it arrives, a
 * canonical path is stable, and a masked stream holds no secret. */
#include <string.h>

#include "gateway/brokers/mask.h"
#include "gateway/http.h"
#include "profiles/url_path.h"
#include "test/fuzz/fuzz.h"

static struct error err;

static void check_rebuilt(const struct http_head *head)
{
    static struct http_head again;
    BUFFER(text);
    buffer_append_text(&text, "GET / HTTP/1.1\r\nHost: a\r\n");
    http_write_headers(&text, head, NULL, NULL);
    http_write_framing(&text, head->framing, head->length);
    buffer_append_text(&text, "\r\n");
    REQUIRE(http_parse_request(span_of(text.data, text.size), &again, &err) == 0);
    REQUIRE(again.framing == head->framing && again.length == head->length && !again.last);
}

static void check_path(struct span path)
{
    BUFFER(once);
    BUFFER(twice);
    BUFFER(decoded);
    if (!url_path_canonical(path, &once))
        return;
    REQUIRE(url_path_canonical(span_of_text(once.data), &twice) &&
            strcmp(once.data, twice.data) == 0);
    REQUIRE(url_decode(span_of_text(once.data), &decoded) && strlen(decoded.data) == decoded.size);
    REQUIRE(!strstr(decoded.data, "/../") && !strstr(decoded.data, "//") &&
            !strpbrk(decoded.data, "%\\"));
    REQUIRE(url_path_matches("/*", once.data) == !strstr(once.data, ESCAPED_SLASH));
    REQUIRE(strchr(once.data, '*') || url_path_matches(once.data, once.data));
    REQUIRE(
        !url_path_matches("/m/*:run", once.data) ||
        (!strchr(decoded.data, ';') && strchr(decoded.data, ':') == strrchr(decoded.data, ':')));
    if (url_path_is_pattern(once.data))
        REQUIRE(!url_path_matches(once.data, "/a%2Fb") || strstr(once.data, ESCAPED_SLASH));
}

static int read_body(const struct http_head *head, struct span rest, size_t step,
                     struct buffer *out)
{
    struct http_body body = http_body_begin(head);
    struct span input = { rest.data, 0 }, piece;
    for (;;) {
        int r = http_body_take(&body, &input, &piece);
        if (r > 0)
            buffer_append(out, piece.data, piece.size);
        else if (r == -EAGAIN && rest.size > 0 && span_skip(&rest, step))
            input.size += step;
        else
            return r;
    }
}

static void check_mask(struct span stream)
{
    BUFFER(out);
    CLEANUP(mask_free) struct mask mask = { span_of_text("aaba") };
    size_t size = stream.size;
    for (struct span piece;
         stream.size > 0 && span_take(&stream, SMALLER(stream.size, 1 + size % 7), &piece);)
        mask_feed(&mask, piece, &out);
    mask_feed(&mask, stream, &out);
    REQUIRE(out.size == size && !memmem(out.data, out.size, "aaba", 4));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct http_head head;
    struct span rest = span_of(data, size), text;
    check_mask(rest);
    int head_size = http_head_size(rest, &err);
    if (head_size < 0 || !span_take(&rest, (size_t)head_size, &text))
        return 0;
    if (http_parse_request(text, &head, &err) == 0) {
        check_rebuilt(&head);
        check_path(head.target);
    } else if (http_parse_response(text, &head, &err) < 0) {
        return 0;
    }
    BUFFER(at_once);
    BUFFER(by_byte);
    REQUIRE(read_body(&head, rest, rest.size, &at_once) == read_body(&head, rest, 1, &by_byte));
    REQUIRE(at_once.size == by_byte.size);
    REQUIRE(memcmp(buffer_text(&at_once), buffer_text(&by_byte), by_byte.size) == 0);
    return 0;
}
