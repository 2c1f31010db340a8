#include "test/unit/unit.h"

#include "base/json.h"

static struct json *parse(struct arena *arena, const char *text)
{
    struct json *value = NULL;
    struct error err;
    if (json_parse(arena, span_of_text(text), &value, &err) < 0)
        fail_msg("%s", err.text);
    return value;
}

TEST(refuses_what_readers_disagree_on)
{
    static const struct {
        const char *text, *error;
    } cases[] = {
        { "{\"a\": 1,\n\"b\": 2,\n\"a\": 3\n}", "line 3: duplicate key \"a\"" },
        { "{\"a\": 1, \"\\u0061\": 2}", "duplicate key" },
        { "[\"a\\u0000b\"]", "NUL" },
        { "{\"a\\u0000\": 1}", "NUL" },
        { "[\"\xc0\xaf\"]", "UTF-8" },
        { "[\"\\udc00\"]", "UTF-8" },
        { "[\"\\ud800x\"]", "surrogate" },
        { "[\"\\ud800\\u0041\"]", "surrogate" },
        { "{} {}", "not valid JSON" },
        { "{} \"open", "closing quote" },
        { "{} t", "not valid JSON" },
        { "{\n// note\n}", "line 2" },
        { "[1,]", "not valid JSON (a comma comes before \"]\")" },
        { "{\"a\": 1,\r\n }", "line 2: not valid JSON (a comma comes before \"}\")" },
        { "{\xe2\x80\x9c"
          "a\": 1}",
          "not valid JSON (unexpected character U+201C)" },
        { "```json", "not valid JSON (unexpected \"`\")" },
        { "", "not valid JSON" },
        { "[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[1]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]]", "nested" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        ARENA(arena);
        struct json *value;
        struct error err = { "accepted" };
        assert_int_equal(json_parse(&arena, span_of_text(cases[i].text), &value, &err), -EINVAL);
        assert_contains(err.text, cases[i].error);
    }
}

TEST(bounds_the_number_of_values)
{
    ARENA(arena);
    BUFFER(text);
    buffer_append_text(&text, "[0");
    for (int i = 0; i < JSON_VALUES_MAX; i++)
        buffer_append_text(&text, ",0");
    buffer_append_text(&text, "]");
    struct json *value;
    struct error err;
    assert_int_equal(json_parse(&arena, span_of(text.data, text.size), &value, &err), -EINVAL);
    assert_contains(err.text, "values");
}

TEST(keeps_numbers_exact)
{
    ARENA(arena);
    struct json *value = parse(&arena, "{\"max\": 18446744073709551615, \"over\": "
                                       "18446744073709551616, \"min\": -9223372036854775808}");
    int64_t number;
    assert_true(json_get_uint(value, "max", 0) == UINT64_MAX);
    assert_int_equal(json_get_uint(value, "over", 7), 7);
    assert_false(json_as_int(json_get(value, "max"), &number));
    assert_true(json_as_int(json_get(value, "min"), &number) && number == INT64_MIN);
}

TEST(reads_null_as_absent_and_knows_lines)
{
    ARENA(arena);
    struct json *value = parse(&arena, "{\r\n\"a\": null,\r\n\"b\":\r\n \"\\ud83d\\ude00\\\\\"}");
    assert_null(json_get(value, "a"));
    assert_int_equal(json_get(value, "b")->line, 3);
    assert_string_equal(json_get_string(value, "b"), "\xf0\x9f\x98\x80\\");
}

TEST(writes_any_text_as_one_harmless_line)
{
    ARENA(arena);
    BUFFER(out);
    struct json *object = json_new(&arena, JSON_OBJECT);
    json_add_string(object, "gone", "x");
    json_add_string(object, "text", "a\n\x1b[2J\xff\xc2\x9b\"");
    json_add_array(object, "list");
    json_add_millionths(object, "half", 500000);
    json_remove(object, "gone");
    json_write(&out, object);
    assert_string_equal(out.data, "{\"text\":\"a\\n\\u001B[2J\xef\xbf\xbd\\u009b\\\"\","
                                  "\"list\":[],\"half\":0.5}\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(refuses_what_readers_disagree_on),
        cmocka_unit_test(bounds_the_number_of_values),
        cmocka_unit_test(keeps_numbers_exact),
        cmocka_unit_test(reads_null_as_absent_and_knows_lines),
        cmocka_unit_test(writes_any_text_as_one_harmless_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
