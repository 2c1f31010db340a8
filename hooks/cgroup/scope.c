#include "hooks/cgroup/scope.h"

#include <stdio.h>
#include <systemd/sd-bus.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "hooks/cgroup/files.h"

#define SERVICE "org.freedesktop.systemd1"
#define OBJECT "/org/freedesktop/systemd1"
#define MANAGER "org.freedesktop.systemd1.Manager"
#define TIMEOUT_USEC (60 * USEC_PER_SEC)
#define STOP_TIMEOUT_USEC (2 * USEC_PER_SEC)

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

static int request_open(struct bus_call *request, const char *method)
{
    int r = sd_bus_open_system(&request->bus);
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

static int append_limits(sd_bus_message *call, const struct cgroup_limits *limits)
{
    int r = append_number(call, "MemoryMax", limits->memory);
    if (r >= 0)
        r = append_number(call, "TasksMax", limits->tasks);
    if (r >= 0)
        r = append_number(call, "CPUQuotaPerSecUSec",
                          cgroup_cpu_quota(limits->cpus) * (USEC_PER_SEC / CPU_PERIOD_USEC));
    if (r >= 0 && cgroup_is_v2())
        r = append_number(call, "MemorySwapMax", 0);
    if (r >= 0 && limits->shares > 0)
        r = append_number(call, "CPUWeight", cgroup_cpu_weight(limits));
    return r < 0 ? r : sd_bus_message_close_container(call);
}

static int append_scope(sd_bus_message *call, const struct cgroup *cgroup, pid_t pid,
                        uint64_t lifetime)
{
    int r =
        sd_bus_message_append(call, "(sv)(sv)(sv)(sv)(sv)", "Description", "s", "runmoat sandbox",
                              "Slice", "s", cgroup->slice, "Delegate", "b", 1, "CollectMode", "s",
                              "inactive-or-failed", "PIDs", "au", 1, (uint32_t)pid);
    if (r >= 0)
        r = append_number(call, "RuntimeMaxUSec", lifetime);
    return r < 0 ? r : append_number(call, "TimeoutStopUSec", STOP_TIMEOUT_USEC);
}

int scope_start(const struct cgroup *cgroup, const struct cgroup_limits *limits, pid_t pid,
                uint64_t lifetime, struct error *err)
{
    CLEANUP(request_free) struct bus_call request = { .unit = cgroup->unit };
    int r = request_open(&request, "StartTransientUnit");
    if (r >= 0)
        r = sd_bus_message_append(request.call, "s", "fail");
    if (r >= 0)
        r = sd_bus_message_open_container(request.call, 'a', "(sv)");
    if (r >= 0)
        r = append_scope(request.call, cgroup, pid, lifetime);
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
