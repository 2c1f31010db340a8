#include "test/unit/network_profile.h"

#include <zlib.h>

#include "gateway/brokers/gunzip.h"
#include "gateway/brokers/index_page.h"
#include "gateway/brokers/link.h"
#include "profiles/broker_files.h"

#define HASH "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define SHA512 HASH "ABCDEFGHIJKLMNOPQRS+/A=="
#define INTEGRITY "'integrity': 'sha512-" SHA512 "'"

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
        { "# a\r\rb==1\r", "line 3: b has no --hash" },
        { "a==1 --hash=sha256:" HASH " \\\nb==1 --hash=sha256:" HASH, "another requirement" },
        { "-r other.txt", "cannot start with -r" },
    };
    ARENA(arena);
    struct pin *pins;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(requirements_parse(&arena, span_of_text(cases[i][0]), &pins, &err) < 0);
        assert_contains(err.text, cases[i][1]);
    }
}

static bool next_link(struct index_page *page, struct arena *scratch, struct index_link *link)
{
    int r;
    while ((r = index_page_step(page, scratch, link, &err)) > 0 && !link->file)
        continue;
    assert_true(r >= 0);
    return r > 0;
}

/* The number of steps that a page of `count` copies of `tag` takes, or its error. */
static int count_steps(const char *tag, int count)
{
    ARENA(scratch);
    BUFFER(text);
    struct url base;
    struct index_page page;
    struct index_link link;
    for (int i = 0; i < count; i++)
        buffer_append_text(&text, tag);
    assert_true(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    assert_int_equal(index_page_open(&scratch, span_of_text(text.data), &base, &page, &err), 0);
    int r, steps = 0;
    while ((r = index_page_step(&page, &scratch, &link, &err)) > 0)
        steps++;
    return r < 0 ? r : steps;
}

TEST(a_page_is_read_in_short_steps_and_even_useless_links_count)
{
    assert_true(count_steps("<p>", 10000) > 10);
    assert_int_equal(count_steps("<a>", ANCHORS_MAX), ANCHORS_MAX);
    assert_int_equal(count_steps("<a>", ANCHORS_MAX + 1), -E2BIG);
    assert_contains(err.text, "more than 250000 links");
}

static bool is_beneath(const char *upstream, const char *link)
{
    ARENA(arena);
    struct url base, url;
    assert_true(url_parse(span_of_text(upstream), &base));
    assert_true(link_resolve(&arena, &base, span_of_text(link), &url));
    return link_is_beneath(&base, &url);
}

TEST(no_spelling_of_a_dot_segment_is_beneath_the_upstream)
{
    static const char *const outside[] = {
        "/npm",
        "/npmx/a",
        "/npm/../api",
        "/npm/%2e%2e/api",
        "/npm/.%2E/api",
        "/npm/..%2fapi",
        "/npm/a%2F..%2F..%2Fapi",
        "/npm/..%5capi",
        "/npm/..;/api",
        "/npm/%252e%252e/api",
    };
    for (size_t i = 0; i < LENGTH(outside); i++)
        if (is_beneath("https://m/npm", outside[i]))
            fail_msg("%s passed", outside[i]);
    assert_true(is_beneath("https://m/npm", "/npm/@corp%2fui/-/ui-1.0.0.tgz?s=/../%25"));
    assert_true(is_beneath("https://m", "/a.tgz"));
}

TEST(links_are_resolved_and_odd_ones_passed_over)
{
    static const char *const expected[][3] = {
        { "mirror:443", "/files/a-1%2Bx.whl?s=1&t=2", "a-1+x.whl" },
        { "files:443", "/b.zip", "b.zip" },
        { "10.0.0.1:81", "/c.zip", "c.zip" },
        { "mirror:443", "/simple/a/d.zip", "d.zip" },
    };
    struct span text = span_of_text(
        "<html><abbr href='no.zip'><A data-requires-python=\"&gt;=3.8\"\n HREF = "
        "\"../../files/a-1%2Bx.whl?s=1&amp;t=2#sha256=" HASH "\">a</a><a href='//files/b.zip'>"
        "<a href='ftp://x/y'><a href='x\r\ny'><a href='%22.zip'><a href='https://u@x/y'><a name=x>"
        "<a href=http://10.0.0.1:81/c.zip><a data-requires-python='\"' href='d.zip#md5=0'>");
    ARENA(scratch);
    struct url base;
    struct index_link link;
    assert_true(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    struct index_page page;
    assert_int_equal(index_page_open(&scratch, text, &base, &page, &err), 0);
    for (size_t i = 0; i < LENGTH(expected); i++) {
        assert_true(next_link(&page, &scratch, &link));
        assert_string_equal(endpoint_format(&link.url.origin, 0).text, expected[i][0]);
        assert_true(span_is(link.url.rest, expected[i][1]));
        assert_string_equal(link.file, expected[i][2]);
        assert_true((link.sha256 != NULL) == (i == 0) &&
                    (link.requires_python != NULL) == (i == 0));
    }
    assert_false(next_link(&page, &scratch, &link));
}

TEST(every_line_end_gives_the_same_pins)
{
    static const char *const ends[] = { "\n", "\r\n", "\r" };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(ends); i++) {
        struct pin *pins;
        const char *end = ends[i];
        const char *text = arena_printf(
            &arena, "# made by%sa==1 \\%s --hash=sha256:" HASH "%s # via%sb==2 --hash=sha256:" HASH,
            end, end, end, end);
        assert_int_equal(requirements_parse(&arena, span_of_text(text), &pins, &err), 0);
        assert_string_equal(pins->project, "b");
        assert_string_equal(pins->next->project, "a");
        assert_null(pins->next->next);
    }
}

static int parse_lock(struct arena *arena, const char *packages, struct locked_package **ret)
{
    BUFFER(text);
    json_write(&text, json_of(arena, arena_printf(arena, "{'lockfileVersion': 3, 'packages': {%s}}",
                                                  packages)));
    return package_lock_parse(arena, span_of_text(text.data), ret, &err);
}

TEST(a_lock_file_is_read_as_npm_writes_it)
{
    ARENA(arena);
    struct locked_package *package;
    const char *entries =
        "'': {'name': 'app'}, 'packages/own': {'version': '1.0.0'},"
        "'node_modules/own': {'resolved': 'packages/own', 'link': true},"
        "'node_modules/local': {'version': '1.0.0', 'resolved': 'file:local.tgz'},"
        "'node_modules/a/node_modules/inner': {'version': '1.0.0', 'inBundle': true},"
        "'node_modules/alias': {'name': 'real', 'version': '2.0.0', " INTEGRITY "},"
        "'packages/own/node_modules/b': {'version': '3.0.0-rc.1', 'integrity': 'sha1-x "
        "sha512-" SHA512 "'},"
        "'node_modules/@s/a': {'version': '1.0.0', 'resolved': 'https://r/x/@s%2fa.tgz?t', 'dev': "
        "true, 'os': ['linux'], " INTEGRITY "}";
    assert_int_equal(parse_lock(&arena, entries, &package), 0);
    assert_string_equal(package->path, "/@s/a/-/a-1.0.0.tgz");
    assert_string_equal(package->resolved_path, "/x/@s/a.tgz");
    assert_string_equal(package->manifest, "{\"os\":[\"linux\"]}\n");
    assert_true(package->is_top);
    package = package->next;
    assert_string_equal(package->path, "/b/-/b-3.0.0-rc.1.tgz");
    assert_string_equal(package->sha512, SHA512);
    assert_true(!package->is_top && !package->resolved);
    assert_string_equal(package->next->name, "real");
    assert_null(package->next->next);
}

TEST(a_loose_entry_of_a_lock_file_is_an_error_with_its_name)
{
    static const char *const cases[][2] = {
        { "{'version': '1'}", "line 1: node_modules/a: it has no SHA-512" },
        { "{'version': '1', 'integrity': 'sha1-2jmj7l5rSw0yVb/vlWAYkK/YBwk='}", "no SHA-512" },
        { "{'version': '1', 'integrity': 'sha512-AAAA=='}", "not a SHA-512" },
        { "{'version': '1', 'resolved': 'git+ssh://git@a/b.git#0'}", "from git" },
        { "{'version': '1', 'resolved': 'https://u:hunter2@a/a.tgz', " INTEGRITY "}", "password" },
        { "{'version': '1/../2', " INTEGRITY "}", "no valid name" },
        { "{'version': '1', 'name': '..', " INTEGRITY "}", "no valid name" },
        { "{'version': '1', 'name': '@a/b/c', " INTEGRITY "}", "no valid name" },
        { "7", "no valid name" },
    };
    ARENA(arena);
    struct locked_package *packages;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(parse_lock(&arena, arena_printf(&arena, "'node_modules/a': %s", cases[i][0]),
                               &packages) < 0);
        assert_contains(err.text, cases[i][1]);
        assert_null(strstr(err.text, "hunter2"));
    }
    struct span old = span_of_text("{\"lockfileVersion\": 1, \"dependencies\": {}}");
    assert_true(package_lock_parse(&arena, old, &packages, &err) < 0);
    assert_contains(err.text, "npm 7 or later");
}

