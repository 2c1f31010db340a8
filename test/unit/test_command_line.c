#include "test/unit/unit.h"

#include "cli/options.h"
#include "shim/runsc/runsc.h"
#include "shim/state.h"

TEST(takes_flags_as_runc_and_runsc_do)
{
    const char *bundle = NULL, *pid_file = NULL;
    bool force = false, all = true;
    const struct option_spec flags[] = {
        { "bundle", 'b', .value = &bundle },
        { "pid-file", .value = &pid_file },
        { "force", 'f', .flag = &force },
        { "all", .flag = &all },
        { 0 },
    };
    char *args[] = { "-b", "dir", "id", "-pid-file=a=b", "-f", "--all=false", "--", "-x", NULL };
    struct error err;
    assert_int_equal(options_parse_all(flags, args, 2, 2, &err), 0);
    assert_string_equal(bundle, "dir");
    assert_string_equal(pid_file, "a=b");
    assert_true(force && !all);
    assert_string_equal(args[0], "id");
    assert_string_equal(args[1], "-x");
    assert_null(args[2]);
}

TEST(leaves_a_commands_own_flags_alone)
{
    bool tty = false;
    const struct option_spec flags[] = { { "tty", 't', .flag = &tty }, { 0 } };
    char *words[] = { "id", "ls", "-t", NULL }, **args = words;
    struct error err;
    assert_int_equal(options_parse(flags, &args, &err), 0);
    assert_ptr_equal(args, words);
    assert_false(tty);
}

TEST(names_a_bad_flag_without_its_value)
{
    const char *value;
    const struct option_spec flags[] = { { "log", .value = &value }, { 0 } };
    struct error err;
    assert_int_equal(options_parse_all(flags, (char *[]){ "--token=abc", NULL }, 0, 0, &err),
                     USAGE_ERROR);
    assert_string_equal(err.text, "unknown flag --token");
    assert_int_equal(options_parse_all(flags, (char *[]){ "--log", NULL }, 0, 0, &err),
                     USAGE_ERROR);
    assert_string_equal(err.text, "--log needs a value");
}

TEST(an_id_is_one_harmless_path_component)
{
    static const char *const bad[] = { "", ".", "..", "a/b", "a,b", "a:b", "-a", "a\n", ".a" };
    struct error err;
    assert_int_equal(state_check_id("Job_1+2-3.x", &err), 0);
    for (size_t i = 0; i < LENGTH(bad); i++)
        assert_int_equal(state_check_id(bad[i], &err), -EINVAL);
}

TEST(reads_the_release_of_each_build_of_runsc)
{
    assert_int_equal(runsc_parse_release("runsc version 0.0~20240729.0\nspec: 1.0.2\n"), 20240729);
    assert_int_equal(runsc_parse_release("runsc version release-20260817.0-4-gabc\n"), 20260817);
    assert_true(runsc_parse_release("runsc version VERSION_MISSING\n") > 20260817);
    assert_int_equal(runsc_parse_release("runc version 1.1.5\n"), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(takes_flags_as_runc_and_runsc_do),
        cmocka_unit_test(leaves_a_commands_own_flags_alone),
        cmocka_unit_test(names_a_bad_flag_without_its_value),
        cmocka_unit_test(an_id_is_one_harmless_path_component),
        cmocka_unit_test(reads_the_release_of_each_build_of_runsc),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
