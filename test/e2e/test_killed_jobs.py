"""SIGKILL to each process of a job, a pool or a session, at each stage."""

import json
import signal
from contextlib import contextmanager
from itertools import product
from subprocess import PIPE

import pytest

from lab import BUILD, BUSYBOX_ROOT, RUNMOAT, images, output, run, wait_for
from lab.jobs import ALICE, BUSYBOX, Caller, Pool, programs
from lab.kills import (
    INSIDE,
    KNOCK,
    SERVER,
    Trap,
    each_trap,
    find_inside,
    kill,
    pairs,
    sample,
)
from lab.sandbox import status_field

root = Caller()
FAILED, TIMEOUT = 125, 124


def sandboxes():
    listed = json.loads(output(RUNMOAT, "list", "--format=json"))
    return {one["id"]: one["pid"] for one in listed if one["status"] == "running"}


def find_victim(name):
    """Of the only sandbox that there is."""
    (monitor,) = wait_for(sandboxes).values()
    if name in INSIDE:
        return find_inside(name)
    return monitor if name == "monitor" else int(status_field(monitor, "PPid"))


@contextmanager
def started(caller, *args):
    """A client that is knocking, and that has not hung once the block ends."""
    with caller.popen(*args, "--", "sh", "-c", f"echo up; {KNOCK}", stderr=PIPE) as client:
        try:
            assert client.stdout.readline() == b"up\n"
            yield client
            client.communicate(timeout=60)
        finally:
            client.kill()


@pytest.fixture
def job(tmp_path):
    """The arguments of one that takes a file, leaves one and runs out its time."""
    (tmp_path / "input").write_text("text\n")
    flags = [f"--in={tmp_path}/input", f"--out={tmp_path}/out", "--time=1s"]
    return ["job", BUSYBOX, *flags, "--", "sh", "-c", f"cp in/input out/$RANDOM.txt; {KNOCK}"]


def test_control_a_jobs_knocking_reaches_a_server_that_the_profile_allows(profile, aftermath):
    name = profile(network={"allow": [f"{SERVER[0]}:{SERVER[1]}"]})
    with started(Caller(profile=name), "job", BUSYBOX) as client:
        wait_for(aftermath.reached, "the workload to connect")
        client.kill()
    aftermath.leftovers.check()


# These go unnoticed by a workload that only knocks, so its clock has to end it.
SURVIVED = ["gateway", "pool"]
VICTIMS = ["client", "keeper", "monitor", *INSIDE]
CASES = [*product(VICTIMS, ["cold", "pooled"]), ("pool", "pooled")]
BRIEF = pairs({"monitor": "cold", "kernel": "cold", "keeper": "pooled", "pool": "pooled"})


@pytest.mark.parametrize(("victim", "kind"), sample(CASES, BRIEF))
def test_killing_a_process_of_a_running_job(aftermath, tmp_path, victim, kind):
    flags = [BUSYBOX, f"--out={tmp_path}", "--time=4s" if victim in SURVIVED else "--time=1h"]
    with Pool(size=0, profile="default" if kind == "pooled" else "strict") as pool:
        with started(root, "job", *flags) as client:
            kill({"client": client.pid, "pool": pool.daemon.pid}.get(victim) or find_victim(victim))
        statuses = {"client": -signal.SIGKILL, "keeper": FAILED, "monitor": FAILED}
        assert client.returncode == statuses.get(victim, TIMEOUT if victim in SURVIVED else 137)
    if victim == "pool":
        replace_socket()
    aftermath.leftovers.check()  # A job needs no `delete`.
    aftermath.check()


def replace_socket():
    """That of a pool that was killed goes when the pool next starts."""
    with Pool(size=0):
        pass


CLIENT_STEPS = "clone sendmsg recvmsg"


@pytest.mark.parametrize("call", sample(CLIENT_STEPS.split(), ["sendmsg"]))
def test_killing_a_jobs_client_at_each_of_its_steps(aftermath, tmp_path, job, call):
    for trap in each_trap(tmp_path, call):
        status = run(*trap.alone, RUNMOAT, *job).returncode
        assert status == (-signal.SIGKILL if trap.sprang() else TIMEOUT)
        aftermath.leftovers.check()
        aftermath.check()


# Calls that the client leaves to the keeper and the monitor.
KEEPER_STEPS = "setsid renameat alarm wait4 rmdir unlinkat"


@pytest.mark.parametrize("call", sample(KEEPER_STEPS.split(), ["renameat"]))
def test_killing_a_jobs_keeper_at_each_of_its_steps(aftermath, tmp_path, job, call):
    keeper = BUILD / "runmoat-keeper"
    for helper in set(programs()) - {keeper}:  # The trap runs a copy, which looks beside itself.
        (tmp_path / helper.name).symlink_to(helper)
    for trap in each_trap(tmp_path, call):
        with trap.set_in(keeper):
            status = root(*job).returncode
        assert status in ((FAILED, TIMEOUT) if trap.sprang() else (TIMEOUT,))
        aftermath.check()