TEST(a_redirect_is_resolved_as_a_browser_would)
{
    static const char *const cases[][2] = {
        { "d", "https://m/a/b/d" },
        { "../d/", "https://m/a/d/" },
        { "../../../../d", "https://m/d" },
        { "..", "https://m/a/" },
        { "?y", "https://m/a/b/c?y" },
        { "/x//y%2fz?s=a/../b%3d#f", "https://m/x//y%2fz?s=a/../b%3d" },
        { "//o:8443?s", "https://o:8443/?s" },
        { "HTTP://O./d e", "http://o:80/d%20e" },
        { "/d:e", "https://m/d:e" },
        { "" },
        { "ftp://o/d" },
        { "https:d" },
        { "https://m@o/d" },
        { "/\\o/d" },
        { "/d\r\nX: y" },
        { "///o" },
    };
    ARENA(arena);
    struct url base, url;
    assert_true(url_parse(span_of_text("https://m/a/b/c?q=/r"), &base));
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(link_resolve(&arena, &base, span_of_text(cases[i][0]), &url),
                         cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(arena_printf(&arena, "%s://%s%s", url.tls ? "https" : "http",
                                             endpoint_format(&url.origin, 443).text, url.rest.data),
                                cases[i][1]);
    }
    assert_false(link_resolve(&arena, &base,
                              span_of_text(arena_printf(&arena, "/%0*d", LINK_SIZE_MAX, 0)), &url));
}

