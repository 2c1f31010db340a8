#include <stdio.h>

#include "admin/doctor/doctor.h"
#include "base/text.h"

static void print_line(const char *status, const char *check, const char *text)
{
    ARENA(arena);
    printf("  %-5s %-12s %s\n", status, check, text_escape(&arena, text));
}

static void print_heading(const struct doctor *doctor)
{
    const struct json *last = doctor->findings->last;
    if (!last || !text_is(json_get_string(last, "subject"), doctor->subject))
        printf("%s%s\n", last ? "\n" : "", text_escape(doctor->arena, doctor->subject));
}

void doctor_report(struct doctor *doctor, enum finding finding, const char *check, const char *fix,
                   const char *format, ...)
{
    static const char *const names[] = { "ok", "warn", "fail" }, *const marks[] = { "ok", "warn",
                                                                                    "FAIL" };
    va_list args;
    va_start(args, format);
    const char *message = arena_vprintf(doctor->arena, format, args);
    va_end(args);
    fix = finding == PASSED ? NULL : fix;

    if (!doctor->quiet) {
        print_heading(doctor);
        print_line(marks[finding], check, message);
        if (fix && !text_is(fix, json_get_string(doctor->findings->last, "fix")))
            print_line("", "", arena_printf(doctor->arena, "Fix: %s", fix));
        fflush(stdout);
    }
    struct json *entry = json_add_object(doctor->findings, NULL);
    json_add_string(entry, "subject", doctor->subject);
    json_add_string(entry, "check", check);
    json_add_string(entry, "status", names[finding]);
    json_add_string(entry, "message", message);
    json_add_string(entry, "fix", fix);
    doctor->counts[finding]++;
}