@pytest.mark.parametrize("call", sample(["recvmsg", "sendmsg", "write", "clone"], ["sendmsg"]))
def test_killing_a_pooled_keeper_at_each_of_its_steps(aftermath, tmp_path, job, call):
    for trap in each_trap(tmp_path, call):
        with Pool(), trap.set_on(find_victim("keeper")):
            status = root(*job).returncode
            aftermath.check_workloads_end()
        assert status in ((FAILED, TIMEOUT) if trap.sprang() else (TIMEOUT,))
        aftermath.check()


@pytest.mark.parametrize("call", sample(["chroot", "sendmsg", "exit_group"], ["sendmsg"]))
def test_killing_the_collector_fails_the_job(aftermath, tmp_path, job, call):
    trap = Trap(tmp_path, call)
    with trap.set_in(BUILD / "runmoat-collect"):
        result = root(*job)
    assert trap.sprang()
    assert (result.returncode, "runmoat-collect" in result.stderr) == (FAILED, True)
    assert aftermath.audit.wait("results")["complete"] is False
    aftermath.check()


@pytest.mark.parametrize("call", sample(["chroot", "utimensat", "exit_group"], ["utimensat"]))
def test_killing_the_unpacker_caches_nothing(aftermath, tmp_path, call):
    archive, trap = tmp_path / "image.tar", Trap(tmp_path, call)
    archive.write_bytes(images.archive("x", [images.layer_of(BUSYBOX_ROOT)]))
    with trap.set_in(BUILD / "runmoat-unpack"):
        assert "runmoat-unpack" in root.job("true", f"--image={archive}")["error"]
    assert trap.sprang()
    assert root.job("echo whole", f"--image={archive}")["stdout"] == "whole\n"
    aftermath.check()


@pytest.mark.parametrize("victim", sample(VICTIMS[1:], ["keeper", "gateway"]))
def test_a_pool_replaces_a_ready_sandbox_that_lost_a_process(aftermath, victim):
    with Pool() as pool:
        (old,) = sandboxes()
        kill(find_victim(victim))
        wait_for(lambda: sandboxes().keys() - {old}, "another sandbox")
        pool.wait_until_full()
        result = Caller(ALICE).job("echo whole")
        assert (result["stdout"], result["stderr"], result["pooled"]) == ("whole\n", "", True)
    aftermath.leftovers.check()
    aftermath.check()


POOL_STEPS = pairs({"pool": "recvmsg sendmsg clone", "queue": "accept4 recvfrom sendmsg"})


@pytest.mark.parametrize(
    ("victim", "call"), sample(POOL_STEPS, pairs({"pool": "clone", "queue": "recvfrom"}))
)
def test_killing_the_pool_at_each_of_its_steps(aftermath, tmp_path, victim, call):
    for trap in each_trap(tmp_path, call):
        with Pool() as pool, trap.set_on(pool.queue() if victim == "queue" else pool.daemon.pid):
            result = Caller(ALICE).job(KNOCK, "--time=1s")
        assert result["exit_code"] in ((FAILED, TIMEOUT) if trap.sprang() else (TIMEOUT,))
        replace_socket()
        aftermath.leftovers.check()
        aftermath.check()


def start_session(time):
    return root("session", "start", BUSYBOX, f"--time={time}", check=True).stdout.strip()


CASES = list(product(VICTIMS[1:], ["idle", "in a call"]))


@pytest.mark.parametrize(("victim", "stage"), sample(CASES, CASES[:2] + CASES[3:4]))
def test_killing_a_process_of_a_session(aftermath, victim, stage):
    session = start_session("5s" if victim in SURVIVED else "1h")
    pid = find_victim(victim)
    if stage == "idle":
        kill(pid)
    else:
        with started(root, "session", "exec", session) as client:
            kill(pid)
        assert client.returncode in (FAILED, TIMEOUT, 128, 137)  # 128 is runsc's own failure.
    aftermath.check_workloads_end()
    wait_for(lambda: not root.json("session", "list", "--json")["sessions"], "it to be unlisted")
    assert "you have no session" in root("session", "exec", session, "true").stderr
    root("session", "stop", start_session("1h"), check=True)
    aftermath.leftovers.check()
    aftermath.check()


@pytest.mark.parametrize("victim", sample(["handler", "monitor"], ["handler"]))
def test_killing_a_process_of_a_call_ends_only_that_call(aftermath, victim):
    def knocking():
        return "knock" in root("session", "exec", session, "ps", check=True).stdout

    session = start_session("1h")
    keeper = find_victim("keeper")
    with started(root, "session", "exec", session) as client:
        handler = int(output("pgrep", "--newest", "--parent", keeper))
        assert knocking()
        kill(handler if victim == "handler" else int(output("pgrep", "--parent", handler)))
    assert client.returncode == FAILED
    wait_for(lambda: not knocking(), "the call's processes to end")
    root("session", "stop", session, check=True)
    aftermath.leftovers.check()
    aftermath.check()