TEST(a_page_in_json_gives_the_same_links_however_long_it_is)
{
    ARENA(arena);
    ARENA(scratch);
    BUFFER(text);
    buffer_append_text(&text, " {\"meta\": {\"api-version\": \"1.3\"}, \"files\": [");
    for (int i = 0; i < JSON_VALUES_MAX; i++)
        buffer_append_text(&text, "0,");
    buffer_append_text(&text,
                       "{\"url\": \"../../blob/7?a&amp;\", \"filename\": \"a-1.whl\", "
                       "\"hashes\": {\"sha256\": \"" HASH "\"}, \"requires-python\": \">=3\"}]}");
    struct url base;
    struct index_page page;
    struct index_link link;
    assert_true(url_parse(span_of_text("https://mirror/simple/a/"), &base));
    assert_int_equal(index_page_open(&arena, span_of_text(text.data), &base, &page, &err), 0);
    assert_true(next_link(&page, &scratch, &link));
    assert_true(span_is(link.url.rest, "/blob/7?a&amp;"));
    assert_string_equal(link.file, "a-1.whl");
    assert_string_equal(link.sha256, HASH);
    assert_string_equal(link.requires_python, "&gt;=3");
    assert_false(next_link(&page, &scratch, &link));

    static const char *const bad[] = {
        "{\"error\": \"hunter2\"}",
        "{\"hunter2\": 1, \"hunter2\": 2}",
        "{\"meta\": {\"api-version\": \"2.0\"}, \"files\": []}",
    };
    for (size_t i = 0; i < LENGTH(bad); i++) {
        assert_true(index_page_open(&arena, span_of_text(bad[i]), &base, &page, &err) < 0);
        assert_null(strstr(err.text, "hunter2"));
    }
}

static int count(struct span data, void *total)
{
    *(size_t *)total += data.size;
    return 0;
}

static int unpack(struct span packed, uint64_t limit, size_t *total)
{
    *total = 0;
    CLEANUP(gunzip_free) struct gunzip *gunzip = gunzip_new(limit, count, total);
    int r = gunzip_feed(packed, gunzip);
    return r < 0 ? r : gunzip_feed(span_of_text(""), gunzip);
}

TEST(what_is_unpacked_is_whole_and_within_its_limit)
{
    static const uint8_t zeros[256 * 1024];
    uint8_t packed[4096];
    uLongf size = sizeof(packed) / 2;
    size_t total;
    assert_int_equal(compress(packed, &size, zeros, sizeof(zeros)), Z_OK);
    memcpy(packed + size, packed, size);
    assert_int_equal(unpack(span_of(packed, 2 * size), 2 * sizeof(zeros), &total), 0);
    assert_int_equal(total, 2 * sizeof(zeros));
    assert_int_equal(unpack(span_of(packed, size), sizeof(zeros) - 1, &total), -EMSGSIZE);
    assert_true(total < sizeof(zeros));
    assert_int_equal(unpack(span_of(packed, size - 1), UINT64_MAX, &total), -EBADMSG);
    assert_int_equal(unpack(span_of_text("<html>"), UINT64_MAX, &total), -EBADMSG);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(requirements_are_read_as_the_tools_write_them),
        cmocka_unit_test(a_loose_requirement_is_an_error_with_its_line),
        cmocka_unit_test(links_are_resolved_and_odd_ones_passed_over),
        cmocka_unit_test(a_page_is_read_in_short_steps_and_even_useless_links_count),
        cmocka_unit_test(no_spelling_of_a_dot_segment_is_beneath_the_upstream),
        cmocka_unit_test(every_line_end_gives_the_same_pins),
        cmocka_unit_test(a_lock_file_is_read_as_npm_writes_it),
        cmocka_unit_test(a_loose_entry_of_a_lock_file_is_an_error_with_its_name),
        cmocka_unit_test(a_redirect_is_resolved_as_a_browser_would),
        cmocka_unit_test(a_page_in_json_gives_the_same_links_however_long_it_is),
        cmocka_unit_test(what_is_unpacked_is_whole_and_within_its_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
