/* "on_memory_limit": "process".
 *
 * gVisor dies if the kernel kills any of its processes. So the cgroup's hard limit is some headroom
 * above the sandbox's, and in between, the launcher's killer (channel/guest.h) is asked to kill the
 * largest process. If it is slow, stopped or an impostor, the hard limit ends the sandbox.
 *
 *     ABSENT ── half the limit is used ──> BUSY ── it says so ──> READY
 *                                           ^── over the limit ─────┘
 *
 * The cgroup's alarm starts the looking, which goes on only while the use of memory changes. */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "channel/guest.h"
#include "shim/monitor/sandbox.h"
#include "shim/monitor/verdict.h"
#include "shim/record.h"
#include "shim/stage.h"

#define LOOK_USEC (5 * USEC_PER_MS)
/* gVisor frees a dead process's memory in the background. After this long, no more is coming. */
#define STILL_USEC USEC_PER_SEC
#define RESTART_USEC USEC_PER_SEC

enum {
    EVENTS_MAX = 1000
};

enum killer_state {
    KILLER_ABSENT,
    KILLER_BUSY,
    KILLER_READY
};

struct memory {
    struct sandbox *sandbox;
    uint64_t limit, headroom;
    uint64_t scratch_cut; /* how much smaller than the profile's it is */
    sd_event_source *alarm, *timer;
    uint64_t alarm_level;
    bool wants_killer;

    uint64_t needed, changed; /* the last figure that differed, and when */
    uint64_t lowest;          /* since the last request, while it has stayed over the limit; or 0 */
    bool killed;              /* by that request */

    enum killer_state killer;
    uint64_t killer_started;
    int requests;
    sd_event_source *reports;
    unsigned events;
};

static const struct cgroup *cgroup_of(const struct memory *memory)
{
    return &memory->sandbox->monitor.state->cgroup;
}

static bool measure_scratch(const struct memory *memory, struct statfs *ret)
{
    return !memory->sandbox->monitor.profile->scratch_on_disk && statfs(STAGE_SCRATCH, ret) == 0;
}

/* No kill frees a file. So scratch in memory fills up at the limit, and not past the headroom. */
static void fit_scratch(struct memory *memory)
{
    struct statfs scratch;
    uint64_t most = memory->sandbox->plan->limits.scratch;
    uint64_t cut = most - SMALLER(most, memory->limit);
    if (cut == memory->scratch_cut || !measure_scratch(memory, &scratch))
        return;
    uint64_t whole = scratch.f_blocks * (uint64_t)scratch.f_bsize + memory->scratch_cut;
    CLOSED int mount = fspick(AT_FDCWD, STAGE_SCRATCH, FSPICK_CLOEXEC);
    /* It fails if the files need more than that already. */
    if (whole > cut &&
        fsconfig(mount, FSCONFIG_SET_STRING, "size", format_count(whole - cut).text, 0) == 0 &&
        fsconfig(mount, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) == 0)
        memory->scratch_cut = cut;
}

/* Beside a full scratch there is still room for gVisor, and for a command that empties it. */
static uint64_t find_allowance(const struct memory *memory)
{
    struct statfs scratch;
    if (!measure_scratch(memory, &scratch))
        return memory->limit;
    uint64_t files = (scratch.f_blocks - scratch.f_bfree) * (uint64_t)scratch.f_bsize;
    return LARGER(memory->limit, SMALLER(files, memory->limit) + memory->headroom / 2);
}

/* All of it is the workload's word. */
static void announce(struct memory *memory, const struct kill_report *report)
{
    ARENA(arena);
    struct monitor *monitor = &memory->sandbox->monitor;
    struct span given = span_of(report->name, sizeof(report->name));
    struct span plain = span_take_alnum(&given, "._-+");
    const char *name = plain.size > 0 ? arena_copy(&arena, plain.data, plain.size) : "?";
    struct formatted limit = format_size(monitor->state->ledger->memory);

    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_printf(
        message, "killed",
        "out of memory: limit of %s reached; killed %s, the largest process, at %s (%s)",
        limit.text, name, format_size(report->size / MIB * MIB).text,
        verdict_remedy(&arena, monitor, "memory"));
    json_add_int(message, "session", report->sessions[0]);
    json_add_int(message, "oldest_session", report->sessions[1]);
    attached_send_all(memory->sandbox, message);
    verdict_hear_of_limit(monitor, message);

    struct json *fields = json_new(&arena, JSON_OBJECT);
    json_add_string(fields, "limit", "memory");
    json_add_string(fields, "value", limit.text);
    json_add_string(fields, "killed", name);
    if (memory->events < EVENTS_MAX) {
        memory->events++;
        record_event(monitor->state, "limit", fields);
    }
}

