/* The members and execs of a sandbox, as its monitor knows them.
 *
 * Their own monitors stay outside the sandbox's pid namespace, so that they can still say why it
 * ended. Each keeps a connection here, and if that drops, its workload is ended. On it they are
 * told
 * {"notice"}, {"denied"}, {"resumed"}, {"evicted"}, {"failed"}, and for an exec {"pid"}, which is
 * its pid in the guest, read from the pipe that came with "attach". */
#include <inttypes.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/units.h"
#include "shim/control.h"
#include "shim/monitor/sandbox.h"
#include "shim/record.h"

/* An engine's probe is an exec like any other, and must not fail because limits.execs is full. So
 * an exec may then take a spare place: for the longer time, or for the shorter if a new one needs
 * it, or until an ordinary place comes free. */
#define SPARE_MOST_USEC (10 * USEC_PER_SEC)
#define SPARE_LEAST_USEC USEC_PER_SEC
/* Longer than an exec's monitor gives its reader, and shorter than `delete` gives us. */
#define EXECS_END_USEC (3 * USEC_PER_SEC)

enum {
    SPARE_PLACES = 8
};

struct attached {
    struct attached *next;
    struct sandbox *sandbox;
    struct peer *peer; /* NULL once its monitor has gone */
    struct arena arena;
    const char *member, *exec;

    sd_event_source *pid_pipe; /* until the pid has come, or cannot any more */
    pid_t pid;
    bool doomed; /* it is to be ended as soon as that can be done */

    uint64_t spare_since;         /* 0 in an ordinary place */
    sd_event_source *spare_timer; /* until it is evicted */
};

static void tell(const struct attached *attached, const char *key, const char *text)
{
    ARENA(arena);
    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_string(message, key, text);
    if (attached->peer)
        message_send(attached->peer->socket, message, NULL);
}

void attached_tell_all(const struct sandbox *sandbox, const char *key, const char *text)
{
    for (const struct attached *attached = sandbox->attached; attached; attached = attached->next)
        tell(attached, key, text);
}

void attached_send_all(const struct sandbox *sandbox, const struct json *message)
{
    for (const struct attached *attached = sandbox->attached; attached; attached = attached->next)
        if (attached->peer)
            message_send(attached->peer->socket, message, NULL);
}

void attached_give_notice(const struct sandbox *sandbox, bool execs, const char *text)
{
    for (const struct attached *attached = sandbox->attached; attached; attached = attached->next)
        if (execs == (attached->exec != NULL))
            tell(attached, "notice", text);
}

struct occupancy {
    uint64_t ordinary, spare;
    struct attached *waiting; /* the one that has been in a spare place for longest */
};

static struct occupancy count_places(const struct sandbox *sandbox)
{
    struct occupancy places = { 0 };
    for (struct attached *one = sandbox->attached; one; one = one->next) {
        places.ordinary += one->exec && one->spare_since == 0;
        places.spare += one->spare_since > 0;
        if (one->spare_timer) /* the newest comes first */
            places.waiting = one;
    }
    return places;
}

static void evict(struct attached *attached)
{
    tell(attached, "evicted",
         arena_printf(&attached->arena,
                      "ended this exec: %" PRIu64
                      " others were running already, and past that only "
                      "short ones fit (an operator can raise limits.execs)",
                      attached->sandbox->monitor.profile->limits.execs));
    attached->spare_timer = sd_event_source_disable_unref(attached->spare_timer);
}

static int on_spare_timeout(UNUSED sd_event_source *source, UNUSED uint64_t now, void *context)
{
    evict(context);
    return 0;
}

/* One that is being evicted keeps its place until it has gone, so at most twice SPARE_PLACES run.
 */
static bool take_spare_place(struct attached *attached, const struct occupancy *places)
{
    uint64_t now = clock_boot_usec();
    if (places->spare >= SPARE_PLACES) {
        if (places->spare >= 2 * (uint64_t)SPARE_PLACES || !places->waiting ||
            now < places->waiting->spare_since + SPARE_LEAST_USEC)
            return false;
        evict(places->waiting);
    }
    attached->spare_since = now;
    return sd_event_add_time(attached->sandbox->monitor.event, &attached->spare_timer,
                             CLOCK_BOOTTIME, now + SPARE_MOST_USEC, 0, on_spare_timeout,
                             attached) >= 0;
}

static void forget(struct attached *attached)
{
    struct sandbox *sandbox = attached->sandbox;
    struct attached **link = &sandbox->attached;
    while (*link != attached)
        link = &(*link)->next;
    *link = attached->next;
    if (attached->peer)
        attached->peer->attached = NULL;
    sd_event_source_disable_unref(attached->spare_timer);
    sd_event_source_disable_unref(attached->pid_pipe);
    arena_free(&attached->arena);
    free(attached);

    struct occupancy places = count_places(sandbox);
    if (places.waiting && places.ordinary < sandbox->monitor.profile->limits.execs) {
        places.waiting->spare_timer = sd_event_source_disable_unref(places.waiting->spare_timer);
        places.waiting->spare_since = 0;
    }
}

