#include "test/unit/temporary.h"

#include "base/units.h"
#include "profiles/layer.h"

static struct error err;
static struct profile profile;

static int load(struct arena *arena, const char *text)
{
    write_file("own.json", text);
    return profile_load(arena, "./own.json", &profile, &err);
}

TEST(every_shipped_profile_loads_and_is_restored_unchanged)
{
    ARENA(arena);
    for (size_t i = 0; profile_shipped_name(i); i++) {
        struct profile restored;
        assert_int_equal(profile_load(&arena, profile_shipped_name(i), &profile, &err), 0);
        assert_int_equal(profile_restore(&arena, "x", profile.resolved, &restored, &err), 0);
        assert_memory_equal(&profile.limits, &restored.limits, sizeof(profile.limits));
        assert_null(json_get(profile.resolved, "extends"));
    }
}

TEST(objects_merge_and_lists_replace)
{
    ARENA(arena);
    write_file("base.json", "{\"limits\": {\"cpus\": 0.5, \"time\": \"10m\"}, \"env\": {\"keep\": "
                            "[\"A\"], \"drop\": [\"B\"]}}");
    assert_int_equal(load(&arena, "{\"extends\": \"./base.json\", \"limits\": {\"time\": 5}, "
                                  "\"env\": {\"keep\": [\"C\"]}}"),
                     0);
    assert_true(profile.limits.cpus == 500000 && profile.limits.time == 5 * USEC_PER_SEC);
    assert_int_equal(profile.limits.processes, 256);
    assert_string_equal(profile.env.keep[0], "C");
    assert_null(profile.env.keep[1]);
    assert_string_equal(profile.env.drop[0], "B");
}

TEST(reads_what_editors_save)
{
    static const char *const sizes[] = { "\"512M\"", "\"512Mi\"", "\"512 MiB\"", "536870912" };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        const char *text = arena_printf(
            &arena, "\xef\xbb\xbf{\r\n\"limits\": {\"memory\": %s}\r\n}\r\n", sizes[i]);
        assert_int_equal(load(&arena, text), 0);
        assert_true(profile.limits.memory == 512 * MIB);
    }
    assert_int_equal(load(&arena, "{\"version\": \"1\", \"limits\": {\"processes\": 9.0}}"), 0);
    assert_int_equal(profile.limits.processes, 9);
}

TEST(errors_name_file_line_and_key)
{
    static const char *const cases[][2] = {
        { "{\n\"limits\": {\n\"memroy\": 1}}",
          "line 3: limits.memroy: unknown key (did you mean \"memory\"?)" },
        { "{\"Limits\": {}}", "did you mean \"limits\"" },
        { "{\"user\": {\"zzzzzz\": 1}}", "the keys here are root, capabilities" },
        { "{\"limits\": {\"memory\": \"lots\"}}", "line 1: limits.memory: must be a size" },
        { "{\"limits\": {\"memory\": 512}}", "at least 32MiB, not 512B" },
        { "{\"limits\": {\"time\": null}}", "limits.time: must be a duration" },
        { "{\"limits\": {\"processes\": -1}}", "whole number" },
        { "{\"limits\": []}", "limits: must be an object, not a list" },
        { "{\"notices\": \"no\"}", "true or false" },
        { "{\"on_violation\": \"warn\"}", "\"rewrite\" or \"refuse\", not \"warn\"" },
        { "{\"limits\": {\"processes\": 25e-1}}", "whole number" },
        { "{\"limits\": {\"memory\": 1e999}}", "must be a size" },
        { "{\"mounts\": {\"allow\": [\"/a\",\n{\"source\": \"b\"}]}}",
          "line 2: mounts.allow[1].source" },
        { "{\"mounts\": {\"allow\": [{\"write\": true}]}}", "needs the key \"source\"" },
        { "{\"mounts\": {\"allow\": [\"/a/..\"]}}", "root cannot be allowed" },
        { "{\"user\": {\"capabilities\": [\"sys_admin\"]}}", "cannot be granted" },
        { "{\"user\": {\"capabilities\": [\"CAP_FLY\"]}}", "not a capability" },
        { "{\"version\": 2}", "version: must be 1" },
        { "{\n\"extends\": \"absent\"}", "line 2: extends: no profile is named \"absent\"" },
        { "{\"extends\": \"./own.json\"}", "extending itself" },
        { "{\"extends\": \"..\"}", "not a profile's name" },
        { "\xff\xfe{", "UTF-16" },
        { "[]", "must be an object" },
        { "", "empty" },
    };
    ARENA(arena);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        assert_true(load(&arena, cases[i][0]) < 0);
        assert_contains(err.text, "./own.json: ");
        assert_contains(err.text, cases[i][1]);
    }
}

