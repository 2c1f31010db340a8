"""What a monitor is asked: in turns, without blocking, and with the true cause of a failure."""

import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import BUILD, output, run, wait_for
from lab.kills import QUIET, wrapped
from lab.sandbox import cpu_limit, memory_limit, notices

TICK = "while :; do echo tick; sleep 0.05; done"


def ticks(box):
    before = len(box.stdout)
    wait_for(lambda: len(box.stdout) > before, "the workload to run", timeout=30)


def test_of_several_pauses_at_once_one_succeeds_and_one_resume_undoes_it(bundle):
    box = bundle("sh", "-c", TICK).start()
    with ThreadPoolExecutor(4) as threads:
        for verb, status in [("pause", "paused"), ("resume", "running")] * 4:
            results = list(threads.map(lambda _, verb=verb: box(verb, box.id), range(4)))
            assert sorted(result.returncode for result in results) == [0, 1, 1, 1]
            assert box.state()["status"] == status
            if verb == "resume":
                ticks(box)


def test_two_updates_at_once_both_hold(bundle):
    box = bundle("sleep", "1000").start()
    with ThreadPoolExecutor(2) as threads:
        for size in (900, 800, 700, 600):
            flags = [f"--memory={size}m", f"--cpu-quota={size * 100}"]
            list(threads.map(lambda flag: box("update", flag, box.id, check=True), flags))
            assert (memory_limit(box.pid), cpu_limit(box.pid)) == (size << 20, size / 1000)


def test_a_monitor_answers_while_a_start_takes_its_time(bundle, tmp_path, audit):
    box = bundle("echo", "ran")
    script = f'case "$*" in *" start "*) : >{tmp_path}/reached; exec sleep 1000; esac'
    with wrapped(shutil.which("runsc"), tmp_path, script), ThreadPoolExecutor(1) as thread:
        assert box.create().returncode == 0
        start = thread.submit(box, "start", box.id)
        wait_for((tmp_path / "reached").exists, "runsc start")
        box("kill", box.id, "KILL", check=True, timeout=20)
        start.result(20)
        box.wait_until_stopped()
    assert (audit.wait("end", id=box.id)["reason"], box.stdout) == ("killed", "")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo libgone.so: cannot open shared object >&2; exit 127", "libgone.so: cannot open"),
        ("exit 1", "gave no reason"),
    ],
    ids=["it says why", "silent"],
)
def test_a_gateway_that_dies_fails_the_start_with_its_cause(bundle, tmp_path, script, cause):
    box = bundle("echo", "ran")
    with wrapped(BUILD / "runmoat-gateway", tmp_path, script):
        result = box.run(timeout=30)
    assert (result.returncode, result.stdout) == (1, "")
    assert "the gateway did not start" in result.stderr
    assert cause in result.stderr


def test_a_gateway_that_cannot_be_run_fails_the_start_with_its_cause(bundle):
    box, program = bundle("echo", "ran"), BUILD / "runmoat-gateway"
    output("mount", "--bind", "/dev/null", program)
    try:
        result = box.run(timeout=30)
    finally:
        run("umount", program)
    assert (result.returncode, result.stdout) == (1, "")
    assert "runmoat-gateway is not installed" in result.stderr
    assert box.run().stdout == "ran\n"


def test_a_failure_of_runsc_exec_is_not_the_workloads_exit(bundle, audit):
    box = bundle("sleep", "1000").start()
    assert box("exec", box.id, "sh", "-c", "exit 128").returncode == 128
    assert audit.wait("exec_end", id=box.id, status=128)["reason"] == "exited"

    result = box("exec", "--cwd=/nonexistent", box.id, "true")
    assert result.returncode != 0
    assert "/nonexistent" in notices(result.stderr)[-1]
    assert "/nonexistent" in audit.wait("exec_end", id=box.id, reason="error")["detail"]


def test_kill_fails_for_a_pid_that_is_not_there(bundle, tmp_path):
    box = bundle("sleep", "1000").start()
    result = box("kill", "--pid=9999", box.id, "TERM")
    assert (result.returncode, "9999" in result.stderr) == (1, True)

    flags = ["--detach", f"--internal-pid-file={tmp_path}/pid"]
    box("exec", *flags, box.id, "sleep", "1001", check=True, **QUIET)
    box("kill", f"--pid={(tmp_path / 'pid').read_text()}", box.id, "KILL", check=True)
    wait_for(lambda: "1001" not in box("exec", box.id, "ps").stdout, "the exec to end")


@pytest.mark.parametrize("through", ["kill", "pid"])
def test_a_signal_right_after_the_start_finds_the_workload_running(bundle, through):
    """The shell is busy for a while before it has its handler, as any program is on a busy host."""
    script = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done; trap 'exit 3' TERM; sleep 99 & wait"
    for _ in range(3):
        box = bundle("sh", "-c", script).start()
        if through == "kill":
            box("kill", box.id, "TERM", check=True)
        else:
            os.kill(box.pid, signal.SIGTERM)
        assert json.loads(box("wait", box.id).stdout)["exitStatus"] == 3


def test_a_signal_reaches_a_new_workload_that_never_rests(bundle):
    box = bundle("sh", "-c", "trap 'exit 3' TERM; while :; do :; done").start()
    box("kill", box.id, "TERM", check=True)
    assert json.loads(box("wait", box.id).stdout)["exitStatus"] == 3


def test_signals_that_are_held_arrive_in_order(bundle):
    box = bundle("sh", "-c", TICK).start()
    box("pause", box.id, check=True)
    for name in ("STOP", "CONT"):
        box("kill", box.id, name, check=True)
    box("resume", box.id, check=True)
    wait_for(lambda: not run("pgrep", "-f", "runsc.* (kill|exec) ").stdout, "both to be sent")
    for _ in range(20):
        ticks(box)


@pytest.mark.parametrize("stage", ["before create", "in create", "before start", "in start"])
def test_a_member_of_a_pod_that_expires_ends_with_124(bundle, tmp_path, audit, stage):
    when, verb = stage.split()
    script = f'case "$*" in *" {verb} "*member-*) exec sleep 1000; esac' if when == "in" else ""
    with wrapped(shutil.which("runsc"), tmp_path, script):
        pod = bundle("sleep", "1000", profile={"limits": {"time": "3s"}}).as_pod().start()
        member = bundle("sleep", "1000").joining(pod.id, pod.pid)
        member.command = pod.command
        if stage == "before create":
            pod.wait_until_stopped()
        assert member.create().returncode == 0, member.stderr
        if stage == "before start":
            pod.wait_until_stopped()
        member("start", member.id, check=True)
        assert json.loads(member("wait", member.id).stdout)["exitStatus"] == 124
    assert "time limit of 3s" in notices(member.stderr)[-1]
    assert audit.wait("end", id=member.id)["reason"] == "timeout"


def test_a_member_cannot_join_a_pod_that_was_killed(bundle):
    pod = bundle("sleep", "1000").as_pod().start()
    member = bundle("true").joining(pod.id, pod.pid)
    pod("kill", pod.id, "KILL", check=True)
    pod.wait_until_stopped()
    assert "it is not running" in member.create().stderr
