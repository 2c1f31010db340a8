#include "hooks/cgroup/scope.h"

#include <stdio.h>
#include <string.h>
#include <systemd/sd-bus.h>
#include <time.h>

#include "base/clock.h"
#include "base/span.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/cgroup/files.h"

#define SERVICE "org.freedesktop.systemd1"
#define OBJECT "/org/freedesktop/systemd1"
#define MANAGER "org.freedesktop.systemd1.Manager"
#define PRIVATE_ADDRESS "unix:path=/run/systemd/private"
#define TIMEOUT_USEC (60 * USEC_PER_SEC)
#define STOP_TIMEOUT_USEC (2 * USEC_PER_SEC)
#define TIMER_ACCURACY_USEC USEC_PER_SEC

/* One method call on the manager, and the job that it may start. */
struct bus_call {
    const char *unit;
    sd_bus *bus;
    sd_bus_message *call, *reply;
    sd_bus_error error;
    const char *job;
    char result[32];
};

static void request_free(struct bus_call *request)
{
    sd_bus_error_free(&request->error);
    sd_bus_message_unref(request->call);
    sd_bus_message_unref(request->reply);
    sd_bus_flush_close_unref(request->bus);
}

static int on_job_removed(sd_bus_message *message, void *context, UNUSED sd_bus_error *error)
{
    struct bus_call *request = context;
    uint32_t id;
    const char *job, *unit, *result;
    if (sd_bus_message_read(message, "uoss", &id, &job, &unit, &result) >= 0 &&
        text_is(job, request->job))
        snprintf(request->result, sizeof(request->result), "%s", result);
    return 0;
}

/* A host with no D-Bus daemon, such as a node of kind, still has systemd's own socket. That is
 * second choice, since there systemd sends every unit's signals unasked. */
static int connect_to_systemd(sd_bus **bus)
{
    int r = sd_bus_open_system(bus);
    if (r != -ENOENT && r != -ECONNREFUSED)
        return r;
    r = sd_bus_new(bus);
    if (r >= 0)
        r = sd_bus_set_address(*bus, PRIVATE_ADDRESS);
    return r < 0 ? r : sd_bus_start(*bus);
}

static int request_open(struct bus_call *request, const char *method)
{
    int r = connect_to_systemd(&request->bus);
    if (r >= 0)
        r = sd_bus_match_signal_async(request->bus, NULL, SERVICE, OBJECT, MANAGER, "JobRemoved",
                                      on_job_removed, NULL, request);
    if (r >= 0)
        r = sd_bus_message_new_method_call(request->bus, &request->call, SERVICE, OBJECT, MANAGER,
                                           method);
    return r < 0 ? r : sd_bus_message_append(request->call, "s", request->unit);
}

static int request_send(struct bus_call *request)
{
    return sd_bus_call(request->bus, request->call, TIMEOUT_USEC, &request->error, &request->reply);
}

static int request_await_job(struct bus_call *request)
{
    uint64_t deadline = clock_boot_usec() + TIMEOUT_USEC;
    int r = sd_bus_message_read(request->reply, "o", &request->job);
    while (r >= 0 && !request->result[0]) {
        r = sd_bus_process(request->bus, NULL);
        if (r == 0 && !request->result[0])
            r = clock_boot_usec() > deadline ? -ETIMEDOUT : sd_bus_wait(request->bus, USEC_PER_SEC);
    }
    return r < 0 || text_is(request->result, "done") ? r : -ECANCELED;
}

static int request_result(const struct bus_call *request, int r, const char *verb,
                          struct error *err)
{
    if (r >= 0)
        return 0;
    const char *why = request->error.message ? request->error.message : request->result;
    return fail(err, r, "systemd did not %s %s: %s", verb, request->unit,
                why[0] ? why : error_describe(r));
}

static int append_number(sd_bus_message *call, const char *name, uint64_t value)
{
    return sd_bus_message_append(call, "(sv)", name, "t", value);
}

int scope_cpu_mask(const char *list, uint8_t mask[CPU_MASK_SIZE])
{
    uint64_t size = 0, first, last;
    memset(mask, 0, CPU_MASK_SIZE);
    for (struct span rest = span_of_text(list), range; span_take_field(&rest, ',', &range);) {
        if (range.size == 0)
            continue;
        if (!span_take_decimal(&range, &first))
            return -EINVAL;
        last = first;
        if ((span_accept(&range, "-") && !span_take_decimal(&range, &last)) || range.size > 0 ||
            first > last || last / 8 >= CPU_MASK_SIZE)
            return -EINVAL;
        for (uint64_t cpu = first; cpu <= last; cpu++)
            mask[cpu / 8] |= 1U << (cpu % 8);
        size = LARGER(size, last / 8 + 1);
    }
    return (int)size;
}

