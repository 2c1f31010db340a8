"""SIGKILL to each process, at each stage: no limit is lifted, nothing hangs, `delete` cleans up."""

import itertools
import os
import select
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from lab import leftovers as host
from lab import output, run, wait_for
from lab.sandbox import kernel_pids, status_field

FULL = "RUNMOAT_SOAK" in os.environ
SERVER = ("203.0.113.77", 8099)
KNOCK = f"while :; do echo knock | nc -w1 {SERVER[0]} {SERVER[1]}; sleep 0.2; done 2>/dev/null"


@pytest.fixture
def reached():
    """A server beside the engine. Calling it says whether anything has connected."""
    output("ip", "address", "add", f"{SERVER[0]}/32", "dev", "lo")
    with socket.create_server(SERVER) as server:
        yield lambda: bool(select.select([server], [], [], 0)[0])
    output("ip", "address", "delete", f"{SERVER[0]}/32", "dev", "lo")


def knocker(bundle, **profile):
    """On the host's network, where the server is, and trying to reach it until its clock ends."""
    box = bundle("sh", "-c", KNOCK, profile={"limits": {"time": "3s"}, **profile})
    box.spec["linux"]["namespaces"].remove({"type": "network"})
    box.save()
    return box


def command_line(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    return [""]


def find(matches):
    """One of this lab's runmoat or runsc processes, all of which this test started."""
    return wait_for(lambda: [p for p in sorted(host.processes()) if matches(command_line(p))])[0]


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


VICTIMS = {
    "monitor": lambda argv: "create" in argv and "/runmoat" in argv[0] and "--bundle" in argv,
    "gateway": lambda argv: argv[0].endswith("runmoat-gateway"),
    "kernel": lambda argv: argv[0] == "runsc-sandbox",
    "gofer": lambda argv: argv[0] == "runsc-gofer",
    "exec monitor": lambda argv: "exec" in argv and argv[0].endswith("runmoat"),
    "runsc exec": lambda argv: "exec" in argv and argv[0].endswith("runsc"),
}
CASES = [
    (victim, stage)
    for victim, stage in itertools.product(VICTIMS, ["created", "running", "paused"])
    if not ("exec" in victim and stage == "created") and (FULL or stage != "paused")
]


def assert_one_end_for_each_start(audit, container_id):
    starts, ends = (audit.events(event, id=container_id) for event in ("start", "end"))
    assert len(starts) == len(ends) <= 1


def test_control_the_knocking_reaches_a_server_that_the_profile_allows(bundle, reached):
    knocker(bundle, network={"allow": [f"{SERVER[0]}:{SERVER[1]}"]}).start()
    wait_for(reached, "the workload to connect")


@pytest.mark.parametrize(("victim", "stage"), CASES)
def test_killing_a_process_of_the_sandbox(bundle, audit, leftovers, reached, victim, stage):
    box = knocker(bundle)
    assert box.create().returncode == 0
    if stage != "created":
        box("start", box.id, check=True)
    if "exec" in victim:
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        box("exec", "--detach", box.id, "sleep", "1000", **quiet)
    if stage == "paused":
        box("pause", box.id)
    kill(find(VICTIMS[victim]))
    if stage == "created":
        box("start", box.id)

    def ended():
        """A start that fails removes the container."""
        state = box("state", box.id)
        return '"stopped"' in state.stdout or "does not exist" in state.stderr

    wait_for(ended, "the container to stop")
    wait_for(lambda: not kernel_pids(box.id), "the sandbox to end")
    assert not reached()
    box("delete", "--force", box.id, check=True)
    box.remove()
    leftovers.check()
    assert_one_end_for_each_start(audit, box.id)


def killed_at(box, call, count, *args):
    """Runs a verb and kills it as it enters that system call for the `count`th time."""
    inject = [
        "strace",
        "-o/dev/null",
        f"-etrace={call}",
        f"-einject={call}:signal=KILL:when={count}",
    ]
    result = run(*inject, *box.command, *args, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    assert result.returncode in (0, -signal.SIGKILL)
    return result.returncode != 0


# The calls by which each verb changes something or waits for the monitor.
STEPS = {
    "create": ["mkdir", "renameat", "clone", "sendmsg", "recvmsg"],
    "start": ["sendmsg", "recvmsg"],
    "exec": ["clone", "recvmsg", "sendmsg"],
    "delete": ["sendmsg", "rmdir", "unlinkat"],
}


@pytest.mark.parametrize("verb", STEPS)
def test_killing_a_verb_at_each_of_its_steps(bundle, audit, leftovers, verb):
    def attempt(call, count):
        box = bundle("sleep", "1000")
        if verb == "start":
            box.create()
        elif verb != "create":
            box.start()
        args = {
            "create": ["--bundle", box.path, box.id],
            "exec": ["--detach", box.id, "sleep", "1000"],
            "delete": ["--force", box.id],
        }
        killed = killed_at(box, call, count, verb, *args.get(verb, [box.id]))
        box("delete", "--force", box.id, check=True)
        box.remove()
        leftovers.check()
        assert_one_end_for_each_start(audit, box.id)
        return killed

    for call in STEPS[verb]:
        assert attempt(call, 1), f"{verb} never calls {call}"
        for count in itertools.count(2, 1 if FULL else 5):
            if not attempt(call, count):
                break


def test_a_run_that_is_killed_takes_its_sandbox_and_state_with_it(bundle, audit, leftovers):
    box = bundle("sleep", "1000")
    with subprocess.Popen([*box.command, "run", "--bundle", box.path, box.id]) as caller:
        wait_for(lambda: '"running"' in box("state", box.id).stdout, "the container to run")
        caller.kill()
    run("umount", "--lazy", box.rootfs)
    leftovers.check()
    assert audit.wait("end", id=box.id)["reason"] == "killed"


def engine_process(docker, name, monitor):
    if name == "shim":
        return int(status_field(monitor, "PPid"))
    if name == "containerd":
        return int(Path("/run/docker/containerd/containerd.pid").read_text())
    return docker.daemon.pid


@pytest.mark.parametrize("stage", ["starting", "running"] if FULL else ["running"])
@pytest.mark.parametrize("victim", ["shim", "containerd", "dockerd"])
def test_killing_a_process_of_the_engine(docker, audit, leftovers, reached, victim, stage):
    limits = {"limits": {"time": "3s"}}
    container = docker.create("--network=host", "bb", "sh", "-c", KNOCK, profile=limits)
    with docker.popen("start", container, stderr=subprocess.DEVNULL) as client:
        if stage == "running":
            client.wait()
        wait_for(lambda: kernel_pids(container), "the sandbox to boot")
        monitor = wait_for(lambda: pid_of_monitor(container))
        kill(engine_process(docker, victim, monitor))
        client.wait(60)

    # With no help from the engine, which may be dead.
    wait_for(
        lambda: not audit.events("start", id=container.id) or not kernel_pids(container),
        "the workload to end",
    )
    assert not reached()
    if victim == "dockerd":
        docker.daemon.kill()
        docker.start_daemon()
    wait_for(lambda: docker("rm", "-f", container).returncode == 0, "the engine to remove it")
    wait_for(lambda: not ours(leftovers.found()), lambda: f"these to go: {leftovers.found()}")
    assert_one_end_for_each_start(audit, container.id)


def pid_of_monitor(container):
    """The monitor is a fork of `create`, and outlives it."""
    pids = [
        pid
        for pid in host.processes()
        if VICTIMS["monitor"](argv := command_line(pid)) and container.id in argv
    ]
    return pids[0] if len(pids) == 1 and status_field(pids[0], "NSsid") == str(pids[0]) else None


def ours(found):
    """A restarted engine makes links and namespaces of its own."""
    return [(kind, name) for kind, name in found if kind != "link" and "/netns/" not in name]
