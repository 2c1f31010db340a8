#include "test/unit/network_profile.h"

#include "gateway/fence/reach.h"
#include "gateway/search.h"
#include "profiles/pick.h"

static struct pick pick;

/* Returns what was outside the profile, joined by spaces. */
static const char *use_pick(struct arena *arena, const char *list)
{
    struct json *outside = json_new(arena, JSON_ARRAY);
    const char *joined = "";
    if (pick_parse(arena, &profile, list, &pick, outside, &err) < 0)
        fail_msg("%s: %s", list, err.text);
    profile.network.pick = &pick;
    JSON_FOREACH(item, outside)
        joined = arena_printf(arena, "%s%s%s", joined, *joined ? " " : "", item->text);
    return joined;
}

static struct decision check(const char *text, bool own)
{
    struct endpoint to;
    assert_true(endpoint_parse(span_of_text(text), 0, &to));
    return endpoint_has_name(&to)
               ? egress_check_name(&profile.network, to.name.text, to.port)
               : egress_check_address(&profile.network, to.address, to.port, own);
}

TEST(an_item_must_be_wholly_within_the_profile)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': ['*.a.test:443', 'b.test:81-90', 'b.test:80', '0.0.0.0/0:53', '*:22']}");
    const char *inside = "x.a.test:443,*.x.a.test:443,*.a.test:443,B.test.:80-90,203.0.113.0/24:53";
    assert_string_equal(use_pick(&arena, inside), "");
    assert_string_equal(pick.text, inside);
    const char *outside = "a.test:443 xa.test:443 *.test:443 *:443 x.a.test:* b.test:80-91 "
                          "*.b.test:80 10.0.0.1:53 169.254.77.7:53 [2001:db8::1]:53 "
                          "203.0.113.1:22 metadata.google.internal:22 b.test peers";
    assert_string_equal(use_pick(&arena, outside), outside);
    assert_string_equal(pick.text, "none");
}

TEST(a_list_is_read_as_people_write_it)
{
    ARENA(arena);
    use_profile(&arena, "network", "{'allow': ['*:*']}");
    use_pick(&arena, " a.test:1 ,\r\n\tb.test:2,,\n");
    assert_string_equal(pick.text, "a.test:1,b.test:2");
    for (const char *const *list = (const char *[]){ "", " ,\n", "none\n", NULL }; *list; list++) {
        use_pick(&arena, *list);
        assert_int_equal(check("a.test:1", false).verdict, VERDICT_UNPICKED);
    }
    for (const char *const *list =
             (const char *[]){ "a.test:", ":1", "a.test:0", "a.test:65536", "a.test:2-1",
                               "http://a.test", "*", "10.0.0.1", "all,a.test:1", "\"a.test:1\"",
                               "a;b:1", NULL };
         *list; list++)
        assert_int_equal(pick_parse(&arena, &profile, *list, &pick, NULL, &err), -EINVAL);
    use_pick(&arena, NULL);
    assert_true(pick.all);
    use_profile(&arena, "network", "{'allow': ['*:*'], 'opt_in': true}");
    use_pick(&arena, NULL);
    assert_int_equal(check("a.test:1", false).verdict, VERDICT_UNPICKED);
}

/* As rules of their own, each of these would allow more than the rule that it is within. */
TEST(a_narrow_item_has_no_power_that_its_rule_lacks)
{
    ARENA(arena);
    struct resolv_conf conf;
    struct candidates found;
    use_profile(&arena, "network",
                "{'allow': ['172.17.0.0/16:*', '*:80', {'to': '*.a.test:22', 'protocol': 'tls'}]}");
    assert_string_equal(use_pick(&arena, "172.17.0.1:22,db.corp.test:80,x.a.test:22"), "");
    assert_int_equal(check("172.17.0.1:22", false).verdict, VERDICT_ALLOWED);
    assert_int_equal(check("172.17.0.1:22", true).verdict, VERDICT_DENIED);
    assert_int_equal(check("172.17.0.2:22", false).verdict, VERDICT_UNPICKED);
    assert_int_equal(egress_protocol(check("x.a.test:22", false).rule, 22), PROTOCOL_TLS);
    resolv_conf_parse(span_of_text("search corp.test"), &conf);
    assert_int_not_equal(search_check(&profile.network, &conf, "db", 80, &found).verdict,
                         VERDICT_ALLOWED);
}

