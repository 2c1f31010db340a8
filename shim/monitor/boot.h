/* From a new monitor to a gVisor that is ready to start. runsc boots in the background from
 * `create` on, while the engine does its own set-up. */
#pragma once

#include "hooks/network/network.h"
#include "shim/monitor/handshake.h"
#include "shim/monitor/server.h"

struct sandbox {
    struct monitor monitor; /* first, so that one converts to the other */
    const struct plan *plan;
    struct server server;
    struct network *network;
    struct network_reporter reporter;
    int console;
    bool parked;

    struct runsc_task boot;
    int boot_result; /* a failure waits here for `start` to report it */
    struct error boot_error;
    pid_t pid;
    struct json *totals;
};

/* Enters the cgroup and the namespaces, builds the stage, sets runsc going, and answers the
 * creator. */
_Noreturn void boot_begin(struct sandbox *sandbox, const struct handshake *handshake,
                          struct bundle *bundle);
/* While runsc boots. A failure waits for `start`, like one of runsc's. */
void boot_prepare_network(struct sandbox *sandbox);
/* `runsc create` has ended with `result`. */
void boot_note(struct sandbox *sandbox, int result);
/* Fails if any part of the boot has. */
MUST_CHECK int boot_await(struct sandbox *sandbox, struct error *err);
