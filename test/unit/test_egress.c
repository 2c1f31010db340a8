#include "test/unit/network_profile.h"

#include "gateway/search.h"

static const struct network_policy *const policy = &profile.network;

static struct decision check(const char *text, bool own)
{
    struct endpoint to;
    assert_true(endpoint_parse(span_of_text(text), 0, &to));
    return endpoint_has_name(&to) ? egress_check_name(policy, to.name.text, to.port)
                                  : egress_check_address(policy, to.address, to.port, own);
}

static void assert_verdict(const char *const *texts, enum verdict expected)
{
    for (; *texts; texts++)
        if (check(*texts, false).verdict != expected)
            fail_msg("%s does not get verdict %d", *texts, expected);
}
#define ASSERT_VERDICT(verdict, ...) \
    assert_verdict((const char *const[]){ __VA_ARGS__, NULL }, verdict)

TEST(a_rule_matches_whole_labels_and_its_ports)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': ['API.example.com.:443', '*.cdn.example.com:80-81']}");
    ASSERT_VERDICT(VERDICT_ALLOWED, "api.example.com:443", "a.cdn.example.com:80",
                   "a.b.cdn.example.com:81");
    ASSERT_VERDICT(VERDICT_UNLISTED, "api.example.com:80", "x.api.example.com:443",
                   "api.example.com.evil.com:443", "cdn.example.com:80", "evilcdn.example.com:80",
                   "a.cdn.example.com:82", "203.0.113.1:443");
    use_profile(&arena, "network", "{'allow': []}");
    ASSERT_VERDICT(VERDICT_UNLISTED, "example.com:443", "203.0.113.1:443");
}

TEST(the_widest_rules_leave_metadata_and_private_ranges_closed)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': ['*:*', '0.0.0.0/0:*', '[::/0]:*', '100.64.0.0/10:*']}");
    ASSERT_VERDICT(VERDICT_ALLOWED, "example.com:1", "203.0.113.1:1", "[2001:db8::1]:1",
                   "100.64.0.1:1");
    ASSERT_VERDICT(VERDICT_DENIED, "10.0.0.1:80", "127.0.0.1:80", "0.0.0.0:80", "[fc00::1]:80");
    ASSERT_VERDICT(VERDICT_METADATA, "169.254.169.254:80", "168.63.129.16:80", "100.100.100.200:80",
                   "[fd00:ec2::254]:80", "Metadata.Google.Internal.:80", "metadata.packet.net:80",
                   "metadata.tencentyun.com:80", "api.metadata.cloud.ibm.com:443");
}

TEST(the_hosts_own_address_needs_that_address_and_port)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': ['10.0.0.0/8:80', '10.0.0.1:81-82', '10.0.0.1:83'], "
                "'private': ['0.0.0.0/0']}");
    assert_int_equal(check("10.0.0.1:80", false).verdict, VERDICT_ALLOWED);
    assert_int_equal(check("10.0.0.1:80", true).verdict, VERDICT_DENIED);
    assert_int_equal(check("10.0.0.1:81", true).verdict, VERDICT_DENIED);
    assert_string_equal(check("10.0.0.1:83", true).rule->text, "10.0.0.1:83");
    struct address loopback = address_of_ipv4(INADDR_LOOPBACK);
    assert_int_equal(egress_check_resolved(policy, loopback, 80, false).verdict, VERDICT_DENIED);
}

TEST(the_protocol_follows_the_port_unless_the_rule_says)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': [{'to': 'a.com:443', 'protocol': 'tcp'}, 'b.com:*']}");
    assert_int_equal(egress_protocol(&policy->allow[0], 443), PROTOCOL_TCP);
    assert_int_equal(egress_protocol(&policy->allow[1], 443), PROTOCOL_TLS);
    assert_int_equal(egress_protocol(&policy->allow[1], 80), PROTOCOL_HTTP);
    assert_int_equal(egress_protocol(&policy->allow[1], 22), PROTOCOL_TCP);
}

