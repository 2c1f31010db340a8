"""What runmoat does through systemd: scopes, their deadlines, and the journal."""

import json
import os
import signal

import pytest

from lab import output, run, wait_for
from lab.leftovers import processes
from lab.sandbox import cgroup_of, kernel_pids, memory_limit

pytestmark = pytest.mark.guest


def scope_of(container):
    return f"docker-{container}.scope"


def show(container, name):
    return output("systemctl", "show", "--value", f"--property={name}", scope_of(container))


def test_the_scope_is_made_updated_and_stopped(docker):
    container = docker.start("bb", "sleep", "1000")
    assert scope_of(container) in cgroup_of(*kernel_pids(container)).parts
    assert (show(container, "ActiveState"), show(container, "Delegate")) == ("active", "yes")

    docker("update", "-m", "512m", "--memory-swap=512m", container, check=True)
    # systemd writes its own idea of a scope's limits back on every reload.
    output("systemctl", "daemon-reload")
    assert memory_limit(*kernel_pids(container)) == 512 << 20

    container.remove()
    wait_for(lambda: show(container, "LoadState") == "not-found", "the scope to go")


def test_the_scope_enforces_the_clock_when_no_runmoat_process_can(docker):
    container = docker.start("bb", "sleep", "1000", profile={"limits": {"time": "10s"}})
    # Killing them would end the sandbox at once. Stopped, they neither act nor take it along.
    for pid, name in processes().items():
        if "runmoat" in name:
            os.kill(pid, signal.SIGSTOP)
    assert kernel_pids(container)
    wait_for(lambda: not kernel_pids(container), "the sandbox to end", timeout=120)
    assert scope_of(container) + ": Scope reached runtime time limit" in output("journalctl", "-b")


def test_audit_events_reach_the_journal_as_fields(docker):
    container = docker.start("bb", "sh", "-c", "exit 3")
    assert container.wait() == 3

    def entries(event):
        match = [f"RUNMOAT_ID={container}", f"RUNMOAT_EVENT={event}"]
        return list(map(json.loads, run("journalctl", "-o", "json", *match).stdout.splitlines()))

    (end,) = wait_for(lambda: entries("end"))
    assert (end["RUNMOAT_REASON"], end["RUNMOAT_STATUS"]) == ("exited", "3")
    assert len(entries("start")) == 1
