#include "test/unit/unit.h"

#include "gateway/http.h"

#define POST(headers) "POST / HTTP/1.1\r\nHost: a\r\n" headers "\r\n"

static struct error err;
static struct http_head head;

static int parse(const char *text)
{
    int size = http_head_size(span_of_text(text), &err);
    return size < 0 ? size : http_parse_request(span_of(text, (size_t)size), &head, &err);
}

TEST(refuses_what_servers_frame_differently)
{
    static const char *const bad[] = {
        POST("Content-Length: 1\r\nContent-Length: 1\r\n"),
        POST("Content-Length: 1, 1\r\n"),
        POST("Content-Length: -1\r\n"),
        POST("Content-Length: 0x1\r\n"),
        POST("Content-Length:\r\n"),
        POST("Content-Length: 18446744073709551617\r\n"),
        POST("Content_Length: 1\r\n"),
        POST("Content-Length : 1\r\n"),
        POST("Transfer-Encoding: chunked\r\nContent-Length: 1\r\n"),
        POST("Transfer-Encoding: gzip, chunked\r\n"),
        POST("Transfer-Encoding:\vchunked\r\n"),
        POST("X: a\r\n\tb: c\r\n"),
        POST("X: a\rY: b\r\n"),
        POST(": a\r\n"),
        POST("host: a\r\n"),
        "POST / HTTP/1.0\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET / HTTP/1.1\nHost: a\n\n",
        "GET /\r\n\r\n",
        "GET  / HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a\tb HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET /a#b HTTP/1.1\r\nHost: a\r\n\r\n",
        "GET @b/ HTTP/1.1\r\nHost: a\r\n\r\n",
        "CONNECT / HTTP/1.1\r\nHost: a\r\n\r\n",
    };
    assert_int_equal(parse(POST("Content-Length: 1\r\n")), 0);
    for (size_t i = 0; i < LENGTH(bad); i++)
        if (parse(bad[i]) != -EBADMSG)
            fail_msg("accepted: %s", bad[i]);
}

TEST(a_head_is_bounded)
{
    BUFFER(text);
    buffer_append_text(&text, "GET / HTTP/1.1\r\nHost: a\r\n");
    for (int i = 0; i < HTTP_HEADERS_MAX; i++)
        buffer_append_text(&text, "X: y\r\n");
    assert_int_equal(parse(text.data), -EAGAIN);
    buffer_append_text(&text, "\r\n");
    assert_int_equal(parse(text.data), -EBADMSG);
    assert_contains(err.text, "more than 100");
}

TEST(only_headers_for_the_far_end_are_written)
{
    BUFFER(out);
    assert_int_equal(parse(POST("Connection: Close, X-Hop\r\nx-hop: 1\r\nX_Forwarded_Host: b\r\n"
                                "Content-Length: 007\r\nAccept:\t*/* \r\n")),
                     0);
    assert_true(head.last);
    http_write_headers(&out, &head, NULL, NULL);
    http_write_framing(&out, head.framing, head.length);
    assert_string_equal(out.data, "Accept: */*\r\nContent-Length: 7\r\n");
}

TEST(a_responses_framing_follows_its_status)
{
    static const struct {
        const char *text;
        enum http_framing framing;
    } cases[] = {
        { "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", HTTP_LENGTH },
        { "HTTP/1.1 200\r\n\r\n", HTTP_UNTIL_CLOSE },
        { "HTTP/1.1 304 Same\r\nContent-Length: 5\r\n\r\n", HTTP_NO_BODY },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(http_parse_response(span_of_text(cases[i].text), &head, &err), 0);
        assert_int_equal(head.framing, cases[i].framing);
    }
    assert_true(http_parse_response(span_of_text("HTTP/1.1 2000 OK\r\n\r\n"), &head, &err) < 0);
}

/* Offers one more byte at a time. */
static int dechunk(const char *text, struct buffer *out)
{
    struct http_body body = http_body_begin(&(struct http_head){ .framing = HTTP_CHUNKED });
    struct span input = { (const uint8_t *)text, 0 }, data;
    for (;;) {
        int r = http_body_take(&body, &input, &data);
        if (r > 0)
            buffer_append(out, data.data, data.size);
        else if (r == -EAGAIN && input.data[input.size])
            input.size++;
        else
            return r;
    }
}

TEST(chunks_are_read_strictly)
{
    static const char *const bad[] = {
        "\r\n",      "-1\r\n",   "0x1\r\n",     " 1\r\n",
        "1 \r\n",    "1\nx\r\n", "1;\n\r\n",    " ;a\r\n",
        "1 1;a\r\n", "0 1\r\n",  "1\r\nxy\r\n", "10000000000000001\r\nx\r\n0\r\n\r\n",
    };
    BUFFER(out);
    assert_int_equal(dechunk("A;n=v\r\n0123456789\r\n01\r\n\n\r\n0\r\nX: y\r\n\r\nNEXT", &out), 0);
    assert_string_equal(out.data, "0123456789\n");
    buffer_free(&out);
    assert_int_equal(dechunk("1 ;a\r\nx\r\n0000000000000001\t ; a = b\r\ny\r\n00 ;c\r\n\r\n", &out),
                     0);
    assert_string_equal(out.data, "xy");
    assert_int_equal(dechunk("1\r\nx\r\n0\r\n", &out), -EAGAIN);
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_int_equal(dechunk(bad[i], &out), -EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_servers_frame_differently),
        cmocka_unit_test(a_head_is_bounded),
        cmocka_unit_test(only_headers_for_the_far_end_are_written),
        cmocka_unit_test(a_responses_framing_follows_its_status),
        cmocka_unit_test(chunks_are_read_strictly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