static int append_cpuset(sd_bus_message *call, const char *list)
{
    uint8_t mask[CPU_MASK_SIZE];
    int size = scope_cpu_mask(list, mask);
    int r = size < 0 ? size : sd_bus_message_open_container(call, 'r', "sv");
    if (r >= 0)
        r = sd_bus_message_append(call, "s", "AllowedCPUs");
    if (r >= 0)
        r = sd_bus_message_open_container(call, 'v', "ay");
    if (r >= 0)
        r = sd_bus_message_append_array(call, 'y', mask, (size_t)size);
    for (int depth = 2; r >= 0 && depth > 0; depth--)
        r = sd_bus_message_close_container(call);
    return r;
}

static int append_limits(sd_bus_message *call, const struct cgroup_limits *limits)
{
    int r = append_number(call, "MemoryMax", limits->memory + limits->headroom);
    /* Or a reload of systemd would switch the alarm off. */
    if (r >= 0 && limits->headroom > 0 && cgroup_is_v2())
        r = append_number(call, "MemoryHigh", limits->memory);
    if (r >= 0)
        r = append_number(call, "TasksMax", limits->tasks);
    if (r >= 0)
        r = append_number(call, "CPUQuotaPerSecUSec",
                          cgroup_cpu_quota(limits->cpus) * (USEC_PER_SEC / CPU_PERIOD_USEC));
    if (r >= 0 && cgroup_is_v2())
        r = append_number(call, "MemorySwapMax", 0);
    if (r >= 0 && limits->shares > 0)
        r = cgroup_is_v2() ? append_number(call, "CPUWeight", cgroup_cpu_weight(limits))
                           : append_number(call, "CPUShares", cgroup_cpu_shares(limits));
    /* On v1 systemd leaves that hierarchy alone. */
    if (r >= 0 && limits->cpuset && cgroup_is_v2())
        r = append_cpuset(call, limits->cpuset);
    return r < 0 ? r : sd_bus_message_close_container(call);
}

static int append_scope(sd_bus_message *call, const struct cgroup *cgroup, pid_t pid)
{
    int r =
        sd_bus_message_append(call, "(sv)(sv)(sv)(sv)(sv)", "Description", "s", "runmoat sandbox",
                              "Slice", "s", cgroup->slice, "Delegate", "b", 1, "CollectMode", "s",
                              "inactive-or-failed", "PIDs", "au", 1, (uint32_t)pid);
    return r < 0 ? r : append_number(call, "TimeoutStopUSec", STOP_TIMEOUT_USEC);
}

int scope_start(const struct cgroup *cgroup, const struct cgroup_limits *limits, pid_t pid,
                struct error *err)
{
    CLEANUP(request_free) struct bus_call request = { .unit = cgroup->unit };
    int r = request_open(&request, "StartTransientUnit");
    if (r >= 0)
        r = sd_bus_message_append(request.call, "s", "fail");
    if (r >= 0)
        r = sd_bus_message_open_container(request.call, 'a', "(sv)");
    if (r >= 0)
        r = append_scope(request.call, cgroup, pid);
    if (r >= 0)
        r = append_limits(request.call, limits);
    if (r >= 0)
        r = sd_bus_message_append(request.call, "a(sa(sv))", 0);
    if (r >= 0)
        r = request_send(&request);
    if (r >= 0)
        r = request_await_job(&request);
    if (sd_bus_error_has_name(&request.error, SERVICE ".UnitExists"))
        r = -EBUSY;
    return request_result(&request, r, "start", err);
}

/* A running scope's RuntimeMaxUSec cannot be set, so its deadline is two more transient units:
 *
 *     NAME-deadline.timer     is bound to the scope, and so goes when that does
 *     NAME-deadline.service   does nothing, but conflicts with the scope, so starting it stops that
 *
 * systemd forgets both once the timer has stopped. */
static int append_deadline_unit(sd_bus_message *call, const char *description)
{
    int r = sd_bus_message_open_container(call, 'a', "(sv)");
    if (r < 0)
        return r;
    return sd_bus_message_append(call, "(sv)(sv)(sv)(sv)", "Description", "s", description,
                                 "DefaultDependencies", "b", 0, "IgnoreOnIsolate", "b", 1,
                                 "CollectMode", "s", "inactive-or-failed");
}

static int append_timer(sd_bus_message *call, const char *scope, uint64_t since_startup)
{
    int r = append_deadline_unit(call, "runmoat sandbox's deadline");
    if (r >= 0)
        r = sd_bus_message_append(call, "(sv)(sv)(sv)", "BindsTo", "as", 1, scope, "After", "as", 1,
                                  scope, "TimersMonotonic", "a(st)", 1, "OnStartupSec",
                                  since_startup);
    if (r >= 0)
        r = append_number(call, "AccuracyUSec", TIMER_ACCURACY_USEC);
    return r < 0 ? r : sd_bus_message_close_container(call);
}

