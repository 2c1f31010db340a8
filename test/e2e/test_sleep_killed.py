"""SIGKILL and a full disk, at each stage of sleep, wake and fork. No file may be lost.

The brief run takes a few of the stages, and RUNMOAT_SOAK takes all.
"""

import itertools
import os
import shutil
import subprocess

import pytest

from lab import BUILD, RUNMOAT, output, wait_for
from lab.jobs import Caller
from lab.kills import FULL, Trap, find_inside, kill, pairs, sample, wrapped
from lab.leftovers import processes
from lab.sandbox import status_field
from lab.sleep import STORE, Sleeper, small_disk

REVIVE = "pidof sleep || { sleep 12345 </dev/null >/dev/null 2>&1 & };"

# A stage is the run of a program, and is held up just before or after that.
STAGES = {
    "sleep": "pause checkpoint archive",
    "fork": "pause checkpoint archive resume",
    "wake": "archive restore",
}
VICTIMS = ("keeper", "monitor", "kernel", "program")
CASES = [(*pair, when) for pair in pairs(STAGES) for when in ("before", "after")]


def sweep(leftovers):
    """A draft that a killed keeper left goes with what has expired."""
    output(RUNMOAT, "session", "expire")
    leftovers.check()


def prepare(session, action):
    """It gains a file that no earlier sleep has stored."""
    session.sh(f"{REVIVE} touch tree/{os.urandom(4).hex()}")
    session.survey()
    if action == "wake":
        session.must("sleep")


def check(session):
    """A copy that exists has every file too."""
    session.check()
    for one in session.caller.json("session", "list", "--json")["sessions"]:
        if one["id"] != session.id:
            with session.alias(one["id"]) as copy:
                copy.check()


class Gate:
    """Holds up one run of runsc or runmoat-archive, just before or after its work."""

    def __init__(self, directory, stage, when):
        self.directory, self.stage = directory, stage
        self.armed, self.held = directory / "armed", directory / "held"
        wait = f"mv {self.armed} {self.held}; while [ -e {self.held} ]; do sleep 0.02; done"
        steps = f'"$real" "$@"; s=$?; {wait}; exit $s' if when == "after" else wait
        pattern = "*" if stage == "archive" else f'*" {stage} "*'
        self.script = f'[ ! -e {self.armed} ] || case " $* " in {pattern}) {steps};; esac'

    def installed(self):
        """For a session's whole life, since it notices a change of runsc."""
        archive = self.stage == "archive"
        program = BUILD / "runmoat-archive" if archive else shutil.which("runsc")
        return wrapped(program, self.directory, self.script)

    def pid(self):
        return int(output("pgrep", "-of", f"^/bin/sh .*[ -]{self.stage} "))


def find(victim, session, gate):
    monitor = session.caller.json("state", session.id)["pid"]
    if victim == "keeper":
        return int(status_field(monitor, "PPid"))
    return {"monitor": lambda: monitor, "kernel": lambda: find_inside("kernel")}.get(
        victim, gate.pid
    )()


@pytest.mark.parametrize(
    ("action", "stage", "when"),
    sample(CASES, [("sleep", "checkpoint", "after"), ("wake", "restore", "before")]),
)
def test_a_process_is_killed(leftovers, tmp_path, action, stage, when):
    gate = Gate(tmp_path, stage, when)
    with gate.installed(), Sleeper(Caller()) as session:
        for victim in VICTIMS:
            if victim == "kernel" and (action, stage) == ("wake", "archive"):
                continue  # There is none yet.
            prepare(session, action)
            gate.armed.touch()
            with session.caller.popen("session", action, session.id, stderr=subprocess.DEVNULL):
                try:
                    wait_for(gate.held.exists, timeout=60)
                    monitor = find("monitor", session, gate)
                    kill(find(victim, session, gate))
                finally:
                    gate.held.unlink(missing_ok=True)
            if (
                victim == "kernel"
            ):  # A call that comes as the sandbox dies fails, like one under way.
                wait_for(lambda pid=monitor: pid not in processes(), "its monitor to end")
            check(session)
    sweep(leftovers)


@pytest.mark.parametrize(
    ("action", "call"),
    sample(
        pairs({"sleep": "mkdir fsync renameat unlinkat", "fork": "fsync renameat"}),
        [("sleep", "renameat")],
    ),
)
def test_the_keeper_is_killed_as_it_writes(leftovers, tmp_path, action, call):
    with Sleeper(Caller(profile="interpreter")) as session:
        for count in itertools.count(1, 1 if FULL else 2):
            prepare(session, action)
            trap = Trap(tmp_path, call, count)
            with trap.set_on(session.keeper()):
                session(action)
            check(session)
            if not trap.sprang():
                assert count > 1
                break
    sweep(leftovers)


def test_of_two_rescues_that_overlap_only_one_passes_the_quota(profile, audit, leftovers, tmp_path):
    caller = Caller(profile=profile(job={"sleep": "1h", "sleep_quota": "4MiB"}))
    gate = Gate(tmp_path, "archive", "after")
    with gate.installed(), Sleeper(caller) as slow, Sleeper(caller) as quick:
        for session in (slow, quick):
            session.sh("head -c 6000000 /dev/urandom >big")
        gate.armed.touch()
        kill(slow.keeper())
        wait_for(gate.held.exists)
        kill(quick.keeper())
        assert audit.wait("session_sleep", id=quick.id)["bytes"] > 4 << 20
        gate.held.unlink()
        assert "job.sleep_quota" in audit.wait("session_sleep_failed", id=slow.id)["error"]
        assert quick.check()["restarted"]
    sweep(leftovers)


def test_the_disk_is_full(leftovers):
    with small_disk(STORE, "64m") as leave, Sleeper(Caller()) as session:
        session.sh("head -c 3000000 /dev/urandom >tree/big")
        session.survey()
        with session.fork() as copy:
            sizes = [path.stat().st_blocks * 512 for path in STORE.rglob("*") if path.is_file()]
            files = copy.stored("*/files").stat().st_size
        whole = sum(sizes)
        # In gVisor's state, in its pages, in the files, and with room for all but the record.
        for free in sample(
            [0, 8192, (whole - files) // 2, whole - files // 2, whole - 4096],
            [8192, whole - files // 2],
        ):
            for action in ("sleep", "fork"):
                leave(free)
                result = session(action)
                leave()
                if result["reason"] == "exited" and free == whole - 4096:
                    check(session)  # Its memory was a little smaller this time.
                    continue
                assert "o space left" in result["error"], result
                assert not session.check()["restarted"]
        session.must("sleep")
        leave(0)
        assert "o space left" in session("fork")["error"]
        assert not session.check()["restarted"]
        leave()
    leftovers.check()