static int on_report(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct memory *memory = context;
    struct kill_report report;
    bool whole = read(fd, &report, sizeof(report)) == sizeof(report);
    bool asked = memory->killer == KILLER_BUSY;
    if (whole && asked && report.pid == 0) {
        memory->killer = KILLER_READY;
        memory->changed = clock_boot_usec();
        memory_look(memory->sandbox);
    } else if (whole && asked && memory->lowest > 0 && !memory->killed) {
        memory->killed = true;
        announce(memory, &report);
    } else {
        /* It has ended, or speaks out of turn, and then this ends it. */
        memory->killer = KILLER_BUSY;
        fd_close(&memory->requests);
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    }
    return 0;
}

static void on_killer_end(struct monitor *monitor, UNUSED const struct outcome *outcome)
{
    struct memory *memory = sandbox_of(monitor)->memory;
    memory->killer = KILLER_ABSENT;
    memory->lowest = 0;
    memory->reports = sd_event_source_disable_unref(memory->reports);
    fd_close(&memory->requests);
}

static void start_killer(struct memory *memory)
{
    struct monitor *monitor = &memory->sandbox->monitor;
    struct runsc_task task;
    struct error ignored;
    int in[2] = { -1, -1 }, out[2] = { -1, -1 };
    bool piped = pipe2(in, O_CLOEXEC) == 0 && pipe2(out, O_CLOEXEC) == 0;
    CLEANUP(fd_list_close) struct fd_list ends = { { in[0], in[1], out[0], out[1] }, 4 };
    memory->killer_started = clock_boot_usec();
    if (!piped || fd_set_nonblocking(in[1]) < 0 || fd_set_nonblocking(out[0]) < 0 ||
        runsc_run_killer(&monitor->runsc, in[0], out[1], &task, &ignored) < 0)
        return;
    task_watch(monitor, &task, on_killer_end, TASK_LONG);
    memory->killer = KILLER_BUSY;
    if (sd_event_add_io(monitor->event, &memory->reports, out[0], EPOLLIN, on_report, memory) < 0)
        return;
    /* A report comes before the death that it explains. */
    sd_event_source_set_priority(memory->reports, SD_EVENT_PRIORITY_IMPORTANT);
    sd_event_source_set_io_fd_own(memory->reports, true);
    fd_take(&ends.fds[2]);
    memory->requests = fd_take(&ends.fds[1]);
}

/* After a request, it asks again only if the use grows, or if a kill has not freed enough. */
static void ask_killer(struct memory *memory, uint64_t needed, bool still)
{
    if (memory->lowest > 0 && needed < memory->lowest + memory->headroom / 4 &&
        !(memory->killed && still)) {
        memory->lowest = SMALLER(memory->lowest, needed);
        return;
    }
    memory->lowest = needed;
    memory->killed = false;
    memory->killer = KILLER_BUSY;
    fd_write_all(memory->requests, "", 1);
}

static void move_alarm(struct memory *memory, uint64_t level)
{
    if (level != memory->alarm_level)
        cgroup_move_alarm(cgroup_of(memory), level);
    memory->alarm_level = level;
}

static int on_alarm(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct memory *memory = context;
    cgroup_clear_alarm(fd);
    if (sd_event_source_get_enabled(memory->timer, NULL) == 0)
        memory_look(memory->sandbox);
    return 0;
}

static int open_alarm(struct memory *memory, struct error *err)
{
    uint64_t limit = memory->limit, step = memory->headroom / 4;
    /* The cache of files counts towards a level, so one at the limit can come too early. */
    const uint64_t late[ALARM_LEVELS] = { limit, limit + step, limit + 2 * step, limit + 3 * step };
    const uint64_t early[ALARM_LEVELS] = { limit / 2 };
    uint32_t events;
    CLOSED int alarm =
        cgroup_open_alarm(cgroup_of(memory), memory->wants_killer ? late : early, &events, err);
    if (alarm < 0)
        return alarm;
    memory->alarm = sd_event_source_disable_unref(memory->alarm);
    int r = sd_event_add_io(memory->sandbox->monitor.event, &memory->alarm, alarm, events, on_alarm,
                            memory);
    if (r < 0)
        return fail_code(err, r, "cannot watch the sandbox's memory");
    sd_event_source_set_io_fd_own(memory->alarm, true);
    fd_take(&alarm);
    return 0;
}

