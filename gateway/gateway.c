#include "gateway/gateway.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "gateway/confine.h"
#include "gateway/monitor.h"
#include "gateway/names.h"
#include "gateway/report.h"
#include "gateway/resolver.h"
#include "gateway/services.h"

/* For what the workload wrote just before it exited. */
#define STOP_GRACE (100 * USEC_PER_MS)

static int read_settings(struct gateway *gateway, struct arena *arena, uid_t *ret_user,
                         struct error *err)
{
    BUFFER(text);
    struct json *settings;
    CLOSED int fd = GATEWAY_FD_SETTINGS;
    int r = fd_read_all(fd, 16 * MIB, &text);
    if (r < 0)
        return fail_code(err, r, "cannot read its settings");
    r = json_parse(arena, span_of(text.data, text.size), &settings, err);
    if (r < 0)
        return r;
    *ret_user = (uid_t)json_get_uint(settings, "user", 0);
    if (*ret_user == 0 || !json_get(settings, "profile"))
        return fail(err, -EINVAL, "its settings are not whole");
    return profile_restore(arena, "gateway", json_get(settings, "profile"), &gateway->profile, err);
}

static int prepare(struct gateway *gateway, struct arena *arena, struct error *err)
{
    uid_t user;
    int r = read_settings(gateway, arena, &user, err);
    if (r < 0)
        return r;
    gateway->policy = &gateway->profile.network;
    gateway->send_budget = gateway->policy->limits.sent;
    gateway->names = names_new(arena);
    gateway->report = report_new(arena);

    r = tasks_init();
    if (r < 0)
        return fail_code(err, r, "cannot make its event loop");
    r = monitor_open(gateway, arena, err);
    if (r >= 0)
        r = resolver_new(gateway, arena, err);
    if (r >= 0 && gateway->profile.brokers.count > 0)
        r = gateway->broker_service ? gateway->broker_service->prepare(gateway, arena, err)
                                    : fail(err, -EINVAL, "this program serves no brokers");
    return r < 0 ? r : confine(user, err);
}

static int start(struct gateway *gateway)
{
    CLEANUP(fd_list_close) struct fd_list files = { 0 };
    int r = monitor_await_start(gateway, &files);
    if (r >= 0)
        r = resolver_configure(gateway, &files);
    if (r < 0)
        return r;
    task_start(serve_rejects, gateway, NULL);
    task_start(serve_dns_datagrams, gateway, NULL);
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
    /* Asked for no event, poll reports only a descriptor that is not open, or has hung up. */
    if (fd_wait(GATEWAY_FD_CONTROL, 0, 0) != 0) {
        fputs("This is a part of runmoat, which starts it when it is needed.\n", stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    /* A terminal's signals are for the monitor, which then asks for the last reports. */
    signal(SIGINT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);

    ARENA(arena);
    struct gateway gateway = { .broker_service = service };
    struct error err;
    if (prepare(&gateway, &arena, &err) < 0) {
        monitor_send_text("failed", "text", err.text);
        return 1;
    }
    monitor_send_text("ready", NULL, NULL);
    task_start(live, &gateway, NULL);
    int r = tasks_run();
    report_totals(&gateway);
    return r < 0;
}
