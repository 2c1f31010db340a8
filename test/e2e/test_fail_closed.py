"""Promises 6 and 8: nothing outlives a sandbox, and no failure lifts a limit."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from lab import output, wait_for
from lab.kills import wrapped
from lab.sandbox import kernel_pids


@pytest.mark.guest("systemd", "cgroupfs")
def test_removal_leaves_nothing(docker, leftovers):
    container = docker.start("bb", "sleep", "1000")
    container.sh("echo data >/tmp/file")
    docker("exec", "-d", container, "sleep", "1000", check=True)
    assert {"process", "namespace", "mount", "cgroup", "state"} <= dict(leftovers.found()).keys()
    container.remove()
    leftovers.check()


@pytest.mark.guest
@pytest.mark.parametrize("victim", ["monitor", "sandbox"])
def test_killing_either_side_ends_both(docker, audit, leftovers, victim):
    container = docker.start("bb", "sleep", "1000")
    (kernel,) = kernel_pids(container)
    os.kill(container.state["Pid"] if victim == "monitor" else kernel, signal.SIGKILL)
    assert container.wait() == 137
    wait_for(lambda: not kernel_pids(container), "the sandbox to end")
    container.remove()
    leftovers.check()
    assert len(audit.events("end", id=container.id)) == 1


def test_the_sandbox_ends_with_its_monitor_when_no_engine_helps(bundle):
    box = bundle("sleep", "1000").start()
    assert kernel_pids(box.id)
    os.kill(box.pid, signal.SIGKILL)
    wait_for(lambda: not kernel_pids(box.id), "the sandbox to end")
    assert box.state()["status"] == "stopped"


@pytest.mark.parametrize("program", ["nft", "runsc"])
def test_nothing_starts_if_a_needed_program_fails(docker, leftovers, tmp_path, program):
    with wrapped(shutil.which(program), tmp_path, "echo out of order >&2; exit 1"):
        result = docker.run("bb", "echo", "ran")
    assert (result.returncode, result.stdout) == (125, "")
    assert program in result.stderr
    leftovers.check()


@pytest.fixture
def late_firewall(bundle, tmp_path):
    """A created container in a namespace of the test's, whose nft ends only at the file `go`."""
    output("ip", "netns", "add", "late")
    script = f'"$real" "$@" || exit; until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit'
    with wrapped(shutil.which("nft"), tmp_path, script):
        box = bundle("echo", "ran")
        box.spec["linux"]["namespaces"].remove({"type": "network"})
        box.spec["linux"]["namespaces"].append({"type": "network", "path": "/run/netns/late"})
        assert box.create().returncode == 0
        wait_for(lambda: kernel_pids(box.id), "gVisor to boot meanwhile")
        yield box
        (tmp_path / "go").touch()
        box.remove()
    output("ip", "netns", "delete", "late")


def in_late(*command):
    return output("ip", "netns", "exec", "late", *command)


def test_nothing_starts_before_its_firewall(late_firewall, tmp_path, audit):
    box = late_firewall
    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(box, "start", box.id)
        assert not wait([started], timeout=2).done
        assert not audit.events("start") and len(in_late("ip", "-brief", "link").splitlines()) == 1
        (tmp_path / "go").touch()
        assert started.result().returncode == 0
    assert audit.wait("end")["status"] == 0


def test_a_firewall_that_is_loading_at_a_kill_is_removed(late_firewall, tmp_path):
    box, real = late_firewall, tmp_path / "nft"
    wait_for(lambda: in_late(real, "list", "tables"))
    with ThreadPoolExecutor(1) as thread:
        deleted = thread.submit(box, "delete", "--force", box.id)
        assert not wait([deleted], timeout=1).done
        (tmp_path / "go").touch()
        assert deleted.result().returncode == 0
    assert in_late(real, "list", "tables") == ""


BOOT_FAULTS = {
    # gVisor's kernel cannot size its memory files, and panics.
    "gVisor crashed while it booted: panic: ": "ulimit -f 1",
    "something may have killed it": "exec strace -fqq -o/dev/null -etrace=memfd_create "
    '-einject=memfd_create:signal=KILL "$real" "$@"',
    "the host's limit on tasks": "echo 1 >/sys/fs/cgroup"
    "$(sed -n 's|.*:pids:|/pids|p; s/^0:://p' /proc/$$/cgroup | head -1)/pids.max",
}


@pytest.mark.parametrize("cause", BOOT_FAULTS, ids=["crash", "kill", "tasks"])
def test_a_failed_boot_gives_its_cause(bundle, leftovers, tmp_path, cause):
    script = f'case "$*" in *" create "*) {BOOT_FAULTS[cause]} ;; esac'
    with wrapped(shutil.which("runsc"), tmp_path, script):
        box = bundle("echo", "ran")
        result = box.run()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert cause in result.stderr
    box.remove()
    leftovers.check()


def test_nothing_starts_without_an_audit_log(bundle, leftovers, tmp_path):
    (tmp_path / "file").touch()
    box = bundle("echo", "ran", flags=["--audit-log", tmp_path / "file/audit.jsonl"])
    result = box.run()
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert "audit" in result.stderr
    box.remove()
    leftovers.check()
