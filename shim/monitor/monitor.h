/* A monitor stands in for a workload: its pid is the one that the engine knows, it relays the
 * streams and signals, and it exits with the workload's status. There are three kinds, for a
 * sandbox's first container, a pod's member and an exec. This is what they have in common.
 *
 *     BOOTING ──> CREATED ──> STARTING ──> RUNNING <──> PAUSED
 *        │           ^                        │
 *        └─> PARKED ─┘                        v
 *                                          DRAINING ──> DONE
 *
 * Any phase can lead to DRAINING. Only the sandbox of a job or a session is PARKED, until a caller
 * takes it. A monitor is the only writer of its container's status and limits, and others ask it
 * (shim/monitor/requests.h). What takes time runs in a child (shim/monitor/task.h). */
#pragma once

#include <signal.h>

#include "base/message.h"
#include "shim/monitor/notices.h"
#include "shim/monitor/relay.h"
#include "shim/state.h"

enum phase {
    PHASE_BOOTING,
    PHASE_PARKED,
    PHASE_CREATED,
    PHASE_STARTING,
    PHASE_RUNNING,
    PHASE_PAUSED,
    PHASE_DRAINING,
    PHASE_DONE
};

enum monitor_role {
    MONITOR_OF_SANDBOX,
    MONITOR_OF_MEMBER,
    MONITOR_OF_EXEC
};

/* See agent_interrupt_first. */
enum cell_phase {
    CELL_PHASE_NONE,
    CELL_PHASE_RUNNING,
    CELL_PHASE_INTERRUPTED
};

struct monitor;
struct request;

struct monitor_kind {
    enum monitor_role role;
    /* Optional: the last of the set-up, once the process has entered its view. */
    int (*begin)(struct monitor *monitor, struct error *err);
    /* Handles the request of that name, and sees to it that monitor_started follows. */
    int (*start)(const struct request *request, struct error *err);
    /* Sees to it that the workload ends, and that monitor_finish follows. */
    void (*kill)(struct monitor *monitor);
    /* Calls monitor_run and puts the end on record. Returns the status to exit with. */
    int (*live)(struct monitor *monitor);
};

struct monitor {
    const struct monitor_kind *kind;
    const struct state *state;   /* of the container */
    const struct state *sandbox; /* of the sandbox's first container, which may be the same */
    const struct profile *profile;
    const char *exec; /* an exec's name */
    bool uses_agent;  /* the workload is run by the sandbox's agent, not by runsc */
    struct runsc runsc;

    enum phase phase;
    sd_event *event;
    struct relay relay;
    struct notices notices;
    struct task *tasks;
    struct server *server; /* NULL for an exec */
    int creator;           /* see shim/monitor/handshake.h */
    bool bound, orphaned;
    int sandbox_link; /* of a member or an exec: see monitor_attach */
    int command;      /* with `uses_agent`: see shim/monitor/agent.h */
    enum cell_phase cell;

    pid_t guest_pid;         /* of an exec, once it is known */
    char held_signals[NSIG]; /* those that cannot be delivered yet, in order; ends with 0 */
    uint64_t young_until;    /* see monitor_release_signals */

    uint64_t started, time_limit; /* the latter is an exec's own, or 0 */
    _Atomic uint32_t *reason;
    const char *why;         /* the cause, where the reason does not say it all */
    const char *explanation; /* what the user was told of the end, if it was runmoat's doing */
    int status;
    struct empty_dirs *empty_dirs; /* of a member */

    uint64_t oom_until; /* see verdict_hear_of_limit */
    bool told_of_forks;
};

/* SIGCHLD, and the signals that a monitor passes on. */
sigset_t monitor_signals(void);

/* The caller has set the fields above `phase`, `reason`, and the relay's terminal and accounts. */
MUST_CHECK int monitor_init(struct monitor *monitor, struct error *err);
/* Also writes the status that engines see. */
void monitor_set_phase(struct monitor *monitor, enum phase phase);

/* Connects to the sandbox's monitor: see shim/monitor/attached.c. */
MUST_CHECK int monitor_attach(struct monitor *monitor, const struct fd_list *fds,
                              struct error *err);
/* Sends it a request, without waiting for the answer. `fds` may be NULL. */
void monitor_tell_sandbox(const struct monitor *monitor, const char *request,
                          const struct fd_list *fds);
/* Takes in what it has sent so far. */
void monitor_hear_sandbox(struct monitor *monitor);
void monitor_note_guest_pid(struct monitor *monitor, pid_t pid);
/* Sends {KEY: TEXT} to a creator that may be listening. */
void monitor_tell_creator(const struct monitor *monitor, const char *key, const char *text);

void monitor_notice(struct monitor *monitor, const char *format, ...) PRINTF(2, 3);
void monitor_announce_changes(struct monitor *monitor, const struct change *changes);

/* Passes a signal on to the workload's first process, as soon as that can be done. Until there is a
 * workload to catch it, any signal is fatal. */
void monitor_signal(struct monitor *monitor, int number);
void monitor_release_signals(struct monitor *monitor);

/* The start has ended with `result`. Answers the request, and on failure ends the container. */
void monitor_started(struct monitor *monitor, int result, struct error *err);

/* Ends the workload. The first reason given is the one on record. */
void monitor_stop(struct monitor *monitor, enum reason reason, const char *why);
/* The workload has ended with `status`. The loop ends once its output is delivered, and output that
 * comes within `linger` microseconds still counts. */
void monitor_finish(struct monitor *monitor, int status, uint64_t linger);

/* Calls `handler` with the monitor at a time of clock_boot_usec. */
int monitor_at(struct monitor *monitor, uint64_t time, sd_event_time_handler_t handler);
MUST_CHECK int monitor_set_deadline(struct monitor *monitor, uint64_t time, struct error *err);

/* Runs until DONE. */
void monitor_run(struct monitor *monitor);
/* How the workload ended, for the audit log and the creator. */
struct json *monitor_describe_end(const struct monitor *monitor);
