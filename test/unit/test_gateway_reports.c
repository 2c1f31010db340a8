/* The monitor's side of the gateway: what it takes from it, and what it gives it. */
#include "test/unit/network_profile.h"

#include "base/clock.h"
#include "hooks/network/control.h"
#include "hooks/network/reports.h"

static struct secrets secrets = { &profile };
static struct reports reports;
static struct buffer heard;
static unsigned calls;

static void on_text(UNUSED void *context, const char *text)
{
    buffer_free(&heard);
    buffer_append_text(&heard, text);
    calls++;
}

static void on_audit(void *context, const char *event, const struct json *fields)
{
    on_text(context, event);
    json_write(&heard, fields);
}

static void begin(struct arena *arena, const char *section, const char *text)
{
    use_profile(arena, section, text);
    reports = (struct reports){ &profile, &secrets, { NULL, on_audit, on_text, on_text, on_text } };
    calls = 0;
}

static struct json *say(struct arena *arena, const char *message)
{
    return reports_handle(&reports, json_of(arena, message));
}

static void on_notice_for(void *context, UNUSED bool execs, const char *text)
{
    on_text(context, text);
}

TEST(notices_for_execs_are_limited_and_leave_the_containers_theirs)
{
    ARENA(arena);
    begin(&arena, "network", "{}");
    reports.reporter.notice_for = on_notice_for;
    for (int i = 0; i < 2 * NOTICES_MAX; i++)
        say(&arena, "{'type': 'exec_notice', 'text': 'a'}");
    assert_int_equal(calls, NOTICES_MAX);
    for (int i = 0; i < 2 * NOTICES_MAX; i++)
        say(&arena, "{'type': 'container_notice', 'text': 'a'}");
    assert_int_equal(calls, 2 * NOTICES_MAX);
}

TEST(the_gateway_cannot_forge_an_event_or_a_field)
{
    ARENA(arena);
    begin(&arena, "network", "{}");
    say(&arena, "{'type': 'audit', 'event': 'end', 'fields': {}}");
    say(&arena, "{'type': 'audit'}");
    say(&arena, "{'type': 'notice', 'text': 1}");
    assert_int_equal(calls, 0);
    say(&arena, "{'type': 'audit', 'event': 'lookup', 'fields': {'id': 'other', 'event': 'end', "
                "'rule': {'a': 1}, 'sent': 5, 'received': -1, 'verdict': 'denied'}}");
    assert_string_equal(heard.data, "lookup{\"sent\":5,\"verdict\":\"denied\"}\n");
}

TEST(reports_are_bounded_but_metadata_still_ends_the_sandbox)
{
    ARENA(arena);
    begin(&arena, "network", "{'limits': {'audit_events': 3}, 'on_metadata': 'end'}");
    for (int i = 0; i < 2 * NOTICES_MAX; i++) {
        say(&arena, arena_printf(&arena, "{'type': 'notice', 'text': '%5000s'}", ""));
        assert_true(heard.size <= REPORT_TEXT_MAX);
    }
    assert_int_equal(calls, NOTICES_MAX);

    const uint64_t size = 2 * 3 + RESERVED_EVENTS_MAX, began = clock_boot_usec();
    for (uint64_t i = 0; i < 2 * size; i++)
        say(&arena, "{'type': 'audit', 'event': 'lookup', 'fields': [1]}");
    uint64_t refilled = (clock_boot_usec() - began) / (3600 * USEC_PER_SEC / size);
    assert_in_range(calls - NOTICES_MAX, size, size + refilled);
    say(&arena, "{'type': 'audit', 'event': 'metadata'}");
    assert_contains(heard.data, "metadata service");
}

TEST(a_person_is_asked_only_when_that_is_on_and_never_of_metadata)
{
    static const char *const refused[] = { "169.254.169.254:80", "metadata.google.internal:80",
                                           "a.com", "\\u001b[2J:80" };
    const char *question = "{'type': 'ask', 'destination': 'A.com:443'}";
    ARENA(arena);
    begin(&arena, "network", "{}");
    assert_non_null(say(&arena, question));
    reports.asking = true;
    for (size_t i = 0; i < LENGTH(refused); i++) {
        const struct json *answer =
            say(&arena, arena_printf(&arena, "{'type': 'ask', 'destination': '%s'}", refused[i]));
        assert_true(answer && !json_get_bool(answer, "allow"));
    }
    assert_null(say(&arena, question));
    assert_null(say(&arena, question));
    assert_int_equal(calls, 1);
    assert_string_equal(heard.data, "a.com:443");
}

TEST(a_jobs_secret_replaces_the_file_for_that_broker_only)
{
    const char *request = "{'type': 'secret', 'broker': 'a'}";
    ARENA(arena);
    begin(
        &arena, "brokers",
        "[{'name': 'a', 'upstream': 'https://a', 'allow': ['GET /'], 'header': 'X', "
        "'secret_file': '/missing'}, {'name': 'b', 'upstream': 'https://b', 'allow': ['GET /']}]");
    assert_contains(json_get_string(say(&arena, request), "error"), "cannot read");
    assert_true(secrets_give(&secrets, "a", span_of_text("two\nlines"), &err) < 0);
    assert_true(secrets_give(&secrets, "b", span_of_text("key"), &err) < 0);
    assert_int_equal(secrets_give(&secrets, "a", span_of_text("key\n"), &err), 0);
    assert_string_equal(json_get_string(say(&arena, request), "value"), "key");
    assert_null(json_get(say(&arena, "{'type': 'secret', 'broker': 'b'}"), "value"));
    assert_null(json_get(say(&arena, "{'type': 'secret'}"), "value"));
    reports.pick = &SEALED_PICK;
    assert_contains(json_get_string(say(&arena, request), "error"), "not picked");
    secrets_free(&secrets);
}

TEST(guest_files_hold_only_checked_fields)
{
    ARENA(arena);
    BUFFER(hosts);
    BUFFER(resolv);
    use_profile(&arena, "network", "{'allow': ['db:5432']}");
    network_guest_files(&profile, "evil\n203.0.113.1 x", NULL, CORPUS "/resolver_files/hosts",
                        &hosts, &resolv);
    assert_string_equal(hosts.data, "127.0.0.1\tlocalhost\n"
                                    "::1\tlocalhost ip6-localhost ip6-loopback\n"
                                    "127.0.0.1\talias.local\n");
    network_guest_files(&profile, "123456789012", NULL, "/dev/zero", &hosts, &resolv);
    assert_contains(hosts.data, "198.18.0.2\t123456789012\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(notices_for_execs_are_limited_and_leave_the_containers_theirs),
        cmocka_unit_test(the_gateway_cannot_forge_an_event_or_a_field),
        cmocka_unit_test(reports_are_bounded_but_metadata_still_ends_the_sandbox),
        cmocka_unit_test(a_person_is_asked_only_when_that_is_on_and_never_of_metadata),
        cmocka_unit_test(a_jobs_secret_replaces_the_file_for_that_broker_only),
        cmocka_unit_test(guest_files_hold_only_checked_fields),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
