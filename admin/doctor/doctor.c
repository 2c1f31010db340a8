/* Checks the host, the profiles and each engine's entries, and runs a probe through those. */
#include <stdio.h>
#include <unistd.h>

#include "admin/doctor/doctor.h"
#include "admin/engines/daemon.h"
#include "admin/verbs.h"
#include "base/process.h"
#include "base/text.h"

enum {
    DOCTOR_VERSION = 1
};

struct scope {
    const struct engine_type *engine; /* NULL means both */
    const char *config, *profile;
    bool no_probe;
};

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

static bool has_containerd(struct arena *arena)
{
    return daemon_find_program(arena, daemon_choose(arena, &containerd_engine, NULL), "containerd");
}

static void report_no_entry(struct doctor *doctor, const struct scope *scope)
{
    const char *engine = scope->engine                            ? scope->engine->name
                         : program_find(doctor->arena, "dockerd") ? "docker"
                         : has_containerd(doctor->arena)          ? "containerd"
                                                                  : NULL;
    const char *fix =
        arena_printf(doctor->arena, "runmoat install %s%s%s", engine ?: "docker|containerd",
                     scope->profile ? " --profile " : "", scope->profile ?: "");
    doctor->subject = "engines";
    if (engine)
        doctor_report(doctor, FAILED, "entry", fix, "%s has no runtime for runmoat%s%s", engine,
                      scope->profile ? "'s profile " : "", scope->profile ?: "");
    else
        doctor_report(doctor, WARNING, "entry", fix,
                      "neither Docker nor containerd is installed, so no probe ran");
}

static void check_engines(struct doctor *doctor, const struct scope *scope)
{
    static const struct engine_type *const engines[] = { &docker_engine, &containerd_engine };
    bool any = false;
    for (size_t i = 0; i < LENGTH(engines); i++) {
        const struct engine_type *engine = daemon_choose(doctor->arena, engines[i], scope->config);
        if (!scope->engine || scope->engine == engines[i])
            any |= check_engine(doctor, engine, scope->config ?: engine->path, scope->profile,
                                !scope->no_probe && geteuid() == 0) != 0;
    }
    if (!any)
        report_no_entry(doctor, scope);
}

static int conclude(const struct doctor *doctor, struct error *err)
{
    const unsigned *counts = doctor->counts;
    if (!doctor->quiet) {
        printf("\n%u passed, %u warned, %u failed.\n", counts[PASSED], counts[WARNING],
               counts[FAILED]);
        return counts[FAILED] > 0;
    }
    struct json *result = json_new(doctor->arena, JSON_OBJECT);
    json_add_uint(result, "version", DOCTOR_VERSION);
    json_add_bool(result, "ok", counts[FAILED] == 0);
    json_add_copy(result, "checks", doctor->findings);
    int r = json_print(result, err);
    return r < 0 ? r : counts[FAILED] > 0;
}

int verb_doctor(const struct invocation *call, char **args, struct error *err)
{
    struct doctor doctor = { call, call->arena, json_new(call->arena, JSON_ARRAY) };
    struct scope scope = { .profile = text_is(call->profile, "default") ? NULL : call->profile };
    const struct option_spec flags[] = {
        { "profile", .value = &scope.profile },
        { "config", .value = &scope.config },
        { "no-probe", .flag = &scope.no_probe },
        { "json", .flag = &doctor.quiet },
        { 0 },
    };
    int r = options_parse_all(flags, args, 0, 1, err);
    if (r < 0)
        return r;
    scope.engine = engine_find(args[0]);
    if (args[0] && !scope.engine)
        return fail(err, USAGE_ERROR, "unknown engine \"%s\"", args[0]);
    if (scope.config && !scope.engine)
        return fail(err, USAGE_ERROR, "--config needs the engine's name");

    check_host(&doctor);
    check_profiles(&doctor);
    check_engines(&doctor, &scope);
    return conclude(&doctor, err);
}
