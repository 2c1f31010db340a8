#include "test/unit/unit.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fd.h"
#include "shim/monitor/relay.h"

/* A relay whose descriptors 1 and 2 are pipes that the test reads. */
struct rig {
    sd_event *event;
    struct relay relay;
    struct output_account own, shared;
    int workload[3], reader[3];
    unsigned cuts;
};

static void on_cut(void *context)
{
    struct rig *rig = context;
    rig->cuts++;
    relay_notice(&rig->relay, "cut\x1b");
}

static void on_progress(UNUSED void *context)
{
}

static void rig_start(struct rig *rig, uint64_t own_limit, uint64_t shared_limit)
{
    struct error err;
    int saved[3], r = 0;
    rig->relay = (struct relay){
        .own = &rig->own,
        .own_limit = own_limit,
        .shared = &rig->shared,
        .shared_limit = shared_limit,
        .context = rig,
        .on_cut = on_cut,
        .on_progress = on_progress,
    };
    assert_true(sd_event_new(&rig->event) >= 0 && relay_open(&rig->relay, &err) == 0);
    for (int i = 0; i < 3; i++) {
        int ends[2] = { -1, -1 };
        r |= pipe2(ends, O_NONBLOCK);
        rig->workload[i] = dup(rig->relay.guest[i]);
        rig->reader[i] = ends[i == 0];
        saved[i] = dup(i);
        dup2(ends[i > 0], i);
        close(ends[i > 0]);
    }
    r |= relay_start(&rig->relay, rig->event, &err);
    for (int i = 0; i < 3; i++) {
        dup2(saved[i], i);
        close(saved[i]);
    }
    assert_int_equal(r, 0);
}

static void say(struct rig *rig, int fd, const void *data, size_t size)
{
    assert_int_equal(fd_write_all(rig->workload[fd], data, size), 0);
    while (sd_event_run(rig->event, 0) > 0)
        continue;
}

static void assert_heard(const struct rig *rig, int fd, const char *expected)
{
    char text[256] = { 0 };
    ssize_t size = read(rig->reader[fd], text, sizeof(text) - 1);
    assert_string_equal(size > 0 ? text : "", expected);
}

static void rig_stop(struct rig *rig)
{
    relay_finish(&rig->relay);
    stream_abandon(&rig->relay.input);
    buffer_free(&rig->relay.output.pending);
    buffer_free(&rig->relay.errors.pending);
    sd_event_unref(rig->event);
}

TEST(output_that_just_fits_is_not_cut)
{
    struct rig rig = { 0 };
    rig_start(&rig, 5, 100);
    say(&rig, 1, "12345", 5);
    assert_heard(&rig, 1, "12345");
    assert_int_equal(rig.cuts, 0);
    rig_stop(&rig);
}

TEST(one_limit_covers_both_streams_and_is_reported_once)
{
    struct rig rig = { 0 };
    rig_start(&rig, 5, 100);
    say(&rig, 1, "123", 3);
    say(&rig, 2, "4567", 4);
    say(&rig, 1, "89", 2);
    assert_heard(&rig, 1, "123");
    assert_heard(&rig, 2, "45\nrunmoat: cut\\x1b\n");
    assert_true(rig.cuts == 1 && rig.own.kept == 5 && rig.own.dropped == 4);
    rig_stop(&rig);
}

TEST(what_others_drew_counts_against_the_shared_limit)
{
    struct rig rig = { .shared.kept = 98 };
    rig_start(&rig, 5, 100);
    say(&rig, 1, "12345", 5);
    assert_heard(&rig, 1, "12");
    assert_true(rig.shared.kept == 100 && rig.shared.dropped == 3);
    rig_stop(&rig);
}

TEST(a_flood_past_the_limit_never_waits_for_the_reader)
{
    static const char block[32768];
    const uint64_t blocks = 400, limit = 33 * sizeof(block) - 1; /* more than the pipe holds */
    struct rig rig = { 0 };
    rig_start(&rig, limit, limit);
    for (uint64_t i = 0; i < blocks; i++)
        say(&rig, 1, block, sizeof(block));
    assert_true(rig.relay.output.pending.size <= limit);
    rig_stop(&rig);
    assert_int_equal(rig.own.kept + rig.own.dropped, blocks * sizeof(block));
    assert_true(rig.own.lost > 0);
}