static int append_stopper(sd_bus_message *call, const char *service, const char *scope)
{
    int r = sd_bus_message_open_container(call, 'a', "(sa(sv))");
    if (r >= 0)
        r = sd_bus_message_open_container(call, 'r', "sa(sv)");
    if (r >= 0)
        r = sd_bus_message_append(call, "s", service);
    if (r >= 0)
        r = append_deadline_unit(call, "Stop a runmoat sandbox that is past its time limit");
    if (r >= 0)
        r = sd_bus_message_append(call, "(sv)(sv)(sv)", "Type", "s", "oneshot", "Conflicts", "as",
                                  1, scope, "ExecStart", "a(sasb)", 1, "/bin/true", 1, "true", 1);
    for (int depth = 3; r >= 0 && depth > 0; depth--)
        r = sd_bus_message_close_container(call);
    return r;
}

/* A timer that counts from its own start begins again at each reload of systemd. One that counts
 * from systemd's start does not. */
static int read_time_since_startup(struct bus_call *request, uint64_t *ret)
{
    uint64_t startup;
    struct timespec now;
    int r =
        sd_bus_get_property_trivial(request->bus, SERVICE, OBJECT, MANAGER,
                                    "UserspaceTimestampMonotonic", &request->error, 't', &startup);
    if (r < 0)
        return r;
    if (clock_gettime(CLOCK_MONOTONIC, &now) < 0)
        return negative_errno();
    *ret = (uint64_t)now.tv_sec * USEC_PER_SEC + (uint64_t)now.tv_nsec / 1000 - startup;
    return 0;
}

/* Whether the unit is a timer that will go off. */
static bool is_waiting(const struct bus_call *request)
{
    FREED char *object = NULL;
    FREED char *state = NULL;
    return sd_bus_path_encode(OBJECT "/unit", request->unit, &object) >= 0 &&
           sd_bus_get_property_string(request->bus, SERVICE, object, SERVICE ".Unit", "SubState",
                                      NULL, &state) >= 0 &&
           text_is(state, "waiting");
}

int scope_set_deadline(const struct cgroup *cgroup, uint64_t usec_from_now, struct error *err)
{
    ARENA(arena);
    const char *scope = cgroup->unit;
    int stem = (int)(strlen(scope) - strlen(".scope"));
    const char *service = arena_printf(&arena, "%.*s-deadline.service", stem, scope);
    CLEANUP(request_free)
    struct bus_call request = { .unit = arena_printf(&arena, "%.*s-deadline.timer", stem, scope) };
    uint64_t now = 0;
    int r = request_open(&request, "StartTransientUnit");
    if (r >= 0)
        r = read_time_since_startup(&request, &now);
    if (r >= 0)
        r = sd_bus_message_append(request.call, "s", "fail");
    if (r >= 0)
        r = append_timer(request.call, scope, now + usec_from_now);
    if (r >= 0)
        r = append_stopper(request.call, service, scope);
    if (r >= 0)
        r = request_send(&request);
    if (r >= 0)
        r = request_await_job(&request);
    if (sd_bus_error_has_name(&request.error, SERVICE ".UnitExists") && is_waiting(&request))
        return 0;
    return request_result(&request, r, "start", err);
}

int scope_update(const struct cgroup *cgroup, const struct cgroup_limits *limits, struct error *err)
{
    CLEANUP(request_free) struct bus_call request = { .unit = cgroup->unit };
    int r = request_open(&request, "SetUnitProperties");
    if (r >= 0)
        r = sd_bus_message_append(request.call, "b", 1);
    if (r >= 0)
        r = sd_bus_message_open_container(request.call, 'a', "(sv)");
    if (r >= 0)
        r = append_limits(request.call, limits);
    if (r >= 0)
        r = request_send(&request);
    return request_result(&request, r, "update", err);
}

int scope_stop(const struct cgroup *cgroup, struct error *err)
{
    CLEANUP(request_free) struct bus_call request = { .unit = cgroup->unit };
    int r = request_open(&request, "StopUnit");
    if (r >= 0)
        r = sd_bus_message_append(request.call, "s", "replace");
    if (r >= 0)
        r = request_send(&request);
    /* systemd collects a scope by itself once it is empty. */
    if (sd_bus_error_has_name(&request.error, SERVICE ".NoSuchUnit"))
        return 0;
    if (r >= 0)
        r = request_await_job(&request);
    return request_result(&request, r, "stop", err);
}
