/* A monitor stands in for a workload: its pid is the one that the engine knows, it relays the
 * streams and signals, and it exits with the workload's status. There are three kinds, for a
 * sandbox's first container, a pod's member and an exec. This is what they have in common. */
#pragma once

#include <signal.h>

#include "base/message.h"
#include "shim/monitor/relay.h"
#include "shim/state.h"

enum {
    SIGNAL_SENDERS_MAX = 8
};

struct handshake;
struct monitor;

struct monitor_kind {
    /* Passes a signal on to the workload. */
    void (*signal)(struct monitor *monitor, int number);
    /* Sees to it that the workload ends, and that monitor_finish follows. */
    void (*kill)(struct monitor *monitor);
    void (*reaped)(struct monitor *monitor, pid_t pid, int status, bool signalled);
    /* Optional: the part of the set-up that follows entering the view. */
    int (*begin)(struct monitor *monitor, struct error *err);
    /* Runs the loop, and returns the status to exit with. */
    int (*live)(struct monitor *monitor, const struct handshake *handshake);
};

struct monitor {
    const struct monitor_kind *kind;
    const struct state *state;   /* of the container */
    const struct state *sandbox; /* of the sandbox's first container, which may be the same */
    const struct profile *profile;
    const char *exec;  /* an exec's name */
    bool owns_sandbox; /* it is the first container's monitor */
    struct runsc runsc;

    sd_event *event;
    struct relay relay;
    int sandbox_link; /* for the other two kinds: see monitor_attach */

    _Atomic uint32_t *reason;
    uint64_t time_limit;    /* an exec's own, or 0 */
    bool takes_spare_place; /* see server_attach */
    const char *why;        /* the cause, where the reason does not say it all */
    bool bound, orphaned;   /* see shim/monitor/handshake.h */
    bool finishing, finished;
    int status;

    pid_t senders[SIGNAL_SENDERS_MAX];
    uint32_t held_signals; /* sent while it was paused */
    bool parked;           /* see shim/monitor/parked.h */
};

/* SIGCHLD, and the signals that a monitor passes on. */
sigset_t monitor_signals(void);

/* The caller has set the fields above `event`, `reason`, and the relay's terminal and accounts. */
MUST_CHECK int monitor_init(struct monitor *monitor, struct error *err);

/* Connects to the sandbox's monitor, which passes its notices on, and which ends the workload if
 * this process is killed. */
MUST_CHECK int monitor_attach(struct monitor *monitor, struct error *err);

/* Sends it a request, without waiting for the answer. */
void monitor_tell_sandbox(const struct monitor *monitor, const char *request);

void monitor_notice(struct monitor *monitor, const char *format, ...) PRINTF(2, 3);
void monitor_announce_changes(struct monitor *monitor, const struct change *changes);

/* `target` is as for runsc_signal. Does not wait for it to arrive. */
MUST_CHECK int monitor_send_signal(struct monitor *monitor, int number, pid_t target,
                                   struct error *err);
void monitor_release_signals(struct monitor *monitor);
/* The `signal` of both kinds of container. */
void monitor_signal_container(struct monitor *monitor, int number);

MUST_CHECK int monitor_check_startable(const struct monitor *monitor, struct error *err);
/* Marks the container as running, or if `result` is negative, ends it. Returns `result`. */
int monitor_note_start(struct monitor *monitor, int result, const struct error *err);

/* Ends the workload. The first reason given is the one on record. */
void monitor_stop(struct monitor *monitor, enum reason reason, const char *why);

/* The workload has ended with `status`. The loop ends once its output is delivered, and output that
 * comes within `linger` microseconds still counts. */
void monitor_finish(struct monitor *monitor, int status, uint64_t linger);

/* Until it has, there is nothing to catch a signal, so any of them is fatal. */
bool monitor_has_workload(const struct monitor *monitor);

/* Calls `handler` with the monitor at a time of clock_boot_usec. */
int monitor_at(struct monitor *monitor, uint64_t time, sd_event_time_handler_t handler);
MUST_CHECK int monitor_set_deadline(struct monitor *monitor, uint64_t time, struct error *err);

/* Runs to the end, and returns the status to exit with. */
int monitor_run(struct monitor *monitor);