TEST(a_cut_on_stderr_frees_a_stdout_whose_reader_has_stalled)
{
    static const char block[65536];
    struct rig rig = { 0 };
    int waiting;
    rig_start(&rig, 24 * sizeof(block), UINT32_MAX);
    for (int i = 0; i < 24; i++)
        say(&rig, 1, block, sizeof(block));
    assert_true(ioctl(rig.workload[1], FIONREAD, &waiting) == 0 && waiting > 0);
    while (!rig.cuts) {
        say(&rig, 2, block, sizeof(block));
        assert_true(read(rig.reader[2], (char[65536]){ 0 }, sizeof(block)) > 0);
    }
    assert_true(ioctl(rig.workload[1], FIONREAD, &waiting) == 0 && waiting == 0);
    rig_stop(&rig);
}

TEST(what_a_closed_reader_missed_is_counted)
{
    struct rig rig = { 0 };
    rig_start(&rig, 100, 100);
    close(rig.reader[1]);
    say(&rig, 1, "12345", 5);
    say(&rig, 2, "ok", 2);
    assert_heard(&rig, 2, "ok");
    rig_stop(&rig);
    assert_int_equal(rig.own.lost, 5);
}

/* Writes numbered words in bulk. With `reads`, checks and counts them, a few at a time. */
static size_t pour(struct rig *rig, uint32_t blocks, bool reads)
{
    static uint32_t block[16384];
    uint32_t written = 0, heard = 0;
    for (ssize_t size = 1; written < blocks * LENGTH(block) || size > 0;) {
        if (written < blocks * LENGTH(block)) {
            for (size_t i = 0; i < LENGTH(block); i++)
                block[i] = written++;
            say(rig, 1, block, sizeof(block));
        }
        while (sd_event_run(rig->event, 0) > 0)
            continue;
        size = reads ? read(rig->reader[1], block, 5000) : 0;
        for (ssize_t i = 0; i < size / 4; i++)
            assert_int_equal(block[i], heard++);
    }
    return heard * sizeof(*block);
}

TEST(bulk_output_reaches_a_slow_reader_whole_or_cut_at_the_byte)
{
    const uint64_t all = 24 * 65536, limits[] = { all, all - 4, 100000 };
    for (size_t i = 0; i < LENGTH(limits); i++) {
        struct rig rig = { 0 };
        rig_start(&rig, limits[i], all);
        assert_int_equal(pour(&rig, 24, true), limits[i]);
        rig_stop(&rig);
        assert_true(rig.own.kept == limits[i] && rig.own.dropped == all - limits[i]);
        assert_true(rig.own.lost == 0 && rig.cuts == (limits[i] < all));
    }
}

TEST(bulk_output_that_was_waiting_when_its_reader_left_is_counted)
{
    struct rig rig = { 0 };
    int delivered;
    rig_start(&rig, UINT32_MAX, UINT32_MAX);
    pour(&rig, 24, false);
    assert_true(rig.relay.output.counted > 0);
    assert_int_equal(ioctl(rig.reader[1], FIONREAD, &delivered), 0);
    close(rig.reader[1]);
    say(&rig, 1, "", 0);
    rig_stop(&rig);
    assert_int_equal(rig.own.kept, 24 * 65536);
    assert_int_equal(rig.own.lost, rig.own.kept - (uint64_t)delivered);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(output_that_just_fits_is_not_cut),
        cmocka_unit_test(one_limit_covers_both_streams_and_is_reported_once),
        cmocka_unit_test(what_others_drew_counts_against_the_shared_limit),
        cmocka_unit_test(a_flood_past_the_limit_never_waits_for_the_reader),
        cmocka_unit_test(a_cut_on_stderr_frees_a_stdout_whose_reader_has_stalled),
        cmocka_unit_test(what_a_closed_reader_missed_is_counted),
        cmocka_unit_test(bulk_output_reaches_a_slow_reader_whole_or_cut_at_the_byte),
        cmocka_unit_test(bulk_output_that_was_waiting_when_its_reader_left_is_counted),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
