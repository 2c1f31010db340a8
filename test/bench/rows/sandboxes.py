"""A hundred idle sandboxes. The rows share them, and this file's name puts them last.

Before release 20260622 an idle gVisor polls, and a hundred would use up two cores. So their kernels
are held by SIGSTOP, except while wake-ups are counted.
"""

import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from bench import row
from bench.rows.docker import run_true
from lab import leftovers
from lab.sandbox import kernel_pids

IDLE_SANDBOXES = 100
# A guest that is still busy when its kernel stops would spin, waiting for it.
SETTLE_SECONDS = 1


def signal_kernels(number):
    time.sleep(SETTLE_SECONDS)
    for pid in kernel_pids():
        os.kill(pid, number)


@cache
def start_idle_sandboxes(docker):
    """Returns the pids of runmoat's processes. They end with the daemon."""
    for count in range(1, IDLE_SANDBOXES + 1):
        docker.output("run", "--detach", docker.runtime_flag(), "bb", "sleep", "3000")
        if count % 10 == 0:
            signal_kernels(signal.SIGSTOP)
    return [pid for pid, name in leftovers.processes().items() if "runmoat" in name]


def total(pids, file, *keys):
    """Sums fields of /proc/PID/FILE. A process that has ended since counts as nothing."""
    lines = []
    for pid in pids:
        with suppress(OSError):
            lines += Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(keys))


@row("Idle: runmoat's PSS for each of 100 sandboxes", unit="KiB", judge="alone", at_most=2048)
def idle_memory(docker):
    pids = start_idle_sandboxes(docker)
    yield {"runmoat": lambda: total(pids, "smaps_rollup", "Pss:") / IDLE_SANDBOXES}


@row("Idle: runmoat's wake-ups in 100 sandboxes", unit="/s", judge="alone", rounds=3, at_most=0)
def idle_wakeups(docker):
    pids = start_idle_sandboxes(docker)
    threads = [task.name for pid in pids for task in Path(f"/proc/{pid}/task").glob("*")]

    def wakeups(seconds=3):
        keys = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
        before = total(threads, "status", *keys)
        time.sleep(seconds)
        return (total(threads, "status", *keys) - before) / seconds

    signal_kernels(signal.SIGCONT)
    yield {"runmoat": wakeups}
    signal_kernels(signal.SIGSTOP)


@row("docker run --rm true, beside 100 idle sandboxes", rounds=31, at_most=0.95)
def run_true_when_crowded(docker):
    start_idle_sandboxes(docker)
    yield from run_true(docker)
