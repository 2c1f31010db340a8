"""SIGKILL to each process of a container or a pod, at each stage from `create` to `delete`."""

import shutil
import signal
import subprocess
from itertools import product

import pytest

from lab import BUILD, output, run, wait_for
from lab.kills import (
    INSIDE,
    KNOCK,
    QUIET,
    SERVER,
    Trap,
    each_trap,
    find,
    find_inside,
    kill,
    knocker,
    pairs,
    sample,
)
from lab.sandbox import command_line

BROKER = {"name": "api.broker", "upstream": f"http://{SERVER[0]}:1", "allow": ["GET /"]}
WITH_BROKER = {"brokers": [BROKER]}


def test_control_the_knocking_reaches_a_server_that_the_profile_allows(bundle, aftermath):
    knocker(bundle, "1h", network={"allow": [f"{SERVER[0]}:{SERVER[1]}"]}).start()
    wait_for(aftermath.reached, "the workload to connect")


def wait_until_ended(box):
    """A start that fails removes the container."""

    def ended():
        state = box("state", box.id)
        return '"stopped"' in state.stdout or "does not exist" in state.stderr

    wait_for(ended, "the container to stop")


STAGES = ["created", "running", "paused"]
CASES = list(product(["monitor", *INSIDE, "broker gateway"], STAGES))
BRIEF = [*product(["monitor", *INSIDE], STAGES[:2]), ("broker gateway", "running")]


@pytest.mark.parametrize(("victim", "stage"), sample(CASES, BRIEF))
def test_killing_a_process_of_the_sandbox(bundle, aftermath, victim, stage):
    box = knocker(bundle, **(WITH_BROKER if victim == "broker gateway" else {}))
    assert box.create().returncode == 0
    pid = box.pid if victim == "monitor" else find_inside(victim.split()[-1])
    assert command_line(pid)[0].endswith("brokers") == (victim == "broker gateway")
    if stage != "created":
        box("start", box.id, check=True)
    if stage == "paused":
        box("pause", box.id)
    kill(pid)
    if stage == "created":
        box("start", box.id)
    wait_until_ended(box)
    aftermath.check(box)


def runs(box, command):
    return command in box("exec", box.id, "ps", "-o", "args", check=True).stdout.splitlines()


@pytest.mark.parametrize("stage", sample(["running", "paused"], ["running"]))
@pytest.mark.parametrize("victim", ["runmoat", "runsc"])
def test_killing_a_process_of_an_exec_ends_only_that(bundle, aftermath, victim, stage):
    box = knocker(bundle, "1h").start()
    box("exec", "--detach", box.id, "sleep", "1001", check=True, **QUIET)
    pid = find(lambda argv: "exec" in argv and argv[0].endswith(victim))
    wait_for(lambda: runs(box, "sleep 1001"), "the exec to run")
    if stage == "paused":
        box("pause", box.id, check=True)
    kill(pid)
    if stage == "paused":
        box("resume", box.id, check=True)
    wait_for(lambda: not runs(box, "sleep 1001"), "the exec to end")
    box("kill", box.id, "KILL", check=True)
    aftermath.check(box)


# The calls by which each verb changes something or waits for the monitor.
VERB_STEPS = {
    "create": "mkdir renameat clone sendmsg recvmsg",
    "start": "sendmsg recvmsg",
    "exec": "clone recvmsg sendmsg",
    "kill": "sendmsg recvmsg",
    "pause": "sendmsg recvmsg",
    "update": "write",
    "delete": "sendmsg rmdir unlinkat",
}
BRIEF = pairs({"create": "mkdir renameat clone recvmsg", "start": "recvmsg", "exec": "recvmsg"})
BRIEF += pairs({"pause": "recvmsg", "delete": "sendmsg rmdir unlinkat"})


