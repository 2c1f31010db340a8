#include "test/unit/unit.h"

#include "admin/engines/toml.h"

static const struct toml_item *parse(struct arena *arena, const char *text)
{
    const struct toml_item *items = NULL;
    struct error err;
    if (toml_parse(arena, span_of_text(text), &items, &err) < 0)
        fail_msg("%s: %s", text, err.text);
    return items;
}

TEST(every_spelling_of_a_key_gives_one_path)
{
    static const char *const texts[] = {
        "[a.\"b.c\"]\nd = 'x'",
        "[ a . 'b.c' ] # note\r\n  \"\\u0064\"=\"\\u0078\"\r\n",
        "a.'b.c'.d = '''\nx'''",
        "a = { 'b.c' = { e = [1, { f = 2 }], d = \"\"\"\nx\"\"\" } }",
    };
    for (size_t i = 0; i < LENGTH(texts); i++) {
        ARENA(arena);
        assert_string_equal(toml_text(parse(&arena, texts[i]), "a" TOML_DOT "b.c" TOML_DOT "d"),
                            "x");
    }
}

TEST(a_table_within_a_string_or_a_comment_is_none)
{
    ARENA(arena);
    const struct toml_item *items =
        parse(&arena, "# [a]\ns = \"\"\"\n[a]\n\"\"\"\"\nt = [\n  '[a]', # ]\n  ['a'],\n]\n"
                      "when = 1979-05-27 07:32:00Z\n[[b]]\nc = 1\n[[b]]\nc = -inf\n");
    assert_null(toml_find(items, "a"));
    assert_null(toml_find(parse(&arena, "\"a\\u001fb\" = 1"), "a" TOML_DOT "b"));
    assert_null(toml_find(parse(&arena, "s = \"\"\"\\\"\"\"\n[a]\\\\\"\"\""), "a"));
    assert_string_equal(toml_text(items, "s"), "[a]\n\"");
    assert_non_null(toml_find(items, "b"));
}

TEST(an_item_covers_its_whole_lines)
{
    ARENA(arena);
    const struct toml_item *item = toml_find(parse(&arena, "a = 1\n  b = [\n2] # c\n\n"), "b");
    assert_int_equal(item->start, 6);
    assert_int_equal(item->end, 21);
}

TEST(faults_name_their_line)
{
    static const char *const cases[][2] = {
        { "a = 1\nb =", "line 2: a value is missing" },
        { "a = \"open\nb = 1", "line 1: a string has no closing quote" },
        { "a = 1 b = 2", "unexpected text" },
        { "# old Mac\ra = 1\r", "unexpected carriage return" },
        { "a = ['1' 2]", "is missing" },
        { "a = [1,", "a value is missing" },
        { "a: 1", "must follow a key" },
        { "a = [[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "nested more than 32 deep" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        ARENA(arena);
        const struct toml_item *items;
        struct error err;
        assert_true(toml_parse(&arena, span_of_text(cases[i][0]), &items, &err) < 0);
        assert_contains(err.text, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_key_gives_one_path),
        cmocka_unit_test(a_table_within_a_string_or_a_comment_is_none),
        cmocka_unit_test(an_item_covers_its_whole_lines),
        cmocka_unit_test(faults_name_their_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
