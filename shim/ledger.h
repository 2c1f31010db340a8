/* The part of a container's state that changes while it runs: one page that its monitor, its execs'
 * monitors and the verbs all map. Its blocks are allocated at creation, so a full disk cannot stop
 * an update, and it outlives a monitor that was killed.
 *
 * Only the container's monitor writes its status and limits. The creator notes what it made on the
 * host, and the rest are counters.
 *
 * Later releases read it. Add fields at the end, where older ledgers hold zero, and change no
 * number's meaning. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum {
    LEDGER_VERSION = 1,
    MONITOR_PROTOCOL = 1,
    LEDGER_LABEL_MAX = 256,
    LEDGER_SIZE = 4096
};

enum status {
    STATUS_CREATING,
    STATUS_CREATED,
    STATUS_RUNNING,
    STATUS_PAUSED,
    STATUS_STOPPED
};

enum reason {
    REASON_NONE,
    REASON_EXITED,
    REASON_TIMEOUT,
    REASON_OOM,
    REASON_OUTPUT_LIMIT,
    REASON_PROCESS_LIMIT,
    REASON_KILLED,
    REASON_DENIED,
    REASON_ERROR,
    REASON_SLEPT,
};

enum network_flag {
    NETWORK_PICKED = 1, /* the state has the pick, unless it is sealed */
    NETWORK_SEALED = 2,
    NETWORK_LOST = 4,
};

struct output_account {
    _Atomic uint64_t kept;    /* within the limit */
    _Atomic uint64_t dropped; /* past it */
    _Atomic uint64_t lost;    /* kept, but the reader had gone or never read it */
};

struct ledger {
    uint32_t version;
    _Atomic uint32_t status;
    _Atomic uint32_t reason; /* the first cause wins */
    _Atomic int32_t exit_status;
    _Atomic int32_t monitor;       /* its pid on the host */
    _Atomic uint32_t owns_cgroup;  /* it is ours to remove */
    _Atomic uint32_t end_is_due;   /* the audit log has a start and no end yet */
    _Atomic uint32_t audit_lost;   /* events that could not be written */
    _Atomic uint64_t started;      /* clock_boot_usec */
    _Atomic uint64_t engine_mount; /* mount_identity of our overlay on the engine's rootfs */
    _Atomic uint64_t execs;

    /* The limits now in force. */
    _Atomic uint64_t cpus, memory, processes, time, output, output_total;

    /* A pod's members all draw on the accounts of its first container. */
    struct output_account container_output, exec_output;

    _Atomic uint64_t input_records; /* about how many bytes of `input` events a job has written */

    _Atomic uint32_t protocol; /* what its monitor speaks: see shim/container/legacy.h */

    /* What each output account had kept at the last refill, which no longer counts. */
    _Atomic uint64_t container_output_forgiven, exec_output_forgiven;

    _Atomic uint32_t network; /* enum network_flag; none is ever cleared */

    /* A job's or a session's, for its events. It is written once, before any of them. */
    char label[LEDGER_LABEL_MAX + 1];
};

_Static_assert(sizeof(struct ledger) <= LEDGER_SIZE, "the ledger is one page");
