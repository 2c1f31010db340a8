#include "test/unit/unit.h"

#include "admin/metrics/tally.h"
#include "base/units.h"

#define HEAD "{\"version\":1,\"time\":\"1970-01-01T01:00:00.000000Z\",\"id\":\"a\","

TEST(nested_values_get_dotted_keys)
{
    EVENT(event);
    assert_true(event_parse(
        &event, span_of_text(HEAD "\"list\":[{\"event\":\"no\"},\"x\"],\"event\":\"end\","
                                  "\"output\":{\"kept\":7},\"wall_seconds\":1.5,\"none\":null}")));
    assert_string_equal(event.kind, "end");
    assert_string_equal(event_get(&event, "list.event"), "no");
    assert_string_equal(event_get(&event, "list"), "x");
    assert_int_equal(event_count(&event, "output.kept"), 7);
    assert_int_equal(event_millionths(&event, "wall_seconds"), 1500000);
    assert_null(event_get(&event, "none"));
}

TEST(only_whole_events_of_this_version_parse)
{
    static const char *const lines[] = {
        "",
        "{}",
        "[1]",
        HEAD "\"event\":\"end\"",
        HEAD "\"event\":\"end\"}{}",
        HEAD "\"event\":\"e\\u0000\"}",
        "{\"version\":2,\"time\":\"\",\"event\":\"end\"}",
    };
    EVENT(event);
    for (size_t i = 0; i < LENGTH(lines); i++)
        assert_false(event_parse(&event, span_of_text(lines[i])));
}

TEST(timestamps)
{
    static const char *const same[] = { "1970-01-02", "1970-01-02T00:00", "1970-01-02 00:00:00Z",
                                        "1970-01-01T19:00:00.000-05:00" };
    static const char *const bad[] = { "",
                                       "1970",
                                       "1970-02-30",
                                       "1970-01-02T",
                                       "1970-01-02Tea",
                                       "1969-12-31",
                                       "1970-01-02T00:00Zulu" };
    uint64_t usec;
    for (size_t i = 0; i < LENGTH(same); i++) {
        assert_true(parse_timestamp(same[i], &usec));
        assert_int_equal(usec, 86400 * USEC_PER_SEC);
    }
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_false(parse_timestamp(bad[i], &usec));
    assert_true(parse_timestamp("1970-01-01T00:00:01.2500009Z", &usec));
    assert_int_equal(usec, 1250000);
}

static size_t count_running(uint64_t booted_seconds)
{
    EVENT(event);
    TALLY(tally, booted_seconds * USEC_PER_SEC, 9000 * USEC_PER_SEC);
    assert_true(event_parse(&event, span_of_text(HEAD "\"event\":\"start\"}")));
    tally_event(&tally, &event);
    return tally.running.count;
}

TEST(a_sandbox_from_before_the_boot_is_not_running)
{
    assert_int_equal(count_running(3000), 1);
    assert_int_equal(count_running(7200), 0);
}

TEST(series_are_bounded_and_lose_no_count)
{
    static const struct family families[] = { { "n_total", COUNTER, "", { "label" } }, { 0 } };
    struct series_set set = { families };
    BUFFER(text);
    for (uint64_t i = 0; i < SERIES_MAX + 50; i++)
        series_add(&set, 0, format_count(i).text, NULL, 1);
    series_print(&set, &text);
    assert_int_equal(set.count, SERIES_MAX + 1);
    assert_contains(text.data, "n_total{label=\"other\"} 50\n");
    series_free(&set);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nested_values_get_dotted_keys),
        cmocka_unit_test(only_whole_events_of_this_version_parse),
        cmocka_unit_test(timestamps),
        cmocka_unit_test(a_sandbox_from_before_the_boot_is_not_running),
        cmocka_unit_test(series_are_bounded_and_lose_no_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