TEST(a_bad_rule_does_not_load)
{
    static const char *const cases[][2] = {
        { "{'allow': ['169.254.169.254:80']}",
          "network.allow[0]: \"169.254.169.254:80\" is a cloud" },
        { "{'allow': ['169.254.0.0/16:80']}", "metadata" },
        { "{'allow': ['[::ffff:168.63.129.16]:80']}", "metadata" },
        { "{'allow': ['METADATA.google.internal.:80']}", "metadata" },
        { "{'private': ['169.254.77.0/24']}", "metadata" },
        { "{'proxy': {'address': '169.254.77.7:80'}}", "metadata" },
        { "{'proxy': {'address': 'http://user:pass@proxy:80'}}", "must be HOST:PORT" },
        { "{'proxy': {'address': 'proxy:80', 'credentials_file': '/c'}}", "by its address" },
        { "{'private': ['127.0.0.0/8']}", "loopback" },
        { "{'allow': ['127.0.0.1:*']}", "one address and one port" },
        { "{'allow': ['0.0.0.0:80']}", "reserved" },
        { "{'allow': ['example.com']}", "HOST:PORT" },
        { "{'allow': ['https://example.com']}", "HOST:PORT" },
        { "{'allow': ['example.com:65979']}", "no valid port" },
        { "{'allow': ['example.com:90-80']}", "no valid port" },
        { "{'allow': ['*example.com:80']}", "no valid host" },
        { "{'allow': ['*.0.0.1:80']}", "no valid host" },
        { "{'allow': ['10.0.0.1/8:80']}", "no valid host" },
        { "{'allow': [{'to': 'a.com:53', 'protocol': 'udp'}]}", "must be" },
        { "{'inbound': ['80; flush ruleset']}", "no valid port" },
        { "{'inbound': [{'port': 80, 'from': []}]}", "is empty" },
    };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(try_profile(&arena, "network", cases[i][0]) < 0);
        assert_contains(err.text, cases[i][1]);
    }
}

/* The names that would be resolved, with the allowed one starred. */
static const char *search(struct arena *arena, const char *conf_text, const char *typed)
{
    struct resolv_conf conf;
    struct candidates found;
    const char *names = "";
    resolv_conf_parse(span_of_text(conf_text), &conf);
    struct decision decision = search_check(policy, &conf, typed, 80, &found);
    for (size_t i = 0; i < found.count; i++)
        names =
            arena_printf(arena, "%s%s%s ", names, i == found.named ? "*" : "", found.names[i].text);
    assert_true((decision.verdict == VERDICT_ALLOWED) == (found.count > 0));
    return decision.verdict == VERDICT_METADATA ? "metadata" : names;
}

TEST(search_domains_complete_a_name_but_widen_no_rule)
{
    ARENA(arena);
    const char *conf = "search stale.test\nsearch a.test b.test # c.test\noptions rotate ndots:2\n";
    use_profile(&arena, "network", "{'allow': ['db:80', 'x.y.z:80', '*.b.test:80', '*.cdn:80']}");
    assert_string_equal(search(&arena, conf, "db"), "db.a.test db.b.test *db ");
    assert_string_equal(search(&arena, conf, "x.y.z"), "*x.y.z x.y.z.a.test x.y.z.b.test ");
    assert_string_equal(search(&arena, conf, "web"), "*web.b.test ");
    assert_string_equal(search(&arena, conf, "secret.cdn"), "*secret.cdn ");
    assert_string_equal(search(&arena, conf, "evil.com"), "");
    assert_string_equal(search(&arena, "search google.internal", "metadata"), "metadata");
    use_profile(&arena, "network", "{'allow': ['*:80'], 'resolvers': ['10.0.0.2']}");
    assert_string_equal(search(&arena, conf, "db"), "*db ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rule_matches_whole_labels_and_its_ports),
        cmocka_unit_test(the_widest_rules_leave_metadata_and_private_ranges_closed),
        cmocka_unit_test(the_hosts_own_address_needs_that_address_and_port),
        cmocka_unit_test(the_protocol_follows_the_port_unless_the_rule_says),
        cmocka_unit_test(a_bad_rule_does_not_load),
        cmocka_unit_test(search_domains_complete_a_name_but_widen_no_rule),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
