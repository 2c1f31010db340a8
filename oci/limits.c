/* A caller may narrow the profile's limits, and never widen them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "oci/pass.h"

enum {
    CPU_PERIOD_DEFAULT = 100000,
    CPUSET_SIZE_MAX = 1024,
    PODMAN_PIDS_DEFAULT = 2048
};

struct limit {
    const char *key;
    size_t offset;
    struct formatted (*format)(uint64_t value);
};

#define LIMIT(member, format)                            \
    {                                                    \
#member, offsetof(struct limits, member), format \
    }
static const struct limit cpus = LIMIT(cpus, format_millionths),
                          memory = LIMIT(memory, format_size),
                          processes = LIMIT(processes, format_count),
                          wall_clock = LIMIT(time, format_duration),
                          output = LIMIT(output, format_size);

static void clamp(struct rewrite *rw, const struct limit *limit, uint64_t wanted,
                  enum origin origin)
{
    uint64_t most = *(const uint64_t *)((const char *)&rw->profile->limits + limit->offset);
    *(uint64_t *)((char *)&rw->plan.limits + limit->offset) = SMALLER(wanted, most);
    if (wanted > most)
        note(rw, origin, limit->key,
             arena_printf(rw->arena, "an operator can raise limits.%s", limit->key),
             "lowered %s from %s to %s", limit->key,
             wanted == UINT64_MAX ? "unlimited" : limit->format(wanted).text,
             limit->format(most).text);
}

/* 0 if it is not set. Engines write "unlimited" as a negative number. */
static uint64_t get_resource(const struct rewrite *rw, const char *group, const char *key)
{
    int64_t value;
    if (!json_as_int(json_get(json_get(rw->resources, group), key), &value))
        return 0;
    return value < 0 ? UINT64_MAX : (uint64_t)value;
}

/* "Unlimited" is also how some engines say nothing. */
static enum origin origin_of(uint64_t wanted)
{
    return wanted == UINT64_MAX ? BY_DEFAULT : ASKED;
}

static void clamp_cpus(struct rewrite *rw, uint64_t quota, uint64_t period)
{
    uint64_t wanted;
    if (__builtin_mul_overflow(quota, UINT64_C(1000000), &wanted))
        wanted = UINT64_MAX;
    else
        wanted /= period > 0 ? period : CPU_PERIOD_DEFAULT;
    if (quota > 0)
        clamp(rw, &cpus, LARGER(wanted, CPUS_MIN), origin_of(quota));
}

static int take_resources(struct rewrite *rw)
{
    const struct json *cpu = json_get(rw->resources, "cpu");
    const char *set = json_get_string(cpu, "cpus") ?: "";
    if (set[strspn(set, "0123456789,-")] || strlen(set) > CPUSET_SIZE_MAX)
        return fail(rw->err, -EINVAL, "linux.resources.cpu.cpus must be a list such as 0-3,7");
    rw->plan.cpuset_cpus = set[0] ? set : NULL;
    rw->plan.cpu_shares = json_get_uint(cpu, "shares", 0);

    uint64_t bytes = get_resource(rw, "memory", "limit"), pids = get_resource(rw, "pids", "limit");
    if (bytes > 0)
        clamp(rw, &memory, bytes, origin_of(bytes));
    clamp_cpus(rw, get_resource(rw, "cpu", "quota"), get_resource(rw, "cpu", "period"));
    /* A pod's containers share one set of rlimits. */
    if (pids > 0 && rw->plan.role == ROLE_ALONE)
        clamp(rw, &processes, pids,
              rw->podman && pids == PODMAN_PIDS_DEFAULT ? BY_DEFAULT : origin_of(pids));
    return 0;
}

int pass_update(struct rewrite *rw)
{
    uint64_t before = rw->plan.limits.processes;
    int r = take_resources(rw);
    if (rw->plan.limits.processes < before)
        note(rw, ASKED, "processes", NULL,
             "lowered only the limit on the host's tasks: that on processes is fixed at the start");
    return r;
}

int rewrite_order(struct arena *arena, const struct profile *profile, uint64_t time, uint64_t size,
                  struct update_plan *ret, struct error *err)
{
    struct rewrite rw = { .arena = arena,
                          .err = err,
                          .profile = profile,
                          .rule = "limits",
                          .plan.limits = profile->limits };
    rw.changes_end = &rw.plan.changes;
    if (time > 0)
        clamp(&rw, &wall_clock, time, ASKED);
    if (size > 0)
        clamp(&rw, &output, size, ASKED);
    *ret = (struct update_plan){ rw.plan.limits, .changes = rw.plan.changes };
    return changes_enforce(&rw);
}

static uint64_t get_pod_number(const struct rewrite *rw, const char *key)
{
    const char *text = json_get_string(rw->annotations, key);
    uint64_t value;
    return text && parse_uint(text, &value) ? value : 0;
}

static void clamp_pod(struct rewrite *rw)
{
    uint64_t bytes = get_pod_number(rw, POD_MEMORY);
    if (bytes > 0)
        clamp(rw, &memory, bytes, ASKED);
    clamp_cpus(rw, get_pod_number(rw, "io.kubernetes.cri.sandbox-cpu-quota"),
               get_pod_number(rw, "io.kubernetes.cri.sandbox-cpu-period"));
}

