/* The pure parts of a job: file types and names, captured text, and orders. */
#include "test/unit/unit.h"

#include "jobs/client/capture.h"
#include "jobs/protocol/order.h"
#include "profiles/file_type.h"

#define BYTES(literal)                                  \
    {                                                   \
        (const uint8_t *)(literal), sizeof(literal) - 1 \
    }

TEST(types_come_from_content_and_no_name_hides_a_page)
{
    static const struct {
        const char *name;
        struct span content;
        const char *type;
    } cases[] = {
        { "a", BYTES(""), "text/plain" },
        { "a.CSV", BYTES("\xef\xbb\xbfMZ,b\r\n1,<2\n"), "text/csv" },
        { "a.json", BYTES(" [1]"), "application/json" },
        { "a.png", BYTES("words"), "text/plain" },
        { "a.txt", BYTES("\x89PNG\r\n\x1a\n\0"), "image/png" },
        { "a.webp", BYTES("RIFF\4\0\0\0WEBPVP8 "), "image/webp" },
        { "a.webp", BYTES("<script>WEBPVP8 \0"), "application/octet-stream" },
        { "a.html", BYTES("\x89PNG\r\n\x1a\n\0"), "text/html" },
        { "a", BYTES("\xef\xbb\xbf \n<IMG onerror=x>"), "text/html" },
        { "a.md", BYTES("<img src=logo.png>\n# Title"), "text/plain" },
        { "a.md", BYTES("<!-- made -->\n# Title"), "text/plain" },
        { "a.md", BYTES("<!-- made -->\n<!DOCTYPE HTML>"), "text/html" },
        { "a.csv", BYTES("<NA>,1"), "text/csv" },
        { "a.csv", BYTES("<ScRiPt>,1"), "text/html" },
        { "a.csv",
          BYTES("MZ,Orl\xe9"
                "ans\r\n\x1a"),
          "text/csv" },
        { "a.json", BYTES("[\"\xe9\"]"), "text/plain" },
        { "a.txt", BYTES("\xff\xd8\xff\xe0"), "image/jpeg" },
        { "a.txt", BYTES("\xff\xfe<\0s\0v\0g\0"), "image/svg+xml" },
        { "a.txt", BYTES("\xff\xfe\0\0\0\0"), "application/octet-stream" },
        { "a.txt", BYTES("\x80\4\x95\5\0"), "application/octet-stream" },
        { "a.docx", BYTES("PK\3\4word/document.xml"),
          "application/vnd.openxmlformats-officedocument.wordprocessingml.document" },
        { "a.pptx", BYTES("PK\3\4ppt/presentation.xml ppt/activeX/a"), "application/zip" },
        { "a.odt", BYTES("PK\3\4mimetypeapplication/vnd.oasis.opendocument.text"),
          "application/vnd.oasis.opendocument.text" },
        { "a.csv", BYTES("a,<ScRiPt>"), "text/csv" },
        { "a.png", BYTES("<?xml version='1.0'?><svg/>"), "image/svg+xml" },
        { "a", BYTES("<?xml version='1.0'?><a/>"), "application/xml" },
        { "a.txt", BYTES("#!/bin/sh\n"), "text/x-script" },
        { "a.bat", BYTES("del *"), "text/x-script" },
        { "a.txt", BYTES("\177ELF\2\1\1\0"), "application/x-executable" },
        { "a.txt", BYTES("%PDF-1.4\n"), "application/pdf" },
        { "a.txt", BYTES("fine\033[2J\f"), "text/plain" },
        { "a.txt", BYTES("\xff\xfe<\0h\0"), "text/plain" },
        { "a.xlsx", BYTES("PK\3\4xl/workbook.xml"),
          "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" },
        { "a.xlsx", BYTES("PK\3\4xl/workbook.xml xl/vbaProject.bin"), "application/zip" },
        { "a.xlsm", BYTES("PK\3\4xl/workbook.xml"), "application/zip" },
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_string_equal(file_kind_of(cases[i].name, cases[i].content).type, cases[i].type);
    assert_false(file_type_is_known("image/*"));
}

TEST(only_plain_names_pass)
{
    static const char *const odd[] = { "",        ".",    "..",          ".git", "-rf",
                                       "a\nb",    "a/b",  "a\\b",        "\xff", "a.exe.",
                                       "a.html ", "a\tb", "\xe2\x80\xa8" };
    for (size_t i = 0; i < LENGTH(odd); i++)
        assert_false(file_name_is_plain(span_of_text(odd[i])));
    assert_true(file_name_is_plain(span_of_text("caf\xc3\xa9 (1)-b.tar.gz")));
}

static void check_capture(size_t limit, const char *given, const char *expected)
{
    for (size_t piece = 1; piece <= strlen(given); piece++) {
        CLEANUP(capture_free) struct capture capture = { limit };
        BUFFER(text);
        struct span rest = span_of_text(given), part;
        while (rest.size > 0 && span_take(&rest, SMALLER(piece, rest.size), &part))
            capture_add(&capture, part);
        capture_text(&capture, &text);
        assert_string_equal(buffer_text(&text), expected);
        assert_int_equal(capture_is_cut(&capture), strlen(given) > limit);
    }
}

TEST(a_cut_keeps_both_ends_and_whole_characters)
{
    check_capture(6,
                  "ab\xc3\xa9"
                  "cd",
                  "ab\xc3\xa9"
                  "cd");
    check_capture(6, "abcdefg", "abc\n[... output cut ...]\nefg");
    check_capture(6, "ab\xc3\xa9 0123456789 \xc3\xa9yz", "ab\n[... output cut ...]\nyz");
}

TEST(escapes_and_controls_are_removed)
{
    check_capture(64, "\033[1;31ma\033(B\033[m\tb\033c\b\x7f\xc2\x9b\033", "a\tb");
    check_capture(64, "\033]8;;http://x\033\\link\033]0;t\a.", "link.");
    check_capture(64, "\033]never closed\nTraceback", "\nTraceback");
    check_capture(64, "1%\r2%\r\n\xc0\x80\xf3\xa0\x81\x81", "1%\n2%\n\xef\xbf\xbd\xef\xbf\xbd");
}

TEST(an_order_arrives_as_it_was_sent)
{
    ARENA(arena);
    struct error err;
    struct json *message;
    struct order read, order = { ORDER_CALL, .command = (const char *[]){ "a\n", "", NULL },
                                 .time = UINT64_MAX, .collect = true };
    assert_int_equal(order_write(&arena, &order, &message, &err), 0);
    assert_int_equal(order_read(&arena, message, &read, &err), 0);
    assert_true(read.kind == ORDER_CALL && read.time == UINT64_MAX && read.collect && !read.ask);
    assert_string_equal(read.command[0], "a\n");
    assert_true(read.command[1] && !read.command[2] && !read.env[0] && !read.rootfs);

    order.rootfs = "/\xff";
    assert_int_equal(order_write(&arena, &order, &message, &err), -EILSEQ);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_come_from_content_and_no_name_hides_a_page),
        cmocka_unit_test(only_plain_names_pass),
        cmocka_unit_test(a_cut_keeps_both_ends_and_whole_characters),
        cmocka_unit_test(escapes_and_controls_are_removed),
        cmocka_unit_test(an_order_arrives_as_it_was_sent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
