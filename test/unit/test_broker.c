#include "test/unit/network_profile.h"

#include "base/units.h"
#include "gateway/brokers/mask.h"
#include "profiles/url_path.h"

TEST(a_bad_broker_does_not_load)
{
    static const char *const cases[][2] = {
        { "'https://a.com'", "needs rules" },
        { "'https://u:hunter2@a.com', 'allow': ['GET /']", "no user, password" },
        { "'http://169.254.169.254', 'allow': ['GET /']", "metadata" },
        { "'https://metadata.google.internal', 'allow': ['GET /']", "metadata" },
        { "'http://a.com', 'allow': ['GET /'], 'header': 'X'", "use https" },
        { "'https://a.com', 'allow': ['GET /'], 'secret_file': '/s'", "needs the \"header\"" },
        { "'https://a.com', 'allow': ['GET /'], 'header': 'X: y'", "must name a header" },
        { "'https://a.com', 'allow': ['GET /'], 'header': 'host'", "must name a header" },
        { "'https://a.com', 'header': 'X', 'prefix': 'a\\r\\n'", "printable" },
        { "'https://a.com', 'allow': ['/v1/*']", "not a method and a path" },
        { "'https://a.com', 'allow': ['GET /v1/../*']", "not a method and a path" },
        { "'https://a.com', 'allow': ['GET /v1?a=b']", "not a method and a path" },
        { "'https://a.com', 'allow': ['GET /v1*']", "whole segment" },
        { "'https://a.com', 'allow': ['GET /*-*/a']", "can have one" },
        { "'https://a.com', 'allow': ['GET /a%2f../b']", "not a method and a path" },
        { "'https://a.com', 'requirements': '/r', 'package_lock': '/p'", "two brokers" },
        { "'https://a.com', 'allow': ['GET /'], 'package_lock': '/p'", "takes no \"allow\"" },
        { "'https://a.com', 'allow': ['TRACE /']", "cannot be allowed" },
        { "'https://a.com', 'allow': ['GET /'], 'env': {'A=B': 'c'}", "variable's name" },
        { "'https://a.com', 'allow': ['GET /'], 'requirements': '/r'", "takes no \"allow\"" },
        { "'https://a.com', 'allow': ['GET /']}, {'name': 'B.', 'upstream': 'https://a.com', "
          "'allow': ['GET /']",
          "two are named" },
    };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        const char *text = arena_printf(&arena, "[{'name': 'b', 'upstream': %s}]", cases[i][0]);
        assert_true(try_profile(&arena, "brokers", text) < 0);
        assert_contains(err.text, cases[i][1]);
        assert_null(strstr(err.text, "hunter2"));
    }
}

TEST(a_star_is_one_segment_or_all_the_rest)
{
    assert_true(url_path_matches("/a/*", "/a/"));
    assert_true(url_path_matches("/a/*", "/a/b/c"));
    assert_false(url_path_matches("/a/*", "/a"));
    assert_false(url_path_matches("/a/*", "/ab"));
    assert_true(url_path_matches("/*/c", "/b/c"));
    assert_false(url_path_matches("/*/c", "/a/b/c"));
    assert_false(url_path_matches("/a", "/a/"));
}

static bool allows(const char *rule, const char *path)
{
    ARENA(arena);
    BUFFER(canonical);
    use_profile(&arena, "brokers",
                arena_printf(&arena,
                             "[{'name': 'b', 'upstream': 'https://a.com', 'allow': ['GET %s']}]",
                             rule));
    assert_true(url_path_canonical(span_of_text(path), &canonical));
    return broker_find_rule(profile.brokers.items, "GET", canonical.data);
}

TEST(an_escaped_slash_matches_only_where_a_rule_spells_it_out)
{
    assert_true(allows("/@corp%2fui", "/@corp%2Fui"));
    assert_true(allows("/@corp%2Fui", "/@corp%2fui"));
    assert_true(allows("/@corp%2f*", "/@corp%2fui"));
    assert_true(allows("/@*%2f*", "/@corp%2fui"));
    assert_true(allows("/projects/a%2fb/*", "/projects/a%2fb/issues/1"));
    assert_false(allows("/@corp%2fui", "/@corp/ui"));
    assert_false(allows("/@corp/ui", "/@corp%2fui"));
    assert_false(allows("/@corp%2f*", "/@corp%2fui/more"));
    assert_false(allows("/@corp%2f*", "/@corp%2fui%2fmore"));
    assert_false(allows("/*", "/a%2fb"));
    assert_false(allows("/a/*", "/a/b/c%2fd"));
    assert_false(allows("/*/c", "/a%2fb/c"));
    assert_false(allows("/*.git", "/a%2fb.git"));
}

