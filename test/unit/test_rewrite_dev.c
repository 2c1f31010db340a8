/* What the keys of the dev profile, and patterns in mounts.allow, change in a plan. */
#include "test/unit/rewriting.h"

#include "oci/tables.h"

#define VOLUMES "/var/lib/docker/volumes/"
#define NAMED "{'mounts': {'named_volumes': true}}"

/* The plan's mount of `source`, or NULL if it was dropped. */
static const struct planned_mount *mount_as(unsigned uid, const char *profile, const char *source)
{
    rewrite("docker", profile,
            arena_printf(&arena,
                         "{'process': {'user': {'uid': %u}}, 'mounts': [{'type': 'bind', "
                         "'source': '%s', 'destination': '/data'}]}",
                         uid, source));
    return plan_find_base(&plan, "/data");
}

static const struct planned_mount *mount(const char *profile, const char *source)
{
    return mount_as(0, profile, source);
}

TEST(only_the_engines_own_plain_volumes_are_named_volumes)
{
    assert_true(mount(NAMED, VOLUMES "app/_data")->write);
    assert_non_null(mount(NAMED, VOLUMES "app/_data/part"));
    assert_null(mount("agent", VOLUMES "app/_data"));
    assert_one_notice("mounts.named_volumes");

    static const char *const others[] = {
        VOLUMES "bound/_data",
        VOLUMES "bound/_data/volumes/app/_data",
        VOLUMES "app",
        VOLUMES FAKE_ID "/_data/part",
        "/home/me/volumes/app/_data",
        "/var/lib/containers/storage/volumes/app/_data",
    };
    for (size_t i = 0; i < LENGTH(others); i++)
        if (mount(NAMED, others[i]))
            fail_msg("%s passed", others[i]);
    const char *narrowed = "{'mounts': {'named_volumes': true, 'allow': ['" VOLUMES "app']}}";
    assert_false(mount(narrowed, VOLUMES "app/_data")->write);
}

TEST(a_pattern_matches_whole_components)
{
    const char *profile = "{'mounts': {'allow': [{'source': '/tmp/job-*', 'write': true}, "
                          "'/tmp/job-*/in', '/home/*/*', '/srv/[ab]', '/var/*']}}";
    assert_true(mount(profile, "/tmp/job-1/out/a")->write);
    assert_false(mount(profile, "/tmp/job-1/in/a")->write);
    assert_false(mount(profile, "/tmp/job-1")->write);
    assert_non_null(mount(profile, "/home/me/code"));
    assert_non_null(mount(profile, "/srv/[ab]"));
    static const char *const others[] = { "/tmp",          "/tmp/other", "/tmp/a/job-1", "/home/me",
                                          "/home/me/.ssh", "/srv/a",     "/var/lib" };
    for (size_t i = 0; i < LENGTH(others); i++)
        if (mount(profile, others[i]))
            fail_msg("%s passed", others[i]);
}

TEST(a_pattern_cannot_stand_for_the_hosts_root)
{
    struct profile profile;
    const struct json *everything = parse("{'mounts': {'allow': ['/*']}}");
    assert_int_equal(profile_restore(&arena, "test", everything, &profile, &err), -EINVAL);
    assert_contains(err.text, "first directory");
}

TEST(a_mount_changes_owner_only_for_the_user_who_stands_in_for_root)
{
    const char *profile = "{'mounts': {'allow': ['/srv/*', '/srv/nfs/*']}}";
    assert_true(mount(profile, "/srv/private")->swap_owner);
    assert_false(mount("{'mounts': {'allow': ['/srv']}}", "/srv/private")->swap_owner);
    assert_contains(notices(plan.changes), "/srv/private is root's");
    const char *tracing = "{'user': {'ptrace': true}, 'mounts': {'allow': [{'source': '/srv/*', "
                          "'write': true}]}}";
    assert_false(mount(tracing, "/srv/private")->swap_owner);
    assert_false(mount(profile, "/srv/open")->swap_owner);
    assert_false(mount_as(1000, profile, "/srv/private")->swap_owner);
    assert_false(mount(profile, "/srv/nfs/private")->swap_owner);
    assert_contains(notices(plan.changes), "user 65534 cannot read mount /data");
}

TEST(setuid_lends_the_launcher_capabilities_unless_the_caller_forbids_it)
{
    const char *profile = "{'user': {'root': true, 'setuid': true, 'capabilities': ['CHOWN']}}";
    rewrite("docker", profile, "{'process': {'user': {'uid': 1000}}}");
    assert_string_equal(show_process("noNewPrivileges"), "false");
    assert_contains(show_process("capabilities"),
                    "'bounding':['CAP_CHOWN','CAP_SYS_ADMIN','CAP_SETPCAP'],"
                    "'effective':['CAP_SYS_ADMIN','CAP_SETPCAP']");
    rewrite("docker", profile, "{'process': {'user': {'uid': 1000}, 'noNewPrivileges': true}}");
    assert_string_equal(show_process("noNewPrivileges"), "true");
    assert_null(strstr(show_process("capabilities"), "CAP_"));
}

TEST(passwd_gains_only_the_home_or_one_entry)
{
    static const char *const cases[][3] = {
        { "a:x:7:7:A:/old:/sh\nb:x:8:8::/b:\n", "/h", "a:x:7:7:A:/h:/sh\nb:x:8:8::/b:\n" },
        { "a:x:7:7:::/sh", "/h", "a:x:7:7::/h:/sh" },
        { "", "/h", "sandbox:x:7:9::/h:/bin/sh\n" },
        { "sandbox:x:8:8::/:", "/h", "sandbox:x:8:8::/:\nsandbox7:x:7:9::/h:/bin/sh\n" },
        { "a:x:7:7::/h:/sh\n", "/h", "" },
        { "", "/h\nroot2::0:0::/", "" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        BUFFER(out);
        bool changed = passwd_set_home(span_of_text(cases[i][0]), 7, 9, cases[i][1], &out);
        assert_string_equal(buffer_text(&out), cases[i][2]);
        assert_int_equal(changed, out.size > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_engines_own_plain_volumes_are_named_volumes),
        cmocka_unit_test(a_pattern_matches_whole_components),
        cmocka_unit_test(a_pattern_cannot_stand_for_the_hosts_root),
        cmocka_unit_test(a_mount_changes_owner_only_for_the_user_who_stands_in_for_root),
        cmocka_unit_test(setuid_lends_the_launcher_capabilities_unless_the_caller_forbids_it),
        cmocka_unit_test(passwd_gains_only_the_home_or_one_entry),
    };
    return cmocka_run_group_tests(tests, NULL, free_arena);
}
