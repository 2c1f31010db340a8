/* Spans, units, paths and text. */
#include "test/unit/unit.h"

#include "base/path.h"
#include "base/text.h"
#include "base/units.h"

TEST(a_read_that_does_not_fit_leaves_the_span)
{
    struct span span = span_of("\x00\x03xy", 4), part;
    uint32_t number;
    assert_false(span_take_sized(&span, 2, &part));
    assert_false(span_take(&span, 5, &part));
    assert_false(span_take_until(&span, ':', &part));
    assert_false(span_accept(&span, "x"));
    assert_int_equal(span.size, 4);
    assert_true(span_take_uint(&span, 2, &number) && number == 3);
    assert_true(span_is(span, "xy") && span_is_nocase(span, "XY"));
}

TEST(spans_split_into_fields_words_and_numbers)
{
    struct span span = span_of_text("a::b"), part;
    assert_true(span_take_field(&span, ':', &part) && span_is(part, "a"));
    assert_true(span_take_field(&span, ':', &part) && part.size == 0);
    assert_true(span_take_field(&span, ':', &part) && span_is(part, "b"));
    assert_false(span_take_field(&span, ':', &part));

    uint64_t number;
    span = span_of_text(" \t18446744073709551615 18446744073709551616\n");
    assert_true(span_take_word(&span, &part) && span_take_decimal(&part, &number) &&
                number == UINT64_MAX);
    assert_true(span_take_word(&span, &part) && !span_take_decimal(&part, &number));
    assert_false(span_take_word(&span, &part));
}

TEST(units_are_read_as_people_write_them)
{
    static const struct {
        bool (*parse)(const char *, uint64_t *);
        const char *text;
        uint64_t value; /* 0 if it must be refused */
    } cases[] = {
        { parse_size, "512m", 512 * MIB },
        { parse_size, " 1.5 GiB ", 1536 * MIB },
        { parse_size, "2MB", 2000000 },
        { parse_size, "1\xc2\xa0KiB", KIB },
        { parse_size, "16777216TiB" },
        { parse_size, "1,5G" },
        { parse_size, "-1" },
        { parse_size, "" },
        { parse_duration, "1h 30m", 5400 * USEC_PER_SEC },
        { parse_duration, "0.25", 250000 },
        { parse_duration, "1h30" },
        { parse_duration, "1 month" },
        { parse_millionths, "0.05", 50000 },
        { parse_millionths, "1e3" },
        { parse_uint, "007", 7 },
        { parse_uint, "+7" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        uint64_t value = 0;
        if (cases[i].parse(cases[i].text, &value) != (cases[i].value > 0) ||
            value != cases[i].value)
            fail_msg("\"%s\" was misread", cases[i].text);
    }
    assert_string_equal(format_size(1536 * MIB).text, "1536MiB");
    assert_string_equal(format_duration(90 * USEC_PER_SEC).text, "90s");
    assert_string_equal(format_millionths(10000000).text, "10");
}

TEST(paths_are_compared_by_whole_components)
{
    ARENA(arena);
    assert_string_equal(path_clean(&arena, "a//./b/../../../c/"), "/c");
    assert_string_equal(path_clean(&arena, ""), "/");
    assert_string_equal(path_within("/srv/a/b", "/srv"), "a/b");
    assert_string_equal(path_within("/srv", "/srv"), "");
    assert_string_equal(path_within("/srv", "/"), "srv");
    assert_null(path_within("/srv-private", "/srv"));
    assert_string_equal(path_parent(&arena, "/srv"), "/");
    assert_string_equal(path_from(&arena, "/", "a"), "/a");
    assert_string_equal(path_from(&arena, "/srv", "/a"), "/a");
}

TEST(other_peoples_text_becomes_harmless)
{
    static const char *const invalid[] = { "\xc0\xaf", "\xed\xa0\x80", "\xf4\x90\x80\x80",
                                           "\xe2\x82", "\x80" };
    for (size_t i = 0; i < LENGTH(invalid); i++)
        assert_false(utf8_is_valid(span_of_text(invalid[i])));
    BUFFER(escaped);
    BUFFER(repaired);
    text_append_escaped(&escaped, span_of_text("\xc3\xbc\n\x1b\xe2\x80\xa8\xff"));
    assert_string_equal(escaped.data, "\xc3\xbc\\x0a\\x1b\\xe2\\x80\\xa8\\xff");
    text_append_repaired(&repaired, span_of_text("a\xff\n"));
    assert_string_equal(repaired.data, "a\xef\xbf\xbd\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_that_does_not_fit_leaves_the_span),
        cmocka_unit_test(spans_split_into_fields_words_and_numbers),
        cmocka_unit_test(units_are_read_as_people_write_them),
        cmocka_unit_test(paths_are_compared_by_whole_components),
        cmocka_unit_test(other_peoples_text_becomes_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