TEST(a_star_within_a_segment_is_one_name)
{
    static const char *const others[] = {
        "/models/:run",         "/models/a:runs",        "/models/a/b:run",
        "/models/a:delete:run", "/models/a:delete;:run", "/models/a%3Adelete:run",
        "/models/a%3Arun",      "/models/a:run/b",       "/models/a",
        "/models/.:run",        "/models/..:run",        "/models/%2e%2E:run",
    };
    assert_true(allows("/models/*:run", "/models/..a:run"));
    assert_true(allows("/models/*:run", "/models/large-2.5@001:run"));
    for (size_t i = 0; i < LENGTH(others); i++)
        if (allows("/models/*:run", others[i]))
            fail_msg("%s was allowed", others[i]);
    assert_true(allows("/models/small-*:run", "/models/small-2:run"));
    assert_false(allows("/models/small-*:run", "/models/large-2:run"));
    assert_false(allows("/ab*ba", "/aba"));
}

TEST(a_broker_waits_longer_than_a_model_sdk)
{
    ARENA(arena);
    use_profile(&arena, "brokers",
                "[{'name': 'b', 'upstream': 'https://a.com', 'allow': ['GET /']}]");
    assert_true(profile.brokers.items[0].limits.silence > 600 * USEC_PER_SEC);
}

TEST(a_path_has_one_spelling_or_none)
{
    static const char *const bad[] = { "",         "a",        "/..",     "/a/./b",    "/.%2E/",
                                       "/..%20/",  "/..%3Bx/", "/;x/",    "/a%2F..",   "/..%2fa",
                                       "/a%2F",    "/%2Fa",    "/a%2F/b", "/a%2F%2Fb", "/a%252Fb",
                                       "/a%%2F2F", "/a%5c",    "/%",      "/%4",       "/%zz",
                                       "/%ff" };
    BUFFER(out);
    assert_true(url_path_canonical(span_of_text("/%41.b/.c/m:run%3a\"/"), &out));
    assert_string_equal(out.data, "/A.b/.c/m:run%3A%22/");
    for (size_t i = 0; i < LENGTH(bad); i++)
        if (url_path_canonical(span_of_text(bad[i]), &out))
            fail_msg("%s was accepted", bad[i]);
}

TEST(what_a_mask_holds_back_says_nothing_of_the_secret)
{
    static const char *const guesses[] = { "echo: ke", "echo: kx" };
    for (size_t i = 0; i < LENGTH(guesses); i++) {
        BUFFER(out);
        CLEANUP(mask_free) struct mask mask = { span_of_text("key") };
        mask_feed(&mask, span_of_text(guesses[i]), &out);
        assert_string_equal(out.data, "echo: ");
    }
}

TEST(a_mask_passes_whole_lines_at_once)
{
    BUFFER(out);
    CLEANUP(mask_free) struct mask mask = { span_of_text("aab") };
    mask_feed(&mask, span_of_text("data\n"), &out);
    assert_string_equal(out.data, "data\n");
    mask_feed(&mask, span_of_text("aaa"), &out);
    assert_string_equal(out.data, "data\na");
    mask_feed(&mask, span_of_text("baabaa"), &out);
    mask_feed(&mask, span_of_text(""), &out);
    assert_string_equal(out.data, "data\na******aa");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_broker_does_not_load),
        cmocka_unit_test(a_star_is_one_segment_or_all_the_rest),
        cmocka_unit_test(an_escaped_slash_matches_only_where_a_rule_spells_it_out),
        cmocka_unit_test(a_star_within_a_segment_is_one_name),
        cmocka_unit_test(a_broker_waits_longer_than_a_model_sdk),
        cmocka_unit_test(a_path_has_one_spelling_or_none),
        cmocka_unit_test(what_a_mask_holds_back_says_nothing_of_the_secret),
        cmocka_unit_test(a_mask_passes_whole_lines_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
