/* The host's facts, from a real directory tree. */
#include "test/unit/temporary.h"

#include "oci/tables.h"
#include "shim/facts.h"

TEST(follows_an_images_links_inside_the_image)
{
    static const char *const links[][2] = {
        { "/etc/x", "absolute" }, { "../../../..", "up" },  { "absolute/y", "chain" },
        { "loop", "loop" },       { "/elsewhere", "proc" }, { "missing/../.runmoat", "sly" },
    };
    static const char *const cases[][2] = {
        { "/absolute/z", "/etc/x/z" }, { "/up/tmp", "/tmp" },   { "/chain", "/etc/x/y" },
        { "/proc/1", "/proc/1" },      { "/sly", "/.runmoat" },
    };
    ARENA(arena);
    struct host_facts facts = { 0 };
    facts_open(&arena, &facts);
    for (size_t i = 0; i < LENGTH(links); i++)
        assert_int_equal(symlink(links[i][0], links[i][1]), 0);
    const char *path;
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_int_equal(facts.resolve_destination(facts.context, ".", cases[i][0], &path), 0);
        assert_string_equal(path, cases[i][1]);
    }
    assert_int_equal(facts.resolve_destination(facts.context, ".", "/loop", &path), -ELOOP);
}

TEST(reads_the_images_accounts_and_never_the_hosts)
{
    ARENA(arena);
    struct host_facts facts = { 0 };
    assert_int_equal(mkdir("etc", 0755) | symlink("/etc/passwd", "etc/passwd"), 0);
    facts_open(&arena, &facts);
    assert_null(facts.find_home(facts.context, ".", 0));

    write_file("etc/passwd", "broken\napp:x:1000:1000::/home/app:/bin/sh\n");
    write_file("etc/group", "audio:x:29:apple,app\nvideo:x:44:apple\n");
    facts_open(&arena, &facts);
    assert_string_equal(facts.find_home(facts.context, ".", 1000), "/home/app");
    assert_true(facts.in_image_group(facts.context, ".", 1000, 29));
    assert_false(facts.in_image_group(facts.context, ".", 1000, 44));
}

TEST(pins_a_source_and_closes_what_the_plan_does_not_hold)
{
    ARENA(arena);
    struct host_facts facts = { 0 };
    struct source_facts kept, dropped;
    facts_open(&arena, &facts);
    write_file("file", "");
    assert_int_equal(symlink("file", "link"), 0);
    assert_int_equal(facts.resolve_source(facts.context, ".", &kept), 0);
    assert_int_equal(facts.resolve_source(facts.context, "link", &dropped), 0);
    assert_string_equal(dropped.path, arena_printf(&arena, "%s/file", kept.path));
    assert_int_equal(dropped.type, S_IFREG);
    facts_close(&facts, &(struct plan){ .rootfs_handle = kept.handle });
    assert_int_equal(close(dropped.handle), -1);
    assert_int_equal(close(kept.handle), 0);
}

TEST(locates_a_path_behind_a_bind_mount)
{
    ARENA(arena);
    struct span table = span_of_text(
        "1 0 8:1 / / rw - ext4 a rw\n21 1 8:1 /srv/a\\040b /mnt/c\\040d rw - ext4 a rw\n");
    assert_string_equal(mountinfo_locate(&arena, table, 21, "/mnt/c d/e"), "/8:1/srv/a b/e");
    assert_string_equal(mountinfo_locate(&arena, table, 1, "/srv"), "/8:1/srv");
    assert_null(mountinfo_locate(&arena, table, 21, "/mnt/c de"));
    assert_null(mountinfo_locate(&arena, table, 2, "/"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(follows_an_images_links_inside_the_image),
        cmocka_unit_test(reads_the_images_accounts_and_never_the_hosts),
        cmocka_unit_test(pins_a_source_and_closes_what_the_plan_does_not_hold),
        cmocka_unit_test(locates_a_path_behind_a_bind_mount),
    };
    return cmocka_run_group_tests(tests, enter_temporary, remove_temporary);
}
