"""What runmoat does through systemd: scopes, their deadlines, and the journal."""

import json
import os
import signal
import subprocess
import time

import pytest

from lab import output, run, wait_for
from lab.jobs import BUSYBOX, Caller, Pool
from lab.leftovers import processes
from lab.sandbox import cgroup_of, kernel_pids, memory_limit
from lab.stalls import stopped

pytestmark = pytest.mark.guest

SLACK = 30  # seconds that systemd's deadline leaves the monitor


def scope_of(container):
    return f"docker-{container}.scope"


def show(container, name):
    return output("systemctl", "show", "--value", f"--property={name}", scope_of(container))


def deadline_units():
    loaded = output("systemctl", "list-units", "--all", "--output=json", "*-deadline.*")
    files = os.listdir("/run/systemd/transient")
    return {*(unit["unit"] for unit in json.loads(loaded)), *(f for f in files if "deadline" in f)}


def deadline_of(scope):
    """In the seconds of time.monotonic()."""
    timer = scope.replace(".scope", "-deadline.timer")
    (row,) = json.loads(output("systemctl", "list-timers", "--output=json", timer))
    return row["next"] / 1e6 - time.time() + time.monotonic()


def test_the_scope_is_made_updated_and_stopped(docker):
    container = docker.start("bb", "sleep", "1000")
    assert scope_of(container) in cgroup_of(*kernel_pids(container)).parts
    assert (show(container, "ActiveState"), show(container, "Delegate")) == ("active", "yes")

    docker("update", "-m", "512m", "--memory-swap=512m", container, check=True)
    # systemd writes its own idea of a scope's limits back on every reload.
    deadline = deadline_of(scope_of(container))
    output("systemctl", "daemon-reload")
    assert memory_limit(*kernel_pids(container)) == 512 << 20
    assert deadline_of(scope_of(container)) == pytest.approx(deadline, abs=0.2)

    container.remove()
    wait_for(lambda: show(container, "LoadState") == "not-found", "the scope to go")
    wait_for(lambda: not deadline_units(), deadline_units)


def test_systemd_is_reached_with_no_bus_and_told_of_the_cpus(bundle):
    box = bundle("sleep", "1000")
    box.spec["linux"]["resources"] = {"cpu": {"cpus": "1", "shares": 1024}}
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /run/dbus && exec "$@"', "-"]
    assert run(*hide, "busctl", "list").returncode != 0
    box.command = [*hide, *box.command]
    box.start()
    scope = cgroup_of(box.pid)
    assert deadline_of(scope.name)
    box("update", "--memory=300m", box.id, check=True)

    output("systemctl", "daemon-reload")
    found = [(scope / name).read_text() for name in ("cpuset.cpus", "cpu.weight", "memory.max")]
    assert found == ["1\n", "100\n", f"{300 << 20}\n"]
    assert output("systemctl", "show", "--value", "--property=AllowedCPUs", scope.name) == "1"
    box("delete", "--force", box.id, check=True)
    assert not scope.exists()


def test_the_scope_enforces_the_clock_when_no_runmoat_process_can(docker):
    container = docker.start("bb", "sleep", "1000", profile={"limits": {"time": "10s"}})
    # Killing them would end the sandbox at once. Stopped, they neither act nor take it along.
    for pid, name in processes().items():
        if "runmoat" in name:
            os.kill(pid, signal.SIGSTOP)
    assert kernel_pids(container)
    wait_for(lambda: not kernel_pids(container), "the sandbox to end", timeout=120)
    journal = output("journalctl", "-b")
    assert f"Starting docker-{container}-deadline.service" in journal
    assert f"Stopping {scope_of(container)}" in journal
    wait_for(lambda: not deadline_units(), deadline_units)


