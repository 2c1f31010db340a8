#include "test/unit/unit.h"

#include "hooks/cgroup/files.h"
#include "hooks/cgroup/scope.h"

TEST(shares_become_the_weight_that_runc_gives)
{
    static const uint64_t cases[][2] = {
        { 1, 1 },      { 2, 1 },      { 3, 2 },          { 102, 17 },       { 512, 59 },
        { 1024, 100 }, { 2048, 174 }, { 262143, 10000 }, { 262144, 10000 }, { UINT64_MAX, 10000 },
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_int_equal(cgroup_cpu_weight(&(struct cgroup_limits){ .shares = cases[i][0] }),
                         cases[i][1]);
}

TEST(a_cpuset_becomes_a_mask_with_the_lowest_cpu_first)
{
    uint8_t mask[CPU_MASK_SIZE];
    assert_int_equal(scope_cpu_mask("17,0-2,7-8", mask), 3);
    assert_memory_equal(mask, "\x87\x01\x02", 3);
    assert_int_equal(scope_cpu_mask("8191", mask), CPU_MASK_SIZE);

    static const char *const bad[] = { "8192", "3-1", "1-", "-1", "1-2-3", "99999999999999999999" };
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_int_equal(scope_cpu_mask(bad[i], mask), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_become_the_weight_that_runc_gives),
        cmocka_unit_test(a_cpuset_becomes_a_mask_with_the_lowest_cpu_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