void memory_look(struct sandbox *sandbox)
{
    struct memory *memory = sandbox->memory;
    if (!memory || !memory->alarm || *sandbox->monitor.reason != REASON_NONE)
        return;
    if (!memory->wants_killer) {
        struct error err;
        /* A little under the alarm's level, since v2 reclaims down to that. */
        if (cgroup_read_memory(cgroup_of(memory)) < memory->limit / 16 * 7) {
            move_alarm(memory, memory->limit / 2);
            return;
        }
        memory->wants_killer = true;
        if (open_alarm(memory, &err) < 0)
            monitor_stop(&sandbox->monitor, REASON_ERROR, err.text);
    }

    uint64_t now = clock_boot_usec(), allowed = find_allowance(memory);
    uint64_t needed = cgroup_read_needed_memory(cgroup_of(memory));
    enum phase phase = sandbox->monitor.phase;
    if (LARGER(needed, memory->needed) - SMALLER(needed, memory->needed) >= MIB ||
        phase < PHASE_RUNNING) {
        memory->needed = needed;
        memory->changed = now;
    }
    bool still = now > memory->changed + STILL_USEC;
    if (phase == PHASE_RUNNING && memory->killer == KILLER_ABSENT &&
        now > memory->killer_started + RESTART_USEC)
        start_killer(memory);
    if (memory->killer == KILLER_READY && needed <= allowed)
        memory->lowest = 0;
    else if (memory->killer == KILLER_READY && phase == PHASE_RUNNING)
        ask_killer(memory, needed, still);

    /* Past its level, v2 would slow the killer as much as the workload. */
    move_alarm(memory, needed <= allowed ? allowed
                       : still           ? needed + memory->headroom / 8
                                         : memory->limit + memory->headroom);
    bool again = !still && phase >= PHASE_CREATED;
    sd_event_source_set_time(memory->timer, now + LOOK_USEC);
    sd_event_source_set_enabled(memory->timer, again ? SD_EVENT_ONESHOT : SD_EVENT_OFF);
}

void memory_dismiss_killer(struct sandbox *sandbox)
{
    struct memory *memory = sandbox->memory;
    if (!memory || memory->killer == KILLER_ABSENT)
        return;
    memory->killer = KILLER_BUSY;
    memory->killer_started = 0;
    fd_close(&memory->requests);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct memory *memory = context;
    if (memory->sandbox->monitor.phase >= PHASE_STARTING)
        memory_look(memory->sandbox);
    return 0;
}

int memory_follow_limit(struct sandbox *sandbox, struct error *err)
{
    ARENA(arena);
    struct memory *memory = sandbox->memory;
    struct cgroup tightest;
    if (!memory)
        return 0;
    uint64_t limit = sandbox->monitor.state->ledger->memory, headroom = cgroup_headroom(limit);
    int r = cgroup_set_memory(cgroup_of(memory), limit + headroom, err);
    if (r < 0)
        return r;
    /* Under a parent with a limit, such as a pod's, the headroom has to come out of that. */
    uint64_t ceiling = cgroup_find_memory_ceiling(&arena, cgroup_of(memory), &tightest);
    memory->headroom = SMALLER(headroom, ceiling / 2);
    memory->limit = SMALLER(limit, ceiling - memory->headroom);
    memory->alarm_level = 0;
    fit_scratch(memory);
    r = open_alarm(memory, err);
    memory->changed = clock_boot_usec();
    memory_look(sandbox);
    return r;
}

int memory_watch(struct sandbox *sandbox, struct error *err)
{
    const struct monitor *monitor = &sandbox->monitor;
    if (!monitor->profile->kill_largest_process)
        return 0;
    struct memory *memory = sandbox->memory = arena_new(monitor->state->arena, struct memory);
    *memory = (struct memory){ sandbox, .requests = -1 };
    int r = sd_event_add_time(monitor->event, &memory->timer, CLOCK_BOOTTIME, 0, USEC_PER_MS,
                              on_timer, memory);
    if (r < 0)
        return fail_code(err, r, "cannot watch the sandbox's memory");
    /* gVisor tells the guest that it has as much memory as the hard limit is at the boot. */
    return cgroup_set_memory(cgroup_of(memory), monitor->state->ledger->memory, err);
}
