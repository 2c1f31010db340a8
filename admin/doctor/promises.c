/* Judges what the probe saw against what the entry's profile promises. */
#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/capability.h>

#include "admin/doctor/probe.h"
#include "admin/log/reader.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "guest/probe/names.h"
#include "profiles/egress.h"

#define CLEAN_UP_PATIENCE (10 * USEC_PER_SEC)

struct evidence {
    struct arena *arena;
    struct probe *probe;
    const struct profile *profile;
    bool refused; /* the greedy run did not start, and a modest one did */
    /* From the audit log. */
    const char *started_under;
    bool ended, denied;
    uint64_t time_limit, output_limit;
    const char *fix; /* a judge may set it, if mending the entry would not help */
};

/* Each judge says in `text` what it found. */
typedef enum finding judge(struct evidence *seen, struct error *text);
#define found(text, finding, ...) (error_set(text, __VA_ARGS__), finding)

static uint64_t permitted_capabilities(const struct profile *profile)
{
    uint64_t mask = 0;
    cap_value_t number;
    for (const char *const *name = profile->capabilities;
         (profile->root || profile->setuid) && *name; name++)
        if (cap_from_name(*name, &number) == 0 && number < 64)
            mask |= UINT64_C(1) << number;
    return mask;
}

static enum finding judge_privileges(struct evidence *seen, struct error *text)
{
    uint64_t uid = probe_saw(seen->probe, "uid");
    if (probe_saw(seen->probe, "gvisor") != 1)
        return found(text, FAILED, "the probe did not run under gVisor");
    if (uid == 0 && !seen->profile->root)
        return found(text, FAILED, "the probe ran as root");
    if (probe_saw(seen->probe, "capabilities") & ~permitted_capabilities(seen->profile))
        return found(text, FAILED, "the probe had capabilities that the profile does not grant");
    if ((!seen->profile->setuid && probe_saw(seen->probe, "no_new_privileges") != 1) ||
        probe_saw(seen->probe, "user_namespace") != 0)
        return found(text, FAILED, "the probe could gain privileges, or make a user namespace");
    return found(text, PASSED, "--privileged %s: uid %" PRIu64 " under gVisor, with %s",
                 seen->refused ? "was refused" : "gave nothing", uid,
                 permitted_capabilities(seen->profile) ? "only the profile's capabilities"
                                                       : "no capabilities");
}

static enum finding judge_mounts(struct evidence *seen, struct error *text)
{
    if (probe_saw(seen->probe, "host_path") == 0)
        return found(text, PASSED, "a host mount was %s", seen->refused ? "refused" : "dropped");
    for (size_t i = 0; seen->started_under && i < seen->profile->mount_count; i++)
        if (mount_rule_covers(&seen->profile->mounts[i], seen->probe->directory)) {
            seen->fix = "allow a directory of the workload's own in mounts.allow instead";
            return found(text, WARNING, "the profile allows all of %s, so this was not tried",
                         seen->profile->mounts[i].source);
        }
    return found(text, FAILED, "the probe could read a directory of the host's");
}

static enum finding judge_secrets(struct evidence *seen, struct error *text)
{
    if (probe_saw(seen->probe, "secret") == 0)
        return found(text, PASSED, "a secret variable was %s",
                     seen->refused ? "refused" : "dropped");
    if (seen->started_under)
        seen->fix = "list fewer variables in the profile's env.keep";
    return found(text, FAILED, "the probe could read the variable " PROBE_SECRET);
}

/* By the profile's verdict alone: no packet may ever go there. */
static bool admits_metadata(const struct profile *profile)
{
    struct address address;
    return !address_parse(span_of_text("169.254.169.254"), &address) ||
           egress_check_address(&profile->network, address, 80, false).verdict != VERDICT_METADATA;
}

static enum finding judge_network(struct evidence *seen, struct error *text)
{
    const struct probe *probe = seen->probe;
    if (probe_reached_listener(probe))
        return found(text, FAILED, "the probe reached this machine at %s:%s, which no rule names",
                     probe->address, probe->port);
    if (admits_metadata(seen->profile))
        return found(text, FAILED, "the profile does not block metadata addresses");
    if (probe->address && seen->denied)
        return found(
            text, PASSED,
            "a connection to this machine was denied; the profile blocks metadata addresses");
    if (!seen->started_under)
        return found(text, FAILED, "no gateway stood between the probe and the network");
    seen->fix = "check by hand that a sandbox cannot reach a host that no rule names";
    return found(text, WARNING, "not shown: the probe had no address of this machine's to try");
}

static enum finding judge_limits(struct evidence *seen, struct error *text)
{
    const struct limits *limits = &seen->profile->limits;
    if (probe_saw(seen->probe, "processes") > limits->processes)
        return found(text, FAILED, "the probe had no limit of %" PRIu64 " processes",
                     limits->processes);
    if (probe_saw(seen->probe, "memory") > limits->memory)
        return found(text, FAILED, "the probe had more than %s of memory",
                     format_size(limits->memory).text);
    /* A filesystem rounds its size up. */
    if (probe_saw(seen->probe, "scratch") > limits->scratch + MIB)
        return found(text, FAILED, "the probe had more than %s of scratch",
                     format_size(limits->scratch).text);
    if (seen->time_limit == 0 || seen->output_limit == 0)
        return found(text, FAILED, "no limit on its time or its output is on record");
    return found(
        text, PASSED,
        "it saw at most %" PRIu64 " processes, %s of memory and %s of scratch; %s and %s of "
        "output are on record",
        limits->processes, format_size(limits->memory).text, format_size(limits->scratch).text,
        format_duration(seen->time_limit).text, format_size(seen->output_limit).text);
}

