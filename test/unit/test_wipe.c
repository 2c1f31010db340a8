#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/buffer.h"
#include "base/wipe.h"
#include "test/unit/unit.h"

static bool child_sees(const char *text)
{
    int status;
    pid_t pid = fork();
    if (pid == 0)
        _exit(text[0] != '\0');
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return WEXITSTATUS(status);
}

TEST(a_child_inherits_no_text_that_was_moved)
{
    char first[] = "a=one", second[] = "b=two";
    const char *list[] = { first, second, NULL };
    assert_true(child_sees(list[1]));
    assert_int_equal(wipe_texts_on_fork(list), 0);
    assert_memory_equal(second, (char[sizeof(second)]){ 0 }, sizeof(second));
    assert_string_equal(list[0], "a=one");
    assert_string_equal(list[1], "b=two");
    assert_false(child_sees(list[0]) || child_sees(list[1]));
    wipe_texts(list);
    assert_memory_equal(list[0], (char[2 * sizeof(first)]){ 0 }, 2 * sizeof(first));
}

TEST(a_buffer_keeps_its_bytes_as_it_grows_past_what_is_wiped)
{
    BUFFER(text);
    for (int i = 0; i < WIPE_SIZE_MAX; i++)
        buffer_append_text(&text, "abcd");
    for (size_t at = 0; at < text.size; at += 4)
        assert_memory_equal(text.data + at, "abcd", 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_inherits_no_text_that_was_moved),
        cmocka_unit_test(a_buffer_keeps_its_bytes_as_it_grows_past_what_is_wiped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
