/* The monitor of a sandbox's first container, which owns the sandbox. What its files share. */
#pragma once

#include "hooks/network/network.h"
#include "shim/keep.h"
#include "shim/monitor/handshake.h"
#include "shim/monitor/requests.h"
#include "shim/monitor/task.h"
#include "shim/snapshot.h"

struct questions {
    bool enabled;
    struct peer *listeners; /* newest first */
    struct peer *asked;     /* the one whose answer is awaited, or NULL */
};

struct sandbox {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct plan *plan;
    struct network *network;
    struct network_reporter reporter;
    struct pick pick;
    struct picking *picking;
    struct json *totals; /* the gateway's, for the `end` event */
    int console;
    int channel, channel_ends[2]; /* with an agent: see shim/monitor/agent.h */
    struct attached *attached;
    struct questions questions;
    struct memory *memory; /* NULL unless the profile kills the largest process */

    /* The boot's two halves, and its failure, which waits here for a request to report it. */
    pid_t gvisor; /* -1 once it has ended, with `gvisor_status` */
    int gvisor_status;
    sd_event_source *gateway_timeout; /* until it is ready */
    bool linked; /* the firewall is loaded, and the link that it guards is there */
    int boot_result;
    struct error boot_error;

    const char *image; /* the memory that it starts from, or NULL */
    bool restores_at_start;
    const char *woken_from; /* see struct restoration */
    struct checkpoint *checkpoint;

    struct keep keep; /* if the plan has a layer */
    struct {
        int attempts, status;
        enum reason reason;
    } saving;
    bool told_of_commit;

    struct update_plan updated; /* what an "update" that is under way will set */
};

static inline struct sandbox *sandbox_of(struct monitor *monitor)
{
    return (struct sandbox *)monitor;
}

/* boot.c: enters the cgroup and the namespaces, builds the stage, sets runsc going, and answers the
 * creator. runsc then boots while the engine does its own set-up. */
_Noreturn void boot_begin(struct sandbox *sandbox, const struct handshake *handshake,
                          struct bundle *bundle);
/* The rest, which the creator need not wait for. */
void boot_continue(struct sandbox *sandbox);
void boot_note_gateway(void *sandbox, int result, const struct error *err);
/* For an end during the boot: a firewall that came later would stay in the engine's namespace. */
void boot_await_firewall(struct sandbox *sandbox);
/* Keeps the first failure. */
void boot_fail(struct sandbox *sandbox, int result, const struct error *err);
MUST_CHECK int boot_check(const struct request *request, struct error *err);
/* Gives the guest its names, network, terminal and CPU limit, before its first process runs. */
MUST_CHECK int boot_prepare_guest(struct sandbox *sandbox, struct error *err);

/* sandbox.c */
int sandbox_pause(const struct request *request, struct error *err);
int sandbox_resume(const struct request *request, struct error *err);
task_done sandbox_on_gvisor_end;
void sandbox_on_channel_end(struct sandbox *sandbox);

/* saving.c: what becomes of the files. */
void saving_announce(struct sandbox *sandbox);
void saving_note_pause(struct sandbox *sandbox);
/* Saves the files of a workload that has ended, if they are kept, and then calls monitor_finish. */
void saving_finish(struct sandbox *sandbox, int status);

/* limits.c: those that end a whole sandbox. The clock counts from the ledger's `started`. */
MUST_CHECK int limits_start_clock(struct monitor *monitor, struct error *err);
MUST_CHECK int limits_watch(struct monitor *monitor, struct error *err);
/* Takes any of "cpus", "memory", "processes", "shares" and "cpuset". */
int limits_update(const struct request *request, struct error *err);
/* The loop was stuck when the clock ran out, so the gateway died with the rest. That is no news. */
bool limits_killed_everything(void);

/* memory.c: "on_memory_limit": "process". These do nothing under other profiles. */
MUST_CHECK int memory_watch(struct sandbox *sandbox, struct error *err);
/* Once gVisor has booted, and whenever the ledger's limit has changed. */
MUST_CHECK int memory_follow_limit(struct sandbox *sandbox, struct error *err);
void memory_look(struct sandbox *sandbox);
/* It comes back with the next look while the sandbox runs. */
void memory_dismiss_killer(struct sandbox *sandbox);

/* checkpoint.c. Takes "directory", and "thorough" to list cached files as used too. */
int checkpoint_save(const struct request *request, struct error *err);
/* Ends a sandbox whose keeper has stored it. */
int checkpoint_sleep(const struct request *request, struct error *err);

/* picking.c: what of the profile's network applies. */
MUST_CHECK int picking_begin(struct sandbox *sandbox, struct error *err);
/* Adds the pick to an event, unless it is all of the profile and always was. */
void picking_describe(const struct sandbox *sandbox, struct json *fields);
/* Takes "allow" or "sealed", and for the record "by", "container", "caller_uid" and "dropped". */
int picking_request(const struct request *request, struct error *err);
void picking_seal_from_inside(void *sandbox);
void picking_on_changed(void *sandbox, bool applied, uint64_t reset);

/* forks.c: hears from gVisor of the forks that the process limit refuses. Before runsc_create. */
MUST_CHECK int forks_watch(struct sandbox *sandbox, struct error *err);

/* parked.c: what the sandbox of a job or a session has besides. */
MUST_CHECK int parked_open_channel(struct sandbox *sandbox, int ret_guest[3], struct error *err);
MUST_CHECK int parked_spawn_channel(struct sandbox *sandbox, struct error *err);
/* Once gVisor has ended: whether the channel is still passing its last bytes on. If so,
 * sandbox_on_channel_end follows soon. */
bool parked_awaits_channel(struct sandbox *sandbox);
int parked_take(const struct request *request, struct error *err);
/* Takes "secrets", and "withheld", which names brokers. */
int parked_set_secrets(const struct request *request, struct error *err);
/* Passes on a command's descriptors, as channel/control.h has them. */
MUST_CHECK int parked_run(const struct sandbox *sandbox, const struct fd_list *fds, bool is_job,
                          struct error *err);

/* attached.c: the members and execs. */
int attached_add(const struct request *request, struct error *err);
int attached_run(const struct request *request, struct error *err);
int attached_tell_of_pod(const struct request *request, struct error *err);
int attached_end(const struct request *request, struct error *err);
int attached_remove(const struct request *request, struct error *err);
/* Its monitor has gone without a "detach". */
void attached_lose(struct attached *attached);
/* To the execs, or else to the members. */
void attached_give_notice(const struct sandbox *sandbox, bool execs, const char *text);
/* Sends {KEY: TEXT} to each of their monitors. */
void attached_tell_all(const struct sandbox *sandbox, const char *key, const char *text);
void attached_send_all(const struct sandbox *sandbox, const struct json *message);
void attached_resume(struct sandbox *sandbox);
/* Once gVisor is dead. Under runc a container's execs end before it does, and Docker 20.10 never
 * reports one that ends later. */
void attached_await_execs(const struct sandbox *sandbox);

/* end_process.c: ends an exec of `member` (NULL for the first container) by its pid in the guest,
 * or with a `pid` of 0 the member itself. */
void end_process(struct monitor *monitor, const char *member, pid_t pid);
/* Kills the runsc commands that other monitors have running in the sandbox. */
void end_visiting_processes(void);

/* questions.c. `context` is the sandbox. */
void questions_put(void *context, const char *destination);
MUST_CHECK int questions_listen(const struct request *request, struct error *err);
MUST_CHECK int questions_answer(const struct request *request, struct error *err);
/* For a peer that listens, and has gone. */
void questions_lose(struct peer *peer);