def test_a_late_start_gets_all_its_time(bundle, audit):
    box = bundle("sh", "-c", "echo ran; sleep 1000", profile={"limits": {"time": "10s"}})
    assert box.create().returncode == 0, box.stderr
    created, scope = time.monotonic(), cgroup_of(box.pid).name
    assert not deadline_units()
    wait_for(
        lambda: time.monotonic() > created + 10 + SLACK + 2, "a deadline from `create` to pass"
    )
    assert box.state()["status"] == "created"

    before = time.monotonic()
    box("start", box.id, check=True)
    assert before < deadline_of(scope) - 10 - SLACK < time.monotonic()
    end = audit.wait("end", id=box.id)
    assert (end["reason"], end["status"], box.stdout) == ("timeout", 124, "ran\n")
    assert end["wall_seconds"] >= 10
    # The timer goes with the scope, also before `delete`.
    wait_for(lambda: not deadline_units(), deadline_units)


def test_a_pooled_sandboxs_deadline_is_its_callers():
    caller = Caller()
    with Pool():
        (ready,) = caller("list", "--quiet").stdout.split()
        scope = cgroup_of(caller.json("state", ready)["pid"]).name
        assert not deadline_units()
        before = time.monotonic()
        job = ["job", BUSYBOX, "--time=50s", "--", "sh", "-c", "echo ran; cat"]
        with caller.popen(*job, stdin=subprocess.PIPE) as running:
            assert running.stdout.readline() == b"ran\n"
            assert before < deadline_of(scope) - 50 - SLACK < time.monotonic()
        assert running.returncode == 0
        wait_for(lambda: not deadline_units(), deadline_units)


def test_a_second_start_moves_no_deadline_and_a_new_scope_gets_its_own(bundle):
    box = bundle("sleep", "1000", flags=["--systemd-cgroup"])
    box.spec["linux"]["cgroupsPath"] = f"system.slice:test:{box.id}"
    scope = f"test-{box.id}.scope"
    assert box.create().returncode == 0, box.stderr
    starts = []

    def start_up_to_the_monitor():
        starts.append(subprocess.Popen([*box.command, "start", box.id], stderr=subprocess.PIPE))
        sockets = ["ss", "--processes", "--socket=unix_seqpacket"]
        wait_for(lambda: f"pid={starts[-1].pid}," in output(*sockets), "its call on the monitor")

    with stopped(box.pid):
        start_up_to_the_monitor()
        deadline = deadline_of(scope)
        start_up_to_the_monitor()
    errors = sorted(one.communicate(timeout=120)[1] for one in starts)
    assert errors[0] == b"" and b"started already" in errors[1]
    assert deadline_of(scope) == pytest.approx(deadline, abs=0.2)

    box("delete", "--force", box.id, check=True)
    box.start()
    assert deadline_of(scope) > deadline + 0.2


def test_nothing_starts_without_its_deadline(bundle, audit):
    box = bundle("sh", "-c", "echo ran; sleep 1000")
    assert box.create().returncode == 0, box.stderr
    scope = cgroup_of(box.pid).name
    timer = scope.replace(".scope", "-deadline.timer")
    output("systemctl", "mask", "--runtime", timer)
    try:
        result = box("start", box.id)
    finally:
        output("systemctl", "unmask", "--runtime", timer)
    assert result.returncode == 1
    assert f"systemd did not start {timer}" in result.stderr
    assert (box.state()["status"], audit.events("start", id=box.id)) == ("created", [])

    box("start", box.id, check=True)
    wait_for(lambda: box.stdout == "ran\n")


def test_audit_events_reach_the_journal_as_fields(docker):
    container = docker.start("bb", "sh", "-c", "exit 3")
    assert container.wait() == 3

    def entries(event):
        match = [f"RUNMOAT_ID={container}", f"RUNMOAT_EVENT={event}"]
        return list(map(json.loads, run("journalctl", "-o", "json", *match).stdout.splitlines()))

    (end,) = wait_for(lambda: entries("end"))
    assert (end["RUNMOAT_REASON"], end["RUNMOAT_STATUS"]) == ("exited", "3")
    assert len(entries("start")) == 1