static int clamp_annotation(struct rewrite *rw, const struct limit *limit,
                            bool (*parse)(const char *, uint64_t *), const char *example)
{
    const char *key = arena_printf(rw->arena, "runmoat.%s", limit->key);
    const char *text = json_get_string(rw->annotations, key);
    uint64_t wanted;
    if (!text)
        return 0;
    if (!parse(text, &wanted) || wanted == 0)
        return fail(rw->err, -EINVAL, "annotation %s must be above zero and like %s, not \"%.80s\"",
                    key, example, text);
    clamp(rw, limit, wanted, ASKED);
    return 0;
}

int pass_limits(struct rewrite *rw)
{
    int r = take_resources(rw);
    if (rw->plan.role == ROLE_POD)
        clamp_pod(rw);
    if (r >= 0)
        r = clamp_annotation(rw, &wall_clock, parse_duration, "90s or 10m");
    return r < 0 ? r : clamp_annotation(rw, &output, parse_size, "64KiB or 1MiB");
}

struct rlimit_pair {
    const char *type;
    uint64_t soft, hard;
    bool gvisors; /* its own default, which the spec need not repeat */
};

/* Linux ignores the first two. A sandbox has 0 of the others, which is the least. */
static bool is_moot(const char *type)
{
    return text_in(type, (const char *[]){ "RLIMIT_LOCKS", "RLIMIT_RSS", "RLIMIT_CORE",
                                           "RLIMIT_NICE", "RLIMIT_RTPRIO", NULL });
}

/* Engines and hosts set high ones for every container, so a higher one is not a request. */
static void narrow_rlimit(struct rewrite *rw, const struct json *given, struct rlimit_pair *ours,
                          size_t count)
{
    const char *type = json_get_string(given, "type");
    uint64_t soft = json_get_uint(given, "soft", 0), hard = json_get_uint(given, "hard", 0);
    for (size_t i = 0; i < count && rw->plan.role == ROLE_ALONE; i++) {
        if (!text_is(ours[i].type, type))
            continue;
        if (hard > ours[i].hard)
            note(rw, BY_DEFAULT, type, NULL, "lowered %s to %" PRIu64, type, ours[i].hard);
        ours[i].hard = SMALLER(ours[i].hard, hard);
        ours[i].soft = SMALLER(ours[i].hard, soft);
        ours[i].gvisors = false;
        return;
    }
    /* Some engines give a pod's containers a limit on files. */
    bool usual = soft >= INT64_MAX || is_moot(type) || text_is(type, "RLIMIT_NOFILE");
    note(rw, usual ? BY_DEFAULT : ASKED, type, NULL, "dropped %s: %s", type,
         rw->plan.role == ROLE_ALONE ? "gVisor does not enforce it"
                                     : "a pod's containers share the profile's");
}

int pass_rlimits(struct rewrite *rw)
{
    struct limits *limits = &rw->plan.limits;
    uint64_t files = SMALLER(limits->open_files, rw->facts->open_files_max);
    /* An agent can start a command in a sandbox that is full, and gives it the real limit. */
    uint64_t tasks = limits->processes + (rw->facts->workspace ? limits->execs + 1 : 0);
    struct rlimit_pair ours[] = {
        { "RLIMIT_NPROC", tasks, tasks },
        { "RLIMIT_NOFILE", files, files },
        { "RLIMIT_CORE", 0, 0 },
        { "RLIMIT_FSIZE", UINT64_MAX, UINT64_MAX },
        { "RLIMIT_CPU", UINT64_MAX, UINT64_MAX },
        { "RLIMIT_AS", UINT64_MAX, UINT64_MAX },
        { "RLIMIT_STACK", 8 * MIB, UINT64_MAX, true },
        { "RLIMIT_MEMLOCK", 64 * KIB, 64 * KIB, true },
    };
    JSON_FOREACH(given, json_get(rw->process, "rlimits"))
        narrow_rlimit(rw, given, ours, LENGTH(ours));
    limits->open_files = ours[1].hard;

    struct json *rlimits = json_add_array(rw->new_process, "rlimits");
    for (size_t i = 0; i < LENGTH(ours); i++) {
        if (ours[i].soft == UINT64_MAX || ours[i].gvisors)
            continue;
        struct json *entry = json_add_object(rlimits, NULL);
        json_add_string(entry, "type", ours[i].type);
        json_add_uint(entry, "soft", ours[i].soft);
        json_add_uint(entry, "hard", ours[i].hard);
    }
    /* When the host runs short, a sandbox goes first. */
    json_add_int(rw->new_process, "oomScoreAdj", 1000);
    return 0;
}

static bool covers(const struct json *given, const struct json *rlimits)
{
    JSON_FOREACH(other, rlimits)
        if (text_is(json_get_string(other, "type"), json_get_string(given, "type")))
            return json_get_uint(given, "soft", 0) >= json_get_uint(other, "soft", 0) &&
                   json_get_uint(given, "hard", 0) >= json_get_uint(other, "hard", 0);
    return json_get_uint(given, "soft", 0) >= INT64_MAX;
}

/* runsc gives an exec its container's. */
int pass_exec_rlimits(struct rewrite *rw)
{
    JSON_FOREACH(given, json_get(rw->process, "rlimits")) {
        const char *type = json_get_string(given, "type");
        if (!is_moot(type) && !covers(given, json_get(rw->container, "rlimits")) &&
            !covers(given, json_get(rw->container, "caller_rlimits")))
            note(rw, ASKED, type, NULL, "dropped %s: an exec has its container's", type);
    }
    return 0;
}
