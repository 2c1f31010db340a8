/* Older releases of runsc register for membarrier(2)'s private expedited command in every process,
 * before `main`. That waits for an RCU grace period, about 10 ms, and a boot is a chain of such
 * processes. Only the KVM platform uses the command, and runmoat never chooses that platform. */
#pragma once

/* From now on, in this process and all that descend from it, registering returns at once and does
 * nothing. Where the kernel refuses that, runsc is only slower. */
void barrier_skip_registration(void);
