/* The gateway's process, from the monitor's side. */
#pragma once

#include "base/message.h"
#include "hooks/network/reports.h"

struct supervisor {
    struct reports reports;
    int control, pidfd;
    int dialler;     /* its socket, or -1 if the profile lets nothing through */
    int errors;      /* its stderr, until it is ready */
    sd_event *event; /* once it has been started */
    sd_event_source *starting, *source;
    /* During a change: the gateway's deadline or, once it has been killed, its end. */
    sd_event_source *change;

    int containers; /* see peers_open_directory; negative if there can be no peers */
    const char *id;
    struct buffer subnets; /* see firewall_open_subnets */
};

struct gateway_setup {
    uid_t user, dialler_user;
    int host_namespace;
    bool dial_from_host; /* rather than from the caller's namespace */
};

/* Opens its listeners in the caller's network namespace, and leaves it the only one to hold them.
 */
MUST_CHECK int supervisor_spawn(struct supervisor *supervisor, const struct gateway_setup *setup,
                                struct error *err);
/* Calls the reporter's `ready` when it has confined itself, or has ended. */
MUST_CHECK int supervisor_watch(struct supervisor *supervisor, sd_event *event, struct error *err);
/* Then lets it serve. `files` is as enum start_fd says, and
 * `resolv_conf` is for the dialler. */
MUST_CHECK int supervisor_start(struct supervisor *supervisor, sd_event *event,
                                const char *hostname, const struct pick *pick,
                                const struct fd_list *files, int resolv_conf, struct error *err);
enum network_change supervisor_change(struct supervisor *supervisor, const struct pick *pick);
enum network_change supervisor_give_up(struct supervisor *supervisor);
int supervisor_tell(struct supervisor *supervisor, const char *type);
/* Answers the open question. */
void supervisor_answer(struct supervisor *supervisor, bool allow);
void supervisor_leave_unanswered(struct supervisor *supervisor);
void supervisor_stop(struct supervisor *supervisor, struct json *totals);
