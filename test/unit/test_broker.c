#include "test/unit/network_profile.h"

#include "base/units.h"
#include "gateway/brokers/index_page.h"
#include "gateway/brokers/mask.h"
#include "gateway/brokers/requirements.h"
#include "profiles/url_path.h"

#define HASH "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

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
    };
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

TEST(requirements_are_read_as_the_tools_write_them)
{
    ARENA(arena);
    struct pin *pins;
    const char *text = "\xef\xbb\xbf# uv\r\n--require-hashes\r\n-i https://a/#b\r\n"
                       "Zope_.Interface[a, b] == 1!2.0+x ; os_name == 'a' \\\r\n"
                       "    --hash=sha256:" HASH " \\\r\n    --hash sha256:" HASH "  # why\r\n"
                       "    # via --hash=sha256:0\r\nb===3 --hash=sha256:" HASH;
    assert_int_equal(requirements_parse(&arena, span_of_text(text), &pins, &err), 0);
    assert_string_equal(pins->project, "b");
    assert_string_equal(pins->next->project, "zope-interface");
    assert_string_equal(pins->next->version, "1!2.0+x");
    assert_string_equal(pins->next->next->sha256, HASH);
    assert_null(pins->next->next->next);
}

TEST(a_loose_requirement_is_an_error_with_its_line)
{
    static const char *const cases[][2] = {
        { "\na>=1 \\\n --hash=sha256:" HASH, "line 2: it is not NAME==VERSION" },
        { "a==1.* --hash=sha256:" HASH, "not pinned" },
        { "a @ https://a/a.whl --hash=sha256:" HASH, "NAME==VERSION" },
        { "a==1 --hash=md5:" HASH, "no --hash=sha256" },
        { "a==1 --hash=sha256:abc", "64 hexadecimal" },
        { "\xff\xfe"
          "a",
          "save it as UTF-8" },
        { "-r other.txt", "cannot start with -r" },
    };
    ARENA(arena);
    struct pin *pins;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(requirements_parse(&arena, span_of_text(cases[i][0]), &pins, &err) < 0);
        assert_contains(err.text, cases[i][1]);
    }
}

TEST(links_are_resolved_and_odd_ones_passed_over)
{
    static const char *const expected[][3] = {
        { "mirror:443", "/files/a-1%2Bx.whl?s=1&t=2", "a-1+x.whl" },
        { "files:443", "/b.zip", "b.zip" },
        { "10.0.0.1:81", "/c.zip", "c.zip" },
        { "mirror:443", "/simple/a/d.zip", "d.zip" },
    };
    struct span page = span_of_text(
        "<html><abbr href='no.zip'><A data-requires-python=\"&gt;=3.8\"\n HREF = "
        "\"../../files/a-1%2Bx.whl?s=1&amp;t=2#sha256=" HASH "\">a</a><a href='//files/b.zip'>"
        "<a href='ftp://x/y'><a href='x\r\ny'><a href='%22.zip'><a href='https://u@x/y'><a name=x>"
        "<a href=http://10.0.0.1:81/c.zip><a data-requires-python='\"' href='d.zip#md5=0'>");
    ARENA(scratch);
    struct url base;
    struct index_link link;
    assert_true(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    for (size_t i = 0; i < LENGTH(expected); i++) {
        assert_true(index_page_next(&page, &base, &scratch, &link));
        assert_string_equal(endpoint_format(&link.url.origin, 0).text, expected[i][0]);
        assert_true(span_is(link.url.rest, expected[i][1]));
        assert_string_equal(link.file, expected[i][2]);
        assert_true((link.sha256 != NULL) == (i == 0) &&
                    (link.requires_python != NULL) == (i == 0));
    }
    assert_false(index_page_next(&page, &base, &scratch, &link));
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
        cmocka_unit_test(requirements_are_read_as_the_tools_write_them),
        cmocka_unit_test(a_loose_requirement_is_an_error_with_its_line),
        cmocka_unit_test(links_are_resolved_and_odd_ones_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