@pytest.mark.parametrize(("verb", "call"), sample(pairs(VERB_STEPS), BRIEF))
def test_killing_a_verb_at_each_of_its_steps(bundle, aftermath, tmp_path, verb, call):
    for trap in each_trap(tmp_path, call):
        box = knocker(bundle, "1s" if verb == "start" else "1h")
        if verb == "start":
            box.create()
        elif verb != "create":
            box.start()
        args = {
            "create": ["--bundle", box.path, box.id],
            "exec": ["--detach", box.id, "sleep", "1000"],
            "update": ["--memory=1g", box.id],
            "delete": ["--force", box.id],
        }
        result = run(*trap.alone, *box.command, verb, *args.get(verb, [box.id]), **QUIET)
        assert result.returncode == (-signal.SIGKILL if trap.sprang() else 0)
        if verb != "start":
            box("delete", "--force", box.id, check=True)
        aftermath.check(box)


# Calls that `run` leaves to the monitor, and to its forks before they execute a program.
MONITOR_STEPS = "setsid mount move_mount listen sendto accept4 timerfd_create kill"


@pytest.mark.parametrize("call", sample(MONITOR_STEPS.split(), ["listen", "timerfd_create"]))
def test_killing_the_monitor_at_each_of_its_steps(bundle, aftermath, tmp_path, call):
    for trap in each_trap(tmp_path, call):
        box = knocker(bundle, "1s")
        result = run(*trap.with_forks, *box.command, "run", "--bundle", box.path, box.id)
        assert result.returncode in ((1, 124, 125, 137) if trap.sprang() else (124,))
        aftermath.check(box)


def test_a_run_that_is_killed_takes_its_sandbox_and_state_with_it(bundle, audit, leftovers):
    box = bundle("sleep", "1000")
    with subprocess.Popen([*box.command, "run", "--bundle", box.path, box.id]) as caller:
        wait_for(lambda: '"running"' in box("state", box.id).stdout, "the container to run")
        caller.kill()
    run("umount", "--lazy", box.rootfs)
    leftovers.check()
    assert audit.wait("end", id=box.id)["reason"] == "killed"


# At exit_group a program has done all its work, and only its caller does not know that.
SET_UP_STEPS = {
    "nft": "sendmsg exit_group",
    "mkfs.ext4": "pwrite64 exit_group",
    "runmoat-gateway": "setresuid seccomp sendmsg",
    "runmoat-gateway-brokers": "setresuid seccomp sendmsg",
    "runsc create": "flock bind socketpair exit_group",
    "runsc start": "flock setns connect sendmsg exit_group",
}
BRIEF = pairs({"nft": "sendmsg", "runsc create": "socketpair exit_group"})
BRIEF += pairs({"runsc start": "sendmsg exit_group", "runmoat-gateway-brokers": "seccomp"})
NEEDS = {"mkfs.ext4": {"filesystem": {"scratch": "disk"}}, "runmoat-gateway-brokers": WITH_BROKER}


@pytest.mark.parametrize(("command", "call"), sample(pairs(SET_UP_STEPS), BRIEF))
def test_killing_a_program_midway_fails_the_start(bundle, aftermath, tmp_path, command, call):
    name, *verb = command.split()
    box, trap = knocker(bundle, "1h", **NEEDS.get(name, {})), Trap(tmp_path, call)
    with trap.set_in(shutil.which(name) or BUILD / name, *verb):
        result = box.run()
    assert trap.sprang()
    assert result.returncode == 1
    assert ("gateway" if "gateway" in name else command) in result.stderr
    assert bool(aftermath.ids("start")) == (command == "runsc start")
    aftermath.check(box)


CASES = list(product(["exec", "kill", "pause", "resume", "ps"], ["connect", "exit_group"]))


