#include "test/unit/unit.h"

#include "hooks/cgroup/cgroup.h"

TEST(a_path_stays_below_the_root)
{
    ARENA(arena);
    struct cgroup cgroup;
    struct error err;
    assert_int_equal(cgroup_name(&arena, "../../docker//./abc/", false, &cgroup, &err), 0);
    assert_string_equal(cgroup.path, "/docker/abc");
    assert_null(cgroup.unit);
}

TEST(a_scope_sits_in_its_nested_slice)
{
    ARENA(arena);
    struct cgroup cgroup;
    struct error err;
    assert_int_equal(cgroup_name(&arena, "a-b-c.slice:cri:abc", true, &cgroup, &err), 0);
    assert_string_equal(cgroup.path, "/a.slice/a-b.slice/a-b-c.slice/cri-abc.scope");
    assert_string_equal(cgroup.unit, "cri-abc.scope");
    assert_string_equal(cgroup.slice, "a-b-c.slice");

    assert_int_equal(cgroup_name(&arena, ":docker:abc", true, &cgroup, &err), 0);
    assert_string_equal(cgroup.path, "/system.slice/docker-abc.scope");
    assert_int_equal(cgroup_name(&arena, "-.slice::abc", true, &cgroup, &err), 0);
    assert_string_equal(cgroup.path, "/abc.scope");
}

TEST(refuses_what_names_no_cgroup_of_its_own)
{
    static const struct {
        const char *text;
        bool systemd;
    } cases[] = {
        { "/", false },
        { "a/..", false },
        { "a\nb", false },
        { "/docker/abc", true },
        { "a.slice:b", true },
        { "a.slice:b:", true },
        { "a.service:b:c", true },
        { "a.slice:b:../c", true },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        ARENA(arena);
        struct cgroup cgroup;
        struct error err;
        assert_int_equal(cgroup_name(&arena, cases[i].text, cases[i].systemd, &cgroup, &err),
                         -EINVAL);
        assert_contains(err.text, "linux.cgroupsPath");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_stays_below_the_root),
        cmocka_unit_test(a_scope_sits_in_its_nested_slice),
        cmocka_unit_test(refuses_what_names_no_cgroup_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