/* Ends it if it is doomed and the time has come, and forgets it if nothing more is to be done. */
static void advance(struct attached *attached)
{
    struct monitor *monitor = &attached->sandbox->monitor;
    if (attached->doomed && (attached->pid_pipe || monitor->phase == PHASE_PAUSED))
        return;
    if (attached->doomed && monitor->phase == PHASE_RUNNING &&
        (attached->pid > 0 || !attached->exec))
        end_process(monitor, attached->member, attached->pid);
    if (attached->doomed)
        attached->pid = 0;
    attached->doomed = false;
    if (!attached->peer)
        forget(attached);
}

/* The pid is written in one piece. From the agent, it is the workload's word. */
static int on_pid(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *context)
{
    ARENA(arena);
    struct attached *attached = context;
    char text[16] = "";
    uint64_t pid;
    if (read(fd, text, sizeof(text) - 1) > 0 && parse_uint(text, &pid) && pid <= INT32_MAX)
        attached->pid = (pid_t)pid;
    attached->pid_pipe = sd_event_source_disable_unref(attached->pid_pipe);

    struct json *message = json_new(&arena, JSON_OBJECT);
    json_add_int(message, "pid", attached->pid);
    if (attached->peer && attached->pid > 0)
        message_send(attached->peer->socket, message, NULL);
    advance(attached);
    return 0;
}

static int watch_pid(struct attached *attached, struct fd_list *fds, struct error *err)
{
    int r = fds->count == 0 ? -EBADF : fd_set_nonblocking(fds->fds[0]);
    if (r >= 0)
        r = sd_event_add_io(attached->sandbox->monitor.event, &attached->pid_pipe, fds->fds[0],
                            EPOLLIN, on_pid, attached);
    if (r < 0)
        return fail_code(err, r, "cannot watch the exec");
    sd_event_source_set_io_fd_own(attached->pid_pipe, true);
    fds->fds[0] = -1;
    return 0;
}

static const char *keep_name(struct attached *attached, const struct json *message, const char *key)
{
    const char *name = json_get_string(message, key);
    return name ? arena_strdup(&attached->arena, name) : NULL;
}

int attached_add(const struct request *request, struct error *err)
{
    struct sandbox *sandbox = sandbox_of(request->monitor);
    if (request->peer->attached || *request->monitor->reason != REASON_NONE)
        return fail(err, -ESRCH, NOT_RUNNING);
    struct occupancy places = count_places(sandbox);
    struct attached *attached = must_calloc(1, sizeof(*attached));
    *attached = (struct attached){ sandbox->attached, sandbox, request->peer };
    attached->member = keep_name(attached, request->message, "member");
    attached->exec = keep_name(attached, request->message, "exec");
    sandbox->attached = request->peer->attached = attached;
    if (!attached->exec)
        return 0;

    uint64_t limit = request->monitor->profile->limits.execs;
    int r = watch_pid(attached, request->fds, err);
    if (r >= 0 && places.ordinary >= limit &&
        !(limit > 0 && json_get_bool(request->message, "spare") &&
          take_spare_place(attached, &places)))
        r = fail(err, -EAGAIN,
                 "%" PRIu64 " execs are running already (an operator can raise limits.execs)",
                 places.ordinary + places.spare);
    if (r < 0)
        forget(attached);
    else
        network_begin_exec(sandbox->network, json_get_bool(request->message, "call"));
    return r;
}

int attached_run(const struct request *request, struct error *err)
{
    if (!request->monitor->uses_agent)
        return fail(err, -ENOTSUP, "this sandbox has no agent");
    int r = parked_run(sandbox_of(request->monitor), request->fds, false, err);
    if (r < 0 && request->peer->attached)
        tell(request->peer->attached, "failed", err->text);
    return r;
}

/* What a pod asked for as a whole, such as hostNetwork, is said in each member's log, since nobody
 * reads the pause container's. */
int attached_tell_of_pod(const struct request *request, UNUSED struct error *err)
{
    ARENA(arena);
    const struct plan *plan = sandbox_of(request->monitor)->plan;
    for (const struct change *change = plan->changes; change; change = change->next)
        if (change->asked && request->peer->attached)
            tell(request->peer->attached, "notice", change_describe(&arena, change));
    return 0;
}

int attached_end(const struct request *request, UNUSED struct error *err)
{
    struct attached *attached = request->peer->attached;
    if (attached && attached->exec) {
        attached->doomed = true;
        advance(attached);
    }
    return 0;
}

int attached_remove(const struct request *request, UNUSED struct error *err)
{
    struct attached *attached = request->peer->attached;
    if (attached) {
        request->peer->attached = NULL;
        attached->peer = NULL;
        advance(attached);
    }
    return 0;
}

void attached_lose(struct attached *attached)
{
    if (attached->exec)
        record_lost_exec(attached->sandbox->monitor.state, attached->member, attached->exec);
    attached->peer = NULL;
    attached->doomed = true;
    advance(attached);
}

void attached_resume(struct sandbox *sandbox)
{
    attached_tell_all(sandbox, "resumed", "");
    for (struct attached *attached = sandbox->attached, *next; attached; attached = next) {
        next = attached->next;
        advance(attached);
    }
}

void attached_await_execs(const struct sandbox *sandbox)
{
    uint64_t deadline = clock_boot_usec() + EXECS_END_USEC;
    for (const struct attached *one = sandbox->attached; one; one = one->next) {
        uint64_t left = deadline - SMALLER(deadline, clock_boot_usec());
        if (one->exec && one->peer)
            fd_wait(one->peer->socket, POLLHUP, (int)(left / USEC_PER_MS));
    }
}
