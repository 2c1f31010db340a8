/* What monitors and the launcher say to each other, besides the agent's frames. */
#pragma once

#include <signal.h>
#include <stdint.h>

/* An init cannot pass SIGSTOP on, so it is sent this, which Linux never uses, in its place. */
#define INIT_STOP_SIGNAL SIGSTKFLT

/* `launcher --killer` writes one of these with no pid whenever it is ready. For each byte that it
 * then reads, it writes one that names the largest process, and kills that. If the processes hold
 * next to nothing, it only says that it is ready again. */
struct kill_report {
    uint64_t size;
    int32_t pid;
    /* Its own, and that of its oldest ancestor. Each exec is the leader of one. */
    int32_t sessions[2];
    char name[20];
};
