/* The gateway's process, from the monitor's side. */
#pragma once

#include "base/message.h"
#include "hooks/network/reports.h"

struct supervisor {
    struct reports reports;
    int control, pidfd;
    sd_event_source *source;
};

struct gateway_setup {
    uid_t user;
    int host_routes;    /* an rtnetlink socket in the host's namespace */
    int dial_namespace; /* or -1 for the caller's */
};

/* Opens its listeners in the caller's network namespace, and leaves it the only one to hold them.
 */
MUST_CHECK int supervisor_spawn(struct supervisor *supervisor, const struct gateway_setup *setup,
                                struct error *err);
/* Waits until it is confined, and lets it serve. `files` is as enum start_fd says. */
MUST_CHECK int supervisor_start(struct supervisor *supervisor, sd_event *event,
                                const struct fd_list *files, struct error *err);
/* `flag`, which may be NULL, is a member that is set to true. */
int supervisor_tell(struct supervisor *supervisor, const char *type, const char *flag);
void supervisor_stop(struct supervisor *supervisor, struct json *totals);