@pytest.mark.parametrize(("verb", "call"), sample(CASES, [("pause", "exit_group")]))
def test_killing_a_later_call_of_runsc_stops_no_clock(bundle, aftermath, tmp_path, verb, call):
    box, trap = knocker(bundle, "6s"), Trap(tmp_path, call)
    with trap.set_in(shutil.which("runsc"), verb):
        box.start()
        if verb == "resume":
            box("pause", box.id, check=True)
        box(verb, box.id, *{"exec": ["true"], "kill": ["WINCH"]}.get(verb, []))
        wait_for(trap.sprang, "runsc to be killed")
    aftermath.check(box)
    assert aftermath.audit.wait("end", id=box.id)["reason"] == "timeout"


def member_of(bundle, pod, script=f"echo up; {KNOCK}"):
    """In the pod's pid namespace, so that each sees the others' processes."""
    member = bundle("sh", "-c", script).joining(pod.id, pod.pid)
    member.spec["linux"]["namespaces"][0] = {"type": "pid", "path": f"/proc/{pod.pid}/ns/pid"}
    return member


def wait_until_swept(member):
    """Its gofer ends when runsc has ended its processes and deleted it."""
    wait_until_ended(member)
    wait_for(lambda: output("pgrep", "-cf", "^runsc-gofer") == "1", "the member's gofer to go")


def member_at(stage, bundle, pod):
    member = member_of(bundle, pod)
    assert member.create().returncode == 0
    if stage == "running":
        member("start", member.id, check=True)
    return member


def check_that_the_pod_lives(bundle, aftermath, pod, member):
    other = member_of(bundle, pod, "ps -o args")
    listing = other.run(check=True).stdout
    assert ("sleep 1000" in listing, "knock" in listing) == (True, False)
    pod("kill", pod.id, "KILL", check=True)
    aftermath.check(member, other, pod)


CASES = pairs({"monitor": "created running", "gofer": "running", "runsc wait": "running"})


@pytest.mark.parametrize(("victim", "stage"), sample(CASES, [CASES[0], CASES[1], CASES[-1]]))
def test_killing_a_process_of_a_pods_member_ends_only_that(bundle, aftermath, victim, stage):
    pod = bundle("sleep", "1000").as_pod().start()
    member = member_at(stage, bundle, pod)
    if stage == "running":
        wait_for(lambda: member.stdout == "up\n", "the member to run")
    matchers = {
        "gofer": lambda argv: argv[0] == "runsc-gofer" and member.id in " ".join(argv),
        "runsc wait": lambda argv: "wait" in argv,
    }
    kill(member.pid if victim == "monitor" else find(matchers[victim]))
    if stage == "created":
        member("start", member.id)
    wait_until_swept(member)
    check_that_the_pod_lives(bundle, aftermath, pod, member)


CASES = pairs({"create": "flock sendmsg exit_group", "start": "socketpair sendmsg exit_group"})


@pytest.mark.parametrize(("verb", "call"), sample(CASES, [("start", "exit_group")]))
def test_killing_runsc_as_a_member_starts_ends_only_that(bundle, aftermath, tmp_path, verb, call):
    pod, trap = bundle("sleep", "1000").as_pod(), Trap(tmp_path, call)
    pod.start()
    member = member_of(bundle, pod)
    with trap.set_in(shutil.which("runsc"), verb):
        result = member.run()
        wait_until_swept(member)
    assert trap.sprang()
    assert (result.returncode, f"runsc {verb}" in result.stderr) == (1, True)
    check_that_the_pod_lives(bundle, aftermath, pod, member)


CASES = list(product(["monitor", "kernel"], ["created", "running"]))


@pytest.mark.parametrize(("victim", "stage"), sample(CASES, [("monitor", "running")]))
def test_killing_a_pods_sandbox_ends_its_members(bundle, aftermath, victim, stage):
    pod = bundle("sleep", "1000").as_pod().start()
    member = member_at(stage, bundle, pod)
    kill(pod.pid if victim == "monitor" else find_inside(victim))
    wait_until_ended(member)
    aftermath.check(member, pod)
