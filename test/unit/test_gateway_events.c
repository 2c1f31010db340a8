/* Budgets and folding, on a clock of the test's own. */
#include "test/unit/unit.h"

#include "gateway/events.h"

#define MINUTE (60 * USEC_PER_SEC)

static struct events events;
static uint64_t written, attempts, sent;

static void on_event(UNUSED const char *event, const struct json *fields)
{
    written++;
    attempts += json_get_uint(fields, "count", 1);
    sent += json_get_uint(fields, "sent", 0);
}

static void begin(uint64_t budget_size)
{
    events = (struct events){ budget_size, on_event };
    written = attempts = sent = 0;
}

static bool add(enum event_kind kind, unsigned port, uint64_t now)
{
    static unsigned source_port;
    ARENA(arena);
    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_printf(fields, "destination", "a.example:%u", port);
    json_add_printf(fields, "source", "203.0.113.1:%u", source_port++);
    json_add_uint(fields, "sent", 3);
    return events_add(&events, kind, "connection", fields, now);
}

TEST(a_budget_refills_evenly_and_no_further_than_its_size)
{
    begin(60);
    for (unsigned port = 0; port < 100; port++)
        assert_int_equal(add(EVENT_DENIED, port, 0), port < 60);
    assert_false(add(EVENT_DENIED, 100, MINUTE - 1));
    assert_true(add(EVENT_DENIED, 100, MINUTE));
    assert_false(add(EVENT_DENIED, 101, MINUTE));
    for (unsigned port = 0; port < 100; port++)
        assert_int_equal(add(EVENT_DENIED, 200 + port, 1000 * MINUTE), port < 60);
    events_finish(&events, 1000 * MINUTE);
}

TEST(a_count_waits_for_its_budget_and_is_written_at_the_end_regardless)
{
    begin(2);
    for (int i = 0; i < 500; i++)
        assert_true(add(EVENT_ALLOWED, 1, 0));
    events_flush(&events, FOLD_PERIOD);
    assert_int_equal(written, 2);
    events_flush(&events, 30 * MINUTE);
    assert_int_equal(attempts, 500);
    assert_true(add(EVENT_ALLOWED, 1, 30 * MINUTE));
    events_finish(&events, 30 * MINUTE);
    assert_int_equal(written, 4);
    assert_int_equal(sent, 3 * 501);
}

TEST(a_pause_ends_a_run)
{
    begin(1000);
    for (int i = 0; i < 50; i++)
        assert_true(add(EVENT_DENIED, 1, 0));
    assert_true(add(EVENT_DENIED, 1, FOLD_PERIOD - 1));
    assert_int_equal(written, SINGLES_MAX);
    assert_true(add(EVENT_DENIED, 1, 2 * FOLD_PERIOD));
    assert_int_equal(written, SINGLES_MAX + 1);
    events_finish(&events, MINUTE);
    assert_int_equal(attempts, 52);
}

TEST(folds_are_bounded_and_what_they_cannot_hold_is_written_or_refused)
{
    uint64_t refused = 0, total = 0;
    begin(3000);
    for (enum event_kind kind = 0; kind < EVENT_KIND_COUNT; kind++)
        for (unsigned i = 0; i < 20 * 2 * FOLDS_MAX; i++, total++)
            refused += !add(kind, i / 20, 0);
    assert_true(refused > 0);
    assert_true(events.unwritten <= (size_t)EVENT_KIND_COUNT * FOLDS_MAX);
    events_finish(&events, 0);
    assert_int_equal(attempts + refused, total);
    assert_true(written + 16 < 2 * 3000 + RESERVED_EVENTS_MAX); /* the monitor takes them all */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_budget_refills_evenly_and_no_further_than_its_size),
        cmocka_unit_test(a_count_waits_for_its_budget_and_is_written_at_the_end_regardless),
        cmocka_unit_test(a_pause_ends_a_run),
        cmocka_unit_test(folds_are_bounded_and_what_they_cannot_hold_is_written_or_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
