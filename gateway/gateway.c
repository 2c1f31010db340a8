#include "gateway/gateway.h"

#include <malloc.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "gateway/confine.h"
#include "gateway/monitor.h"
#include "gateway/names.h"
#include "gateway/report.h"
#include "gateway/resolver.h"
#include "gateway/services.h"
#include "gateway/settings.h"
#include "gateway/sockets.h"

/* For what the workload wrote just before it exited. */
#define STOP_GRACE (100 * USEC_PER_MS)

static void fill_budgets(struct gateway *gateway)
{
    gateway->send_budget = gateway->policy->limits.sent;
    gateway->lookup_budget = gateway->policy->limits.lookups;
}

bool gateway_count_lookup(struct gateway *gateway)
{
    gateway->totals.lookups++;
    if (gateway->lookup_budget == 0)
        return false;
    gateway->lookup_budget--;
    return true;
}

static void refill_budgets(void *argument)
{
    struct gateway *gateway = argument;
    while (task_wait(NULL, clock_boot_usec() + gateway->policy->limits.refill) == -ETIMEDOUT) {
        fill_budgets(gateway);
        report_refill(gateway);
    }
}

static int prepare(struct gateway *gateway, struct arena *arena, struct error *err)
{
    struct settings settings;
    int r = settings_read(arena, &settings, err);
    if (r < 0)
        return r;
    gateway->profile = settings.profile;
    gateway->policy = &gateway->profile.network;
    fill_budgets(gateway);
    gateway->names = names_new(arena);
    gateway->report = report_new(arena, gateway->policy);

    r = tasks_init();
    if (r < 0)
        return fail_code(err, r, "cannot make its event loop");
    r = monitor_open(gateway, arena, err);
    if (r >= 0)
        r = resolver_new(gateway, arena, err);
    if (r >= 0 && gateway->profile.brokers.count > 0)
        r = gateway->broker_service ? gateway->broker_service->prepare(gateway, arena, err)
                                    : fail(err, -EINVAL, "this program serves no brokers");
    return r < 0 ? r : confine(settings.user, CONFINE_GATEWAY, err);
}

static int start(struct gateway *gateway)
{
    CLEANUP(fd_list_close) struct fd_list files = { 0 };
    int r = monitor_await_start(gateway, &files);
    if (r >= 0)
        r = resolver_configure(gateway, &files);
    if (r >= 0)
        r = names_open(gateway->names, &files.fds[START_FD_NAMES]);
    if (r < 0)
        return r;
    sockets_watch_dialler();
    task_start(serve_rejects, gateway, NULL);
    task_start(serve_dns_datagrams, gateway, NULL);
    if (gateway->policy->limits.refill > 0)
        task_start(refill_budgets, gateway, NULL);
    start_listeners(gateway);
    return 0;
}

static void live(void *argument)
{
    struct gateway *gateway = argument;
    if (start(gateway) < 0)
        return;
    malloc_trim(0);
    monitor_serve(gateway);

    uint64_t deadline = clock_boot_usec() + STOP_GRACE;
    while (gateway->open_connections > 0 && task_wait(&gateway->connection_closed, deadline) >= 0)
        continue;
    tasks_cancel();
}

int gateway_run(const struct broker_service *service)
{
    if (!settings_begin())
        return 2;
    ARENA(arena);
    struct gateway gateway = { .broker_service = service };
    struct error err;
    if (prepare(&gateway, &arena, &err) < 0) {
        settings_report_failure(&err);
        return 1;
    }
    monitor_send_text("ready", NULL, NULL);
    task_start(live, &gateway, NULL);
    int r = tasks_run();
    report_totals(&gateway);
    return r < 0;
}