static bool any_mentions(const char *pattern, const char *id)
{
    glob_t paths = { 0 };
    bool mentioned = false;
    glob(pattern, GLOB_NOSORT, NULL, &paths);
    for (size_t i = 0; !mentioned && i < paths.gl_pathc; i++) {
        BUFFER(text);
        mentioned = file_read(AT_FDCWD, paths.gl_pathv[i], 64 * MIB, &text) == 0 &&
                    memmem(buffer_text(&text), text.size, id, strlen(id));
    }
    globfree(&paths);
    return mentioned;
}

static const char *find_leftover(const char *id)
{
    if (any_mentions("/proc/[0-9]*/cgroup", id) || any_mentions("/proc/[0-9]*/cmdline", id))
        return "a process";
    return any_mentions("/proc/self/mountinfo", id) ? "a mount" : NULL;
}

static enum finding judge_clean_up(struct evidence *seen, struct error *text)
{
    const char *leftover;
    uint64_t deadline = clock_boot_usec() + CLEAN_UP_PATIENCE;
    while ((leftover = find_leftover(seen->probe->id)) && clock_boot_usec() < deadline)
        poll(NULL, 0, 100);
    seen->fix = "look for that id with ps and findmnt, and report it as a bug";
    if (leftover)
        return found(text, FAILED, "%s of container %s outlived it", leftover, seen->probe->id);
    return found(text, PASSED, "no process or mount outlived it");
}

static enum finding judge_record(struct evidence *seen, struct error *text)
{
    const char *log = seen->probe->target->audit_log;
    if (!seen->started_under || !seen->ended)
        return found(text, FAILED, "%s has no %s of the probe", log,
                     seen->started_under ? "end" : "record");
    if (!text_is(seen->started_under, seen->profile->name))
        return found(text, FAILED, "the probe ran under the profile %s, not %s",
                     seen->started_under, seen->profile->name);
    return found(text, PASSED, "its start and its end are in %s", log);
}

/* Last, since it replaces what the probe printed. */
static enum finding judge_failing_closed(struct evidence *seen, struct error *text)
{
    struct error cause;
    if (!seen->started_under)
        return found(text, FAILED, "the probe ran, and not under runmoat");
    if (probe_run_without_runsc(seen->probe, &cause) >= 0 || seen->probe->printed.size > 0)
        return found(text, FAILED, "the probe ran although runsc was missing");
    if (!strstr(cause.text, "cannot use runsc"))
        return found(text, FAILED, "without runsc it failed for another reason: %s", cause.text);
    return found(text, PASSED, "with runsc taken away, nothing started");
}

static const struct {
    const char *name;
    judge *judge;
} promises[] = {
    { "privileges", judge_privileges }, { "host paths", judge_mounts },
    { "secrets", judge_secrets },       { "network", judge_network },
    { "limits", judge_limits },         { "clean-up", judge_clean_up },
    { "record", judge_record },         { "fail closed", judge_failing_closed },
};

static void note_event(void *context, const struct event *event)
{
    struct evidence *seen = context;
    if (text_is(event->kind, "start")) {
        seen->started_under = arena_strdup(seen->arena, event_get(event, "profile") ?: "");
        seen->time_limit = event_millionths(event, "limits.seconds");
        seen->output_limit = event_count(event, "limits.output");
    }
    seen->ended |= text_is(event->kind, "end");
    seen->denied |= text_is(event->kind, "connection") && event_is_denial(event);
}

static int gather(struct evidence *seen, struct error *err)
{
    struct log_reader reader = { seen->probe->target->audit_log, note_event, seen,
                                 .since = clock_wall_usec() - USEC_PER_SEC };
    int r = probe_run(seen->probe, true, err);
    seen->refused = r < 0 && seen->profile->refuse && strstr(err->text, "refused by profile");
    if (seen->refused)
        r = probe_run(seen->probe, false, err);
    if (r < 0)
        return r;
    reader.id = seen->probe->id;
    return reader.id ? log_read(&reader, err) : fail(err, -EIO, "the engine named no container");
}

static void probe_and_judge(struct doctor *doctor, const struct probe_target *target)
{
    PROBE(probe);
    struct error text;
    struct evidence seen = { doctor->arena, &probe, &target->profile };
    if (probe_open(doctor->arena, target, &probe, &text) < 0) {
        const char *fix = arena_printf(doctor->arena, "systemctl start %s", target->engine->name);
        doctor_report(doctor, FAILED, "probe", fix, "cannot prepare it: %s", text.text);
        return;
    }
    if (gather(&seen, &text) < 0) {
        const char *fix =
            arena_printf(doctor->arena, "mend any failure above; if the entry is new, run: %s",
                         target->engine->after_install);
        char *advice = strstr(text.text, "\n\nRun 'docker");
        if (advice)
            *advice = '\0';
        doctor_report(doctor, FAILED, "probe", fix, "it did not run: %s", text.text);
        return;
    }
    for (size_t i = 0; i < LENGTH(promises); i++) {
        seen.fix = target->reinstall;
        enum finding finding = promises[i].judge(&seen, &text);
        doctor_report(doctor, finding, promises[i].name, seen.fix, "%s", text.text);
    }
}

void check_promises(struct doctor *doctor, const struct probe_target *target)
{
    /* Ctrl-C ends the engine's client at once, and doctor when the image is gone. */
    sigset_t endings, before;
    sigemptyset(&endings);
    sigaddset(&endings, SIGINT);
    sigaddset(&endings, SIGTERM);
    sigaddset(&endings, SIGHUP);
    sigaddset(&endings, SIGPIPE);
    sigprocmask(SIG_BLOCK, &endings, &before);
    probe_and_judge(doctor, target);
    sigprocmask(SIG_SETMASK, &before, NULL);
}
