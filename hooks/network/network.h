/* A sandbox's network: two namespaces, the link and the firewall between them, and the gateway.
 *
 * The monitor calls these in order. It is pid 1 of the sandbox's pid namespace and reaps every
 * child from its event loop, so nothing here leaves a child that it will wait for later. All of it
 * goes with the monitor, but for what network_close removes from an engine's namespace. */
#pragma once

#include <systemd/sd-event.h>

#include "base/json.h"
#include "profiles/pick.h"

struct network;

/* How the gateway's reports reach the monitor. Their text may come from the workload. */
struct network_reporter {
    void *context;
    void (*audit)(void *context, const char *event, const struct json *fields);
    void (*notice)(void *context, const char *text);
    void (*end_sandbox)(void *context, const char *why);
    /* Optional: see network_enable_asking. `destination` is a checked HOST:PORT. */
    void (*ask)(void *context, const char *destination);
    /* Called once: the gateway has confined itself, or has failed to start. */
    void (*ready)(void *context, int result, const struct error *err);
    /* Optional: a notice that is only for the execs that are running, or only for containers. */
    void (*notice_for)(void *context, bool execs, const char *text);
    /* The workload has asked for the sandbox to be sealed. */
    void (*seal)(void *context);
    /* Ends a change that was under way. `reset` counts connections. */
    void (*changed)(void *context, bool applied, uint64_t reset);
};

/* Moves the caller into the outer namespace: `engine_namespace`, or a new one if that is -1. With
 * `use_host`, or if `engine_namespace` is the caller's own, the dialler will dial from the
 * namespace that the caller leaves. Quick: the engine is waiting for our pid. */
MUST_CHECK int network_enter(const struct profile *profile, int engine_namespace, bool use_host,
                             struct network **ret, struct error *err);

/* While the caller still sees the host's files. `engines_file` is the container's hosts or
 * resolv.conf there, or NULL. `id` is kept. */
void network_find_peers(struct network *network, const char *id, const char *engines_file);

/* Makes the inner namespace, with only its loopback, and returns a borrowed descriptor for runsc.
 */
MUST_CHECK int network_make_inner(struct network *network, struct error *err);

/* Spawns the gateway, whose ports show whether a live sandbox has this namespace already. Then the
 * caller loads the firewall, and then adds the link. All that is done while runsc boots, perhaps
 * before the engine has configured the outer namespace, perhaps meanwhile. */
MUST_CHECK int network_prepare(struct network *network, sd_event *event,
                               const struct network_reporter *reporter, struct error *err);
MUST_CHECK int network_add_link(struct network *network, struct error *err);

/* For a sandbox that may be checkpointed, since its processes remember what a name resolved to.
 * Before network_start: the names that have addresses already, as network_get_names gave them. */
MUST_CHECK int network_set_names(struct network *network, struct span names, struct error *err);
/* They are the gateway's word, and only a gateway reads them. `out` is empty. */
void network_get_names(const struct network *network, struct buffer *out);

/* Lets a gateway that is ready serve, just before the workload. By now the engine has configured
 * the outer namespace and written its files, whose paths on the host may be NULL. */
MUST_CHECK int network_start(struct network *network, sd_event *event, const char *hostname,
                             const char *resolv_source, const char *hosts_source,
                             const struct pick *pick, struct error *err);

enum network_change {
    CHANGE_APPLIED,
    CHANGE_UNDER_WAY, /* the reporter's `changed` follows, and no other may begin before it */
    CHANGE_FAILED,    /* the gateway has ended, so there is no network */
};
/* Gives the dialler and the gateway a new pick. A seal closes the firewall too. `pick` is kept. */
enum network_change network_change(struct network *network, const struct pick *pick);
/* For a change that cannot be made: ends the gateway. */
enum network_change network_give_up(struct network *network);

/* From now on, a destination that no rule names goes to the reporter's `ask`: one at a time, each
 * once, and never a metadata address. Call it once firewall_load has opened the firewall
 * for asking. */
MUST_CHECK int network_enable_asking(struct network *network, struct error *err);
/* Answers the open question, for the rest of this run. May be called from within `ask`. */
void network_answer(struct network *network, bool allow);
/* Refuses that attempt, but lets the question be put again. */
void network_leave_unanswered(struct network *network);

/* Gives a new exec notices of its own. For a session's `call`, the next of each repeated denial is
 * also put on record at once, for its result. */
void network_begin_exec(struct network *network, bool call);

/* From now on the broker sends this secret, not its secret_file's. Works at any time. */
MUST_CHECK int network_set_secret(struct network *network, const char *broker, struct span secret,
                                  struct error *err);

/* Until it is given a secret, the broker sends none, not even its secret_file's. */
void network_withhold_secret(struct network *network, const char *broker);

/* Ends the gateway, delivers its last reports, and adds its totals to `totals`. Takes NULL. */
void network_close(struct network *network, struct json *totals);

/* Generates a container's /etc/hosts and /etc/resolv.conf from checked fields of the engine's. */
void network_guest_files(const struct profile *profile, const char *hostname,
                         const char *resolv_source, const char *hosts_source,
                         struct buffer *ret_hosts, struct buffer *ret_resolv);
