#include "test/unit/unit.h"

#include "profiles/name.h"

static void assert_class(const char *const *texts, enum address_class expected)
{
    for (struct address address; *texts; texts++)
        if (!address_parse(span_of_text(*texts), &address) || address_classify(address) != expected)
            fail_msg("%s is not of class %d", *texts, expected);
}
#define ASSERT_CLASS(class, ...) assert_class((const char *const[]){ __VA_ARGS__, NULL }, class)

TEST(metadata_is_known_in_every_spelling)
{
    ASSERT_CLASS(ADDRESS_METADATA, "169.254.169.254", "169.254.0.0", "169.254.255.255",
                 "168.63.129.16", "100.100.100.200", "100.96.0.96", "192.0.0.192", "fe80::1",
                 "febf::1", "fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "fd00:c1::a9fe:a9fe",
                 "fd00:a9fe:a9fe::1", "fd00:42::42", "::ffff:169.254.169.254", "::FFFF:a83f:8110",
                 "64:ff9b::169.254.169.254", "64:ff9b:1::168.63.129.16", "2002:a9fe:a9fe::1");
}

TEST(only_public_addresses_are_public)
{
    ASSERT_CLASS(ADDRESS_PUBLIC, "1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255",
                 "100.128.0.0", "168.63.129.17", "172.15.255.255", "172.32.0.0", "203.0.113.1",
                 "223.255.255.255", "2001:db8::1", "2600::1", "::ffff:203.0.113.1",
                 "64:ff9b::203.0.113.1");
    ASSERT_CLASS(ADDRESS_PRIVATE, "10.0.0.0", "100.64.0.0", "100.127.255.255", "172.16.0.0",
                 "172.31.255.255", "192.168.1.1", "192.0.0.1", "198.18.1.1", "240.0.0.1", "fc00::1",
                 "fdff::1", "fec0::1", "100::1", "::ffff:10.0.0.1", "2002:cb00:7101::1");
    ASSERT_CLASS(ADDRESS_LOOPBACK, "127.0.0.1", "127.255.0.11", "::1", "::ffff:127.0.0.1");
    ASSERT_CLASS(ADDRESS_RESERVED, "0.0.0.0", "0.255.0.1", "::", "::10.0.0.1", "::ffff:0:10.0.0.1",
                 "224.0.0.1", "255.255.255.255", "ff02::1", "198.18.0.1", "198.19.0.1", "2001:2::1",
                 "64:ff9b::10.0.0.1", "64:ff9b::127.0.0.1", "2002:7f00:1::1", "2001:0:a00:1::1");
}

TEST(a_range_is_exact_and_of_one_family)
{
    static const char *const bad[] = {
        "10.0.0.1/8", "10.0.0.0/33", "::/129",       "10.0.0.0/",
        "10/8",       "010.0.0.0/8", "10.0.0.0/8/8", "::ffff:0:0/90"
    };
    struct address_range range;
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(range_parse(span_of_text(bad[i]), &range));
    assert_true(range_parse(span_of_text("10.16.0.0/12"), &range));
    assert_string_equal(range_format(range).text, "10.16.0.0/12");
    assert_true(range_contains(range, address_of_ipv4(0x0a1fffff)));
    assert_false(range_contains(range, address_of_ipv4(0x0a200000)));
    assert_true(range_parse(span_of_text("::/0"), &range));
    assert_false(range_contains(range, address_of_ipv4(0x0a1fffff)));
}

TEST(an_endpoint_has_one_spelling)
{
    static const char *const cases[][2] = {
        { "WWW.Example.COM.:443", "www.example.com:443" },
        { "_srv.a-b.example:1", "_srv.a-b.example:1" },
        { "[2001:DB8:0::1]:65535", "[2001:db8::1]:65535" },
        { "[::ffff:10.0.0.1]:080", "10.0.0.1:80" },
    };
    struct endpoint endpoint;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(endpoint_parse(span_of_text(cases[i][0]), 0, &endpoint));
        assert_string_equal(endpoint_format(&endpoint, 0).text, cases[i][1]);
    }
}

TEST(what_could_be_read_two_ways_is_no_endpoint)
{
    static const char *const bad[] = {
        "a.com",         "a.com:",           "a.com:0",      "a.com:65536",   "a.com:4294967739",
        "a.com:+80",     "a.com:80:80",      ":80",          ".:80",          "a..com:80",
        "a.com..:80",    ".a.com:80",        "[a.com]:80",   "[10.0.0.1]:80", "[fe80::1%eth0]:80",
        "[::1]80",       "::1:80",           "a.com%25x:80", "u@a.com:80",    "a com:80",
        "*.a.com:80",    "2130706433:80",    "0x7f.1:80",    "0x7F000001:80", "127.1:80",
        "0177.0.0.1:80", "b\xc3\xbc.com:80", "10.0.0.1.:80",
    };
    struct endpoint endpoint;
    for (size_t i = 0; i < LENGTH(bad); i++)
        if (endpoint_parse(span_of_text(bad[i]), 0, &endpoint))
            fail_msg("%s was accepted", bad[i]);
    assert_false(endpoint_parse(span_of("a.com\0.b.com:80", 15), 0, &endpoint));
    assert_false(endpoint_parse(span_of("10.0.0.1\0:80", 12), 0, &endpoint));
}

TEST(names_and_labels_have_a_length)
{
    char text[300];
    struct name name;
    memset(text, 'a', sizeof(text));
    assert_true(name_parse(span_of(text, 63), &name));
    assert_false(name_parse(span_of(text, 64), &name));
    for (size_t i = 50; i < sizeof(text); i += 50)
        text[i] = '.';
    assert_true(name_parse(span_of(text, 253), &name));
    assert_false(name_parse(span_of(text, 254), &name));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(metadata_is_known_in_every_spelling),
        cmocka_unit_test(only_public_addresses_are_public),
        cmocka_unit_test(a_range_is_exact_and_of_one_family),
        cmocka_unit_test(an_endpoint_has_one_spelling),
        cmocka_unit_test(what_could_be_read_two_ways_is_no_endpoint),
        cmocka_unit_test(names_and_labels_have_a_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