TEST(a_wide_item_has_no_power_that_it_would_lack_as_a_rule)
{
    ARENA(arena);
    use_profile(&arena, "network",
                "{'allow': ['0.0.0.0/0:*', '10.20.0.0/16:*', '10.20.0.1:22', '127.0.0.1:8080', "
                "'127.0.0.1:8081']}");
    assert_string_equal(use_pick(&arena, "0.0.0.0/0:*"), "");
    assert_int_equal(check("203.0.113.1:22", false).verdict, VERDICT_ALLOWED);
    assert_int_equal(check("10.20.0.5:5432", false).verdict, VERDICT_UNPICKED);
    assert_int_equal(check("127.0.0.1:8080", false).verdict, VERDICT_UNPICKED);
    assert_string_equal(use_pick(&arena, "10.20.0.0/24:*,127.0.0.1:8080-8081"), "");
    assert_int_equal(check("10.20.0.5:5432", false).verdict, VERDICT_ALLOWED);
    assert_int_equal(check("10.20.0.1:22", true).verdict, VERDICT_UNPICKED);
    assert_int_equal(check("127.0.0.1:8081", false).verdict, VERDICT_ALLOWED);
}

static bool is_own(UNUSED struct address address)
{
    return false;
}

static bool dials(struct arena *arena, const struct reach *reach, const char *to)
{
    struct dial_order order;
    assert_true(order_parse(json_of(arena, arena_printf(arena, "{'type': 'tcp', 'to': '%s'}", to)),
                            &order));
    return reach_permits(reach, &order);
}

TEST(a_seal_leaves_the_dialler_only_inbound_ports)
{
    ARENA(arena);
    struct reach reach = { &profile, is_own };
    use_profile(&arena, "network", "{'allow': ['a.test:80'], 'inbound': [8080]}");
    reach_add_answer(&reach, "203.0.113.9:22");
    use_pick(&arena, "none");
    assert_false(dials(&arena, &reach, "203.0.113.1:80"));
    assert_true(dials(&arena, &reach, "203.0.113.9:22"));
    assert_true(egress_may_ask(&profile.network, check("b.test:80", false)));
    pick = SEALED_PICK;
    assert_false(dials(&arena, &reach, "203.0.113.9:22"));
    assert_true(dials(&arena, &reach, "198.18.0.2:8080"));
    assert_false(egress_may_ask(&profile.network, check("b.test:80", false)));
}

static const char *profile_of(const char *namespace)
{
    const char *name;
    return pods_find_profile(&profile.pods, namespace, &name, &err) < 0 ? "tie" : name ?: "none";
}

TEST(the_most_specific_pattern_names_a_namespaces_profile)
{
    ARENA(arena);
    use_profile(&arena, "pods",
                "{'namespaces': {'ci-*': 'ci', 'ci-x*': 'x', '*-qa': 'qa', 'ci-x': 'exact'}}");
    assert_string_equal(profile_of("ci-1"), "ci");
    assert_string_equal(profile_of("ci-x"), "exact");
    assert_string_equal(profile_of("ci-x-qa"), "x");
    assert_string_equal(profile_of("ci-qa"), "tie");
    assert_string_equal(profile_of("my-ci-1"), "none");
    for (const char *const *bad = (const char *[]){ "{'Team': 'a'}", "{'': 'a'}", "{'a': '../b'}",
                                                    "{'a': null}", "{'a?': 'b'}", "['a']", NULL };
         *bad; bad++)
        assert_true(try_profile(&arena, "pods", arena_printf(&arena, "{'namespaces': %s}", *bad)) <
                    0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_item_must_be_wholly_within_the_profile),
        cmocka_unit_test(a_list_is_read_as_people_write_it),
        cmocka_unit_test(a_narrow_item_has_no_power_that_its_rule_lacks),
        cmocka_unit_test(a_wide_item_has_no_power_that_it_would_lack_as_a_rule),
        cmocka_unit_test(a_seal_leaves_the_dialler_only_inbound_ports),
        cmocka_unit_test(the_most_specific_pattern_names_a_namespaces_profile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
