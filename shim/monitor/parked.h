/* What a sandbox's monitor does for a job or a session. Such a sandbox is parked: it is started
 * with nothing on record and no clock running, and its keeper later sends "take". A connection that
 * has sent "take" or "watch" is told {"denied": DESTINATION} and {"ask": DESTINATION}. */
#pragma once

#include "hooks/network/network.h"
#include "shim/monitor/server.h"

/* All of "take" but the clock. The keeper has written the start and the ledger's limits. */
MUST_CHECK int parked_take(const struct request *request, struct network *network,
                           struct error *err);
int parked_watch(const struct request *request, struct error *err);

/* Looks at one of the gateway's audit events. */
void parked_note_event(const struct server *server, const struct json *fields);
void parked_ask(const struct server *server, const char *destination);

/* Calls `handler` with the monitor when a job's launcher may have left its status. Where that
 * cannot be arranged, the job ends when gVisor has exited. A workload that leaves one itself is
 * killed, and so has only found another way to exit. */
void parked_watch_status(struct monitor *monitor, sd_event_signal_handler_t handler);
/* -1 if there is none. */
int parked_read_status(void);

/* Tells the keeper how it ended, ahead of the slow teardown of the namespaces. */
void parked_report_end(const struct monitor *monitor, int keeper);
