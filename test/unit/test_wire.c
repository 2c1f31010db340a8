/* DNS queries, TLS hellos and rejected packets. */
#include "test/unit/unit.h"

#include <errno.h>

#include "gateway/dns.h"
#include "gateway/packet.h"
#include "gateway/tls_hello.h"

#define BYTES(literal) span_of(literal, sizeof(literal) - 1)
#define QUERY(rest) BYTES("\x12\x34\1\0\0\1\0\0\0\0\0\0" rest)

TEST(a_reply_repeats_the_question_and_adds_the_address)
{
    BUFFER(reply);
    struct dns_query query;
    assert_int_equal(dns_parse_query(QUERY("\2Ab\1c\0\0\1\0\1more"), &query), 0);
    assert_string_equal(query.name, "Ab.c");
    dns_write_reply(&reply, &query, DNS_OK, 0xc6130001);
    struct span expected = BYTES("\x12\x34\x81\x80\0\1\0\1\0\0\0\0\2Ab\1c\0\0\1\0\1"
                                 "\xc0\x0c\0\1\0\1\0\0\1\x2c\0\4\xc6\x13\0\1");
    assert_int_equal(reply.size, expected.size);
    assert_memory_equal(reply.data, expected.data, expected.size);
}

TEST(a_query_cannot_forge_a_label_or_loop)
{
    struct dns_query query;
    assert_int_equal(dns_parse_query(QUERY("\5a.b\0\n\0\0\1\0\1"), &query), 0);
    assert_string_equal(query.name, "a?b??");
    assert_int_equal(dns_parse_query(QUERY("\xc0\x0c\0\1\0\1"), &query), -EBADMSG);
    assert_int_equal(dns_parse_query(QUERY("\1a\0\0\1\0"), &query), -EBADMSG);
    assert_int_equal(dns_parse_query(QUERY("\1a\0\0\1\0\3"), &query), -EBADMSG);
    assert_int_equal(dns_parse_query(BYTES("\0\0\x80\0\0\1\0\0\0\0\0\0"), &query), -ENOMSG);
    assert_int_equal(dns_parse_query(BYTES("\0\0\1"), &query), -ENOMSG);
}

/* Cuts it into records of `record_size` bytes. */
static void write_hello(struct buffer *out, struct span extensions, size_t record_size)
{
    BUFFER(message);
    buffer_append(&message, (uint8_t[]){ 1, 0, 0, 43 + extensions.size }, 4);
    buffer_append(&message, (uint8_t[34]){ 3, 3 }, 34);
    buffer_append(&message, (uint8_t[]){ 0, 0, 2, 0x13, 1, 1, 0, 0, extensions.size }, 9);
    buffer_append(&message, extensions.data, extensions.size);
    for (size_t size; (size = SMALLER(record_size, message.size)); buffer_consume(&message, size)) {
        buffer_append(out, (uint8_t[]){ 22, 3, 1, 0, size }, 5);
        buffer_append(out, message.data, size);
    }
}

static int parse_hello(struct span extensions, struct name *ret)
{
    BUFFER(hello);
    write_hello(&hello, extensions, 255);
    return tls_hello_parse(span_of(hello.data, hello.size), ret);
}

#define SERVER_NAME(three_letters) "\0\0\0\x08\0\6\0\0\3" three_letters

TEST(a_hello_is_read_however_it_is_cut)
{
    struct name name;
    for (size_t record_size = 1; record_size < 80; record_size++) {
        BUFFER(hello);
        write_hello(&hello, BYTES("\0\x17\0\0" SERVER_NAME("X.y")), record_size);
        for (size_t size = 0; size < hello.size; size++)
            assert_int_equal(tls_hello_parse(span_of(hello.data, size), &name), -EAGAIN);
        assert_int_equal(tls_hello_parse(span_of(hello.data, hello.size), &name), 0);
        assert_string_equal(name.text, "x.y");
    }
}

TEST(a_hello_names_at_most_one_server)
{
    struct name name;
    assert_int_equal(parse_hello(BYTES(""), &name), 0);
    assert_string_equal(name.text, "");
    assert_int_equal(parse_hello(BYTES(SERVER_NAME("x.y") SERVER_NAME("x.z")), &name), -EBADMSG);
    assert_int_equal(parse_hello(BYTES("\0\0\0\x0a\0\x08\0\0\1x\0\0\1y"), &name), -EBADMSG);
    assert_int_equal(parse_hello(BYTES(SERVER_NAME("x\0y")), &name), -EBADMSG);
    assert_int_equal(parse_hello(BYTES("\0\0\0\x09"), &name), -EBADMSG);
    assert_int_equal(tls_hello_parse(BYTES("G"), &name), -EBADMSG);
}

TEST(an_endless_hello_is_refused)
{
    BUFFER(bytes);
    struct name name;
    buffer_append(&bytes, "\x16\3\1\0\4\1\xff\xff\xff", 9);
    while (bytes.size < TLS_HELLO_MAX)
        buffer_append(&bytes, "\x16\3\1\0\1x", 6);
    assert_int_equal(tls_hello_parse(span_of(bytes.data, bytes.size - 6), &name), -EAGAIN);
    assert_int_equal(tls_hello_parse(span_of(bytes.data, bytes.size), &name), -EBADMSG);
}

TEST(a_packets_port_follows_its_options)
{
    uint8_t ipv4[28] = { 0x46, [9] = IPPROTO_UDP, [16] = 203, 0, 113, 9, [27] = 53 };
    uint8_t ipv6[44] = { 0x60, [6] = IPPROTO_TCP, [24] = 0x20, 1, 0xd, 0xb8, [42] = 1, 0xbb };
    struct packet packet;
    assert_true(packet_parse(span_of(ipv4, sizeof(ipv4)), &packet));
    assert_string_equal(address_format_port(packet.destination, packet.port).text,
                        "203.0.113.9:53");
    assert_true(packet_parse(span_of(ipv6, sizeof(ipv6)), &packet));
    assert_string_equal(address_format_port(packet.destination, packet.port).text,
                        "[2001:db8::]:443");
    assert_false(packet_parse(span_of(ipv4, 23), &packet));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reply_repeats_the_question_and_adds_the_address),
        cmocka_unit_test(a_query_cannot_forge_a_label_or_loop),
        cmocka_unit_test(a_hello_is_read_however_it_is_cut),
        cmocka_unit_test(a_hello_names_at_most_one_server),
        cmocka_unit_test(an_endless_hello_is_refused),
        cmocka_unit_test(a_packets_port_follows_its_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
