/* The process limit is gVisor's to enforce, and it only fails the fork. This says why. */
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "shim/monitor/sandbox.h"
#include "shim/monitor/verdict.h"
#include "shim/record.h"
#include "shim/runsc/trace.h"

/* A fork bomb fails thousands of times a second. */
#define QUIET_USEC (20 * USEC_PER_MS)

enum {
    MESSAGE_MAX = 512
};

struct forks {
    struct sandbox *sandbox;
    uint64_t quiet_until; /* 0 until the limit is first reached */
};

static void report(struct forks *forks)
{
    ARENA(arena);
    struct monitor *monitor = &forks->sandbox->monitor;
    struct formatted limit = format_count(forks->sandbox->plan->limits.processes);
    if (forks->quiet_until == 0) {
        struct json *fields = json_new(&arena, JSON_OBJECT);
        json_add_string(fields, "limit", "processes");
        json_add_string(fields, "value", limit.text);
        record_event(monitor->state, "limit", fields);
    }
    forks->quiet_until = clock_boot_usec() + QUIET_USEC;

    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_printf(message, "forks", "process limit of %s reached; a fork failed (%s)", limit.text,
                    verdict_remedy(&arena, monitor, "processes"));
    verdict_hear_of_limit(monitor, message);
    attached_send_all(forks->sandbox, message);
}

static int on_fork(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct forks *forks = context;
    bool refused = false;
    uint8_t message[MESSAGE_MAX];
    ssize_t size = 1;
    /* More than the socket holds, so that no end overtakes a failure, but not without end. */
    for (int count = 0; count < 1024 && (size = read(fd, message, sizeof(message))) > 0; count++)
        refused |= trace_is_refused_fork(span_of(message, (size_t)size));
    if (size == 0 || (size < 0 && errno != EAGAIN))
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    if (refused && clock_boot_usec() >= forks->quiet_until)
        report(forks);
    return 0;
}

static int on_connection(sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    struct sandbox *sandbox = ((struct forks *)context)->sandbox;
    struct error err;
    int r = trace_accept(fd);
    if (r >= 0)
        r = sd_event_add_io(sandbox->monitor.event, NULL, r, EPOLLIN, on_fork, context);
    if (r < 0)
        boot_fail(sandbox, fail_code(&err, r, "cannot take gVisor's trace"), &err);
    sd_event_source_disable_unref(source);
    close(fd);
    return 0;
}

int forks_watch(struct sandbox *sandbox, struct error *err)
{
    struct forks *forks = arena_new(sandbox->monitor.state->arena, struct forks);
    sd_event_source *source;
    forks->sandbox = sandbox;
    int listener = trace_listen(err);
    if (listener < 0)
        return listener;
    int r =
        sd_event_add_io(sandbox->monitor.event, &source, listener, EPOLLIN, on_connection, forks);
    return r < 0 ? fail_code(err, r, "cannot watch gVisor's trace") : 0;
}
