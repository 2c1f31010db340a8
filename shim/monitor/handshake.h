/* A monitor and its creator, which forks it. The two talk over a socket:
 *
 *     creator: go (the cgroup exists)    monitor: ready, or an error    creator: commit
 *
 * A monitor whose creator goes away before the commit ends what it made. A creator that stays is
 * told {"pid"}, {"records"}, {"denied"} and {"ask"} as they come, and last how the workload ended.
 * A keeper may send {"signal"}, for the agent's command. */
#pragma once

#include "shim/monitor/monitor.h"

struct handshake {
    const struct state *state, *sandbox;
    const struct profile *profile;
    int creator;
    int stdio[3];
    const char *console_socket; /* or NULL */
    bool bound;                 /* it also ends if its creator goes away after the commit */
    bool uses_agent;
    size_t tail; /* for an exec: see relay_keep_tail */
};

struct monitor handshake_monitor(const struct handshake *handshake,
                                 const struct monitor_kind *kind);
/* A container's monitor, ready for handshake_join. */
struct monitor handshake_container_monitor(const struct handshake *handshake,
                                           const struct monitor_kind *kind,
                                           const struct plan *plan);

/* Leaves the creator's session, takes `stdio` or a terminal for the engine, and closes every other
 * descriptor but the handshake's own and those of `bundle`, which may be NULL. */
MUST_CHECK int handshake_detach(const struct handshake *handshake, const struct bundle *bundle,
                                struct error *err);

/* For a container's monitor: detaches, claims the state, listens for requests, and on "go" enters
 * the sandbox's cgroup, where the engine will look for its usage and for out-of-memory. */
MUST_CHECK int handshake_join(const struct handshake *handshake, struct monitor *monitor,
                              const struct bundle *bundle, struct error *err);

/* Enters the view of `plan` (NULL for an exec), tells the creator how the set-up went, hands it
 * `fds`, watches for its commit or its end, and goes on to the kind's `live`. */
_Noreturn void handshake_complete(struct monitor *monitor, const struct plan *plan, int result,
                                  struct fd_list *fds, struct error *err);

/* Ahead of the slow teardown of the namespaces. */
void handshake_report_end(const struct monitor *monitor);

/* The three kinds of monitor. */
_Noreturn void monitor_sandbox(const struct handshake *handshake, struct bundle *bundle);
_Noreturn void monitor_member(const struct handshake *handshake, struct bundle *bundle);
_Noreturn void monitor_exec(const struct handshake *handshake, const struct process_plan *plan,
                            uint64_t time_limit, uint64_t output_limit);
/* Whether that exec's creator will be told {"started"} or {"unstartable"}, before it commits. */
bool monitor_exec_reports_start(const struct handshake *handshake);
