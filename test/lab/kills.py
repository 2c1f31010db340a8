"""Killing a process at a chosen point, and what must hold afterwards.

Every process of runmoat or runsc that a lab can see was started by the test that is running.
"""

import itertools
import os
import re
import select
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from lab import RUNMOAT, leftovers, output, run, wait_for
from lab.sandbox import command_line, kernel_pids

FULL = "RUNMOAT_SOAK" in os.environ
SERVER = ("203.0.113.77", 8099)
KNOCK = f"while :; do echo knock | nc -w1 {SERVER[0]} {SERVER[1]}; sleep 0.2; done 2>/dev/null"
STATE = Path("/run/runmoat/containers")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

# How the first word of their command lines ends.
INSIDE = {
    "gateway": ("runmoat-gateway", "runmoat-gateway-brokers"),
    "kernel": "runsc-sandbox",
    "gofer": "runsc-gofer",
}


def sample(cases, brief):
    """All of them in the full run, and otherwise the `brief` ones."""
    cases = list(cases)
    assert set(brief) <= set(cases)
    return cases if FULL else brief


def pairs(table):
    return [(key, value) for key, values in table.items() for value in values.split()]


def find(matches):
    """Waits for a process of runmoat or runsc whose command line matches, and gives the first."""
    return wait_for(
        lambda: [pid for pid in sorted(leftovers.processes()) if matches(command_line(pid))]
    )[0]


def find_inside(name):
    return find(lambda argv: argv[0].endswith(INSIDE[name]))


def kill(pid):
    """On a busy host the clock may have ended it first."""
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def knocker(bundle, time="3s", **profile):
    """On the host's network, where the server is, and trying to reach it until its clock ends."""
    box = bundle("sh", "-c", KNOCK, profile={"limits": {"time": time}, **profile})
    box.spec["linux"]["namespaces"].remove({"type": "network"})
    box.save()
    return box


@contextmanager
def wrapped(program, directory, script):
    """Within the lab, puts a shell script in a program's place. The script runs that as $real."""
    path = os.path.realpath(program)
    real, wrapper = directory / Path(program).name, directory / "wrapper"
    shutil.copy(path, real)
    wrapper.write_text(f'#!/bin/sh\nreal={real}\n{script}\nexec "$real" "$@"\n')
    wrapper.chmod(0o755)
    output("mount", "--bind", wrapper, path)
    try:
        yield
    finally:
        run("umount", "--lazy", path)


class Trap:
    """Has strace kill a process as it enters a system call for the `count`th time."""

    def __init__(self, directory, call, count=1):
        self.directory, self.call, self.count = directory, call, count
        self.log = directory / "trace"
        self.log.write_text("")
        self.alone = ["strace", "-qq", "-A", f"-o{self.log}", f"-etrace={call}"]
        self.alone.append(f"-einject={call}:signal=KILL:when={count}")
        # Each thread and fork has a count of its own, until it executes another program.
        self.with_forks = [*self.alone, "-f", "-bexecve"]

    def sprang(self):
        callers = re.findall(rf"^(\d*) *{self.call}\(", self.log.read_text(), re.MULTILINE)
        return max(Counter(callers).values(), default=0) >= self.count

    @contextmanager
    def set_on(self, pid):
        command = [word for word in self.alone if word != "-qq"]
        with subprocess.Popen([*command, f"-p{pid}"], stderr=subprocess.PIPE) as tracer:
            try:
                assert b"attached" in tracer.stderr.readline()
                yield
            finally:
                tracer.terminate()

    def set_in(self, program, word=""):
        """For each run of a program that has `word` among its arguments."""
        trapped = f'exec {" ".join(self.with_forks)} "$real" "$@"'
        pattern = f'*" {word} "*' if word else "*"
        return wrapped(program, self.directory, f'case " $* " in {pattern}) {trapped};; esac')


def each_trap(directory, call):
    """One for each time that the call is made, or in the brief run for every fifth."""
    for count in itertools.count(1, 1 if FULL else 5):
        trap = Trap(directory, call, count)
        yield trap
        if not trap.sprang():
            assert count > 1, f"{call} is never called"
            return


class Aftermath:
    """`server` listens at SERVER, which no profile allows."""

    def __init__(self, server, audit, leftovers):
        self.server, self.audit, self.leftovers = server, audit, leftovers

    def reached(self):
        return bool(select.select([self.server], [], [], 0)[0])

    def ids(self, event):
        return Counter(one["id"] for one in self.audit.events(event))

    def check_workloads_end(self):
        """With no help from the test or an engine."""
        wait_for(lambda: not any(map(kernel_pids, self.ids("start"))), "the workloads to end")
        assert not self.reached()

    def check_record(self):
        assert self.ids("start") == self.ids("end") == Counter(set(self.ids("start")))

    def check(self, *boxes):
        """Bundles are deleted by their id, as an engine would, and jobs as an operator would."""
        self.check_workloads_end()
        for box in boxes:
            box("delete", "--force", box.id, check=True)
            box.remove()
        if not boxes:
            for state in STATE.glob("*"):
                output(RUNMOAT, "delete", "--force", state.name)
        self.leftovers.check()
        self.check_record()
