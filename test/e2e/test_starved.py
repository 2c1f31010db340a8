"""Full disks and silent far ends: a clear error or a counted loss, and the clock holds."""

import errno
import os
import socket
import subprocess
from contextlib import contextmanager

import pytest

from lab import RUNMOAT, output, run, wait_for
from lab.audit import AuditLog
from lab.jobs import BUSYBOX, Caller
from lab.leftovers import gvisor_runs
from lab.sandbox import status_field
from lab.stalls import locked

SPIN = "while :; do :; done"
SHORT = {"limits": {"time": "2s"}}


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk"
    output("mount", "--mkdir", "-t", "tmpfs", "-o", "size=256k", "lab", path)
    yield path
    run("umount", "--lazy", path)


@contextmanager
def filled(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(1 << 20))
    yield
    (disk / "filler").unlink()


def pad_to_a_full_page(log):
    """Otherwise the next event would fit in the block that the file already has."""
    with log.open("ab") as file:
        file.write(b"{" + b" " * ((-log.stat().st_size - 3) % 4096) + b"}\n")


def test_a_full_state_disk_refuses_a_new_container(disk, bundle, leftovers):
    box = bundle("echo", "ran", flags=["--root", disk / "state"])
    with filled(disk):
        result = box.run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "state" in result.stderr
    assert "No space left" in result.stderr
    assert not list((disk / "state").iterdir())
    assert box.run().stdout == "ran\n"
    box.remove()
    leftovers.check()


def test_a_full_state_disk_loses_nothing_of_a_running_container(disk, bundle, audit):
    box = bundle("sh", "-c", SPIN, flags=["--root", disk / "state"], profile=SHORT).start()
    with filled(disk):
        assert '"exitStatus": 124' in box("wait", box.id, check=True).stdout
        box("delete", box.id, check=True)
    assert audit.wait("end", id=box.id)["reason"] == "timeout"


def test_a_full_log_disk_refuses_a_new_container(disk, bundle):
    box = bundle("echo", "ran", flags=["--audit-log", disk / "audit.jsonl"])
    with filled(disk):
        result = box.run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "audit log" in result.stderr
    assert "No space left" in result.stderr


def test_a_full_log_disk_stops_no_clock_and_the_loss_is_counted(disk, bundle):
    log = AuditLog(disk / "audit.jsonl")
    limits = {"limits": {"time": "4s"}}
    box = bundle("sh", "-c", SPIN, flags=["--audit-log", log.path], profile=limits).start()
    pad_to_a_full_page(log.path)
    with filled(disk):
        refused = box("exec", box.id, "echo", "ran")
        assert '"exitStatus": 124' in box("wait", box.id, check=True).stdout
    assert (refused.returncode, refused.stdout) == (1, "")
    assert not log.events("end")

    box("delete", box.id, check=True)
    (end,) = log.events("end")
    assert (end["reason"], end["status"], end["audit_lost"]) == ("timeout", 124, 1)


@pytest.mark.parametrize("reader", ["closed", "stalled"])
def test_output_that_nobody_takes_is_counted(bundle, audit, reader):
    box = bundle("yes", profile=SHORT)
    command = [*box.command, "run", "--bundle", box.path, box.id]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as caller:
        if reader == "closed":
            caller.stdout.close()
        assert caller.wait(60) == 124
        taken = 0 if reader == "closed" else len(caller.stdout.read())
    counts = audit.wait("end", id=box.id)["output"]
    assert counts["lost"] > 0
    assert counts["kept"] == taken + counts["lost"]


def is_stuck(pid):
    return any(status_field(thread, "State") == "D" for thread in os.listdir(f"/proc/{pid}/task"))


def test_a_monitor_that_is_stuck_in_the_kernel_stops_no_clock(bundle, audit):
    script = "while :; do echo y; sleep 0.1; done"
    box = bundle("sh", "-c", script, profile={"limits": {"time": "8s"}})
    command = [*box.command, "run", "--bundle", box.path, "--pid-file", box.path / "pid", box.id]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as caller:
        assert caller.stdout.readline() == b"y\n"
        with locked(caller.stdout):
            wait_for(lambda: is_stuck(box.pid), "the monitor to be stuck")
            assert gvisor_runs()
            wait_for(lambda: not gvisor_runs(), "gVisor to be killed")
            assert is_stuck(box.pid)
        assert caller.wait(60) == 124
    assert audit.wait("end", id=box.id)["reason"] == "timeout"


def test_a_resolver_that_never_answers_stops_no_clock(bundle, audit):
    with socket.socket(type=socket.SOCK_DGRAM) as resolver:
        resolver.bind(("127.0.0.77", 53))
        resolver.settimeout(60)
        network = {"allow": ["slow.example:80"], "resolvers": ["127.0.0.77"]}
        script = "while :; do wget -q http://slow.example/; done"
        box = bundle("sh", "-c", script, profile={"limits": {"time": "3s"}, "network": network})
        box.spec["linux"]["namespaces"].remove({"type": "network"})
        assert box.run().returncode == 124
        assert b"slow" in resolver.recv(512)
    assert audit.wait("end", id=box.id)["reason"] == "timeout"


def test_a_stdout_that_was_never_open_stops_no_clock(bundle):
    box = bundle("yes", profile=SHORT)
    command = [*box.command, "run", "--bundle", box.path, box.id]
    assert run("sh", "-c", '"$@" >&- 2>&-', "-", *command).returncode == 124


def test_an_exec_whose_reader_never_reads_stops_no_clock(bundle, audit):
    box = bundle("sleep", "1000", profile={"limits": {"time": "4s"}}).start()
    command = [*box.command, "exec", box.id, "yes"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as caller:
        assert caller.wait(60) == 124
        taken = len(caller.stdout.read())
    counts = audit.wait("exec_end", id=box.id)["output"]
    assert counts["kept"] == taken + counts["lost"] > taken


def test_a_job_whose_reader_never_reads_stops_no_clock(audit, leftovers):
    with Caller().popen("job", BUSYBOX, "--time=1s", "yes", stderr=subprocess.DEVNULL) as client:
        end = audit.wait("end")
        taken = len(client.stdout.read())
    assert (client.returncode, end["reason"]) == (124, "timeout")
    assert end["output"]["kept"] == taken + end["output"]["lost"] > taken
    leftovers.check()


@pytest.mark.parametrize("flag", ["--root", "--audit-log"])
def test_a_full_disk_refuses_a_job(disk, leftovers, flag):
    job = [flag, disk / "here", "job", BUSYBOX, "echo", "ran"]
    with filled(disk):
        result = Caller()(*job)
    assert (result.returncode, result.stdout) == (125, "")
    assert "No space left" in result.stderr
    assert Caller()(*job).stdout == "ran\n"
    leftovers.check()


@pytest.mark.parametrize("words", ["list", "profile list", "check-egress a.example:80", "--help"])
def test_a_command_that_cannot_print_says_so(words):
    with open("/dev/full", "w") as full:
        result = run(RUNMOAT, *words.split(), stdout=full)
    assert result.returncode != 0
    assert "cannot write to stdout" in result.stderr