TEST(an_error_in_a_parent_names_the_parent)
{
    ARENA(arena);
    write_file("base.json", "{\n\"notices\": 1}");
    assert_true(load(&arena, "{\"extends\": \"./base.json\", \"notices\": true}") < 0);
    assert_contains(err.text, "base.json: line 2: notices");
    write_file("base.json", "{\"extends\": \"./own.json\"}");
    assert_int_equal(profile_load(&arena, "./own.json", &profile, &err), -ELOOP);
}

TEST(refuses_what_others_can_write)
{
    ARENA(arena);
    assert_int_equal(mkdir("open", 0755), 0);
    write_file("open/a.json", "{}");
    assert_int_equal(symlink("open/a.json", "link.json"), 0);
    assert_int_equal(profile_load(&arena, "./link.json", &profile, &err), 0);
    assert_int_equal(chmod("open/a.json", 0646), 0);
    assert_int_equal(profile_load(&arena, "./link.json", &profile, &err), -EPERM);
    assert_int_equal(chmod("open/a.json", 0644) | chmod("open", 0757), 0);
    assert_int_equal(profile_load(&arena, "./link.json", &profile, &err), -EPERM);
    assert_contains(err.text, "/open");
}

TEST(reads_numbers_as_generators_write_them)
{
    ARENA(arena);
    assert_int_equal(load(&arena,
                          "{\"limits\": {\"cpus\": 0.30000000000000004, \"processes\": 2E+3, "
                          "\"output\": 1.048576e+06}, \"network\": {\"inbound\": [80.0]}}"),
                     0);
    assert_true(profile.limits.cpus == 300000 && profile.limits.output == MIB);
    assert_int_equal(profile.limits.processes, 2000);
    assert_int_equal(profile.network.inbound[0].ports.last, 80);
}

TEST(a_space_around_a_pattern_does_not_disarm_it)
{
    ARENA(arena);
    assert_int_equal(load(&arena, "{\"env\": {\"drop\": [\" INTERNAL_* \"]}}"), 0);
    assert_string_equal(profile.env.drop[0], "INTERNAL_*");
}

TEST(a_file_that_is_too_large_names_the_limit)
{
    ARENA(arena);
    assert_true(load(&arena, arena_printf(&arena, "%1048576s{}", "")) < 0);
    assert_contains(err.text, "limit of 1MiB");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_shipped_profile_loads_and_is_restored_unchanged),
        cmocka_unit_test(objects_merge_and_lists_replace),
        cmocka_unit_test(reads_what_editors_save),
        cmocka_unit_test(errors_name_file_line_and_key),
        cmocka_unit_test(an_error_in_a_parent_names_the_parent),
        cmocka_unit_test(refuses_what_others_can_write),
        cmocka_unit_test(reads_numbers_as_generators_write_them),
        cmocka_unit_test(a_space_around_a_pattern_does_not_disarm_it),
        cmocka_unit_test(a_file_that_is_too_large_names_the_limit),
    };
    return cmocka_run_group_tests(tests, enter_temporary, remove_temporary);
}
