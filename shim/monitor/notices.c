#include "shim/monitor/notices.h"

#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/units.h"
#include "shim/monitor/monitor.h"

#define TICK_USEC (50 * USEC_PER_MS)

enum {
    TOLD_MAX = 256,
    PATIENCE_TICKS = 40,
    PHRASE_MAX = 32,
    STATUS_NOT_RUN = 126 /* from here on, it could not be executed or was killed */
};

static bool has_output(const struct monitor *monitor)
{
    return monitor->relay.own->kept > 0;
}

static bool has_ended(const struct monitor *monitor)
{
    return monitor->phase == PHASE_DRAINING && relay_is_done(&monitor->relay);
}

/* An engine copies the two streams side by side. So stdout gets a lead of one tick, from when the
 * engine has taken it. */
static bool is_due(const struct monitor *monitor)
{
    const struct notices *notices = &monitor->notices;
    bool ended = has_ended(monitor);
    if (!has_output(monitor))
        return ended;
    return monitor->relay.terminal || notices->ticks >= PATIENCE_TICKS ||
           (ended && notices->output_taken);
}

static void release(struct monitor *monitor)
{
    struct notices *notices = &monitor->notices;
    struct relay *relay = &monitor->relay;
    notices->timer = sd_event_source_disable_unref(notices->timer);
    /* Merged, it must neither be the first line nor join the last. */
    if (!notices->begun && (!has_output(monitor) || relay->output.mid_line))
        (relay->terminal ? &relay->output : &relay->errors)->mid_line = true;
    notices->begun = true;
    while (notices->held) {
        const char *text = notices->held->text;
        notices->held = notices->held->next;
        relay_notice(relay, text);
    }
}

static int on_tick(sd_event_source *source, UNUSED uint64_t now, void *context)
{
    struct monitor *monitor = context;
    int waiting = 0;
    if (is_due(monitor)) {
        release(monitor);
        return 0;
    }
    ioctl(STDOUT_FILENO, FIONREAD, &waiting);
    monitor->notices.output_taken = waiting == 0;
    monitor->notices.ticks++;
    sd_event_source_set_time_relative(source, TICK_USEC);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* The gateway repeats a denial for each new exec, and those that are running hear that too. */
static void hold(struct monitor *monitor, const char *text)
{
    struct notices *notices = &monitor->notices;
    notices->told = notices->told ?: json_new(monitor->state->arena, JSON_ARRAY);
    JSON_FOREACH(earlier, notices->told)
        if (text_is(earlier->text, text))
            return;
    if (notices->told->count >= TOLD_MAX && monitor->phase < PHASE_DRAINING &&
        *monitor->reason == REASON_NONE)
        return;
    json_add_string(notices->told, NULL, text);
    notices->held = notices->held ?: notices->told->last;
    monitor->relay.on_progress(monitor);
}

void notices_add(struct monitor *monitor, const char *text)
{
    if (!monitor->profile->notices || (monitor->exec && !monitor->profile->notices_in_execs))
        return;
    if (monitor->exec && !monitor->uses_agent)
        hold(monitor, text);
    else
        relay_notice(&monitor->relay, text);
}

/* The bytes are only searched. A match decides nothing but whether to print a fixed line. */
static void search_errors(void *context, struct span bytes)
{
    static const char *const phrases[] = {
        "ermission denied", "peration not permitted", "ead-only file system", "must be root",
        "run as root",      "superuser privilege",
    };
    struct notices *notices = &((struct monitor *)context)->notices;
    struct buffer *last = &notices->last_errors;
    if (notices->was_refused)
        return;
    buffer_append(last, bytes.data, bytes.size);
    for (size_t i = 0; i < LENGTH(phrases); i++)
        notices->was_refused |= !!memmem(last->data, last->size, phrases[i], strlen(phrases[i]));
    buffer_consume(last, last->size - SMALLER(last->size, PHRASE_MAX));
}

void notices_watch_for_refusals(struct monitor *monitor, const struct change *changes)
{
    for (const struct change *change = changes; change; change = change->next)
        if (!monitor->uses_agent && text_is(change->rule, "user") &&
            text_is(change->subject, "uid"))
            monitor->relay.on_errors = search_errors;
}

bool notices_advance(struct monitor *monitor)
{
    struct notices *notices = &monitor->notices;
    bool failed = *monitor->reason == REASON_EXITED && monitor->status > 0 &&
                  monitor->status < STATUS_NOT_RUN;
    if (has_ended(monitor) && failed && notices->was_refused) {
        notices->was_refused = false;
        notices_add(monitor, "it was denied something, and this profile does not let it be root "
                             "(the profiles agent and dev do: --runtime=runmoat-agent)");
    }
    if (notices->held && is_due(monitor))
        release(monitor);
    if (notices->held && has_output(monitor) && !notices->timer &&
        sd_event_add_time(monitor->event, &notices->timer, CLOCK_BOOTTIME,
                          clock_boot_usec() + TICK_USEC, USEC_PER_MS, on_tick, monitor) < 0)
        release(monitor);
    return !notices->held && has_ended(monitor);
}
