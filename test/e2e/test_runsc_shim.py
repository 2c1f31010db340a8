"""Replays the calls that containerd-shim-runsc-v1 makes, since Debian does not ship that shim."""

import json
import signal
import subprocess

import pytest

from lab import wait_for


@pytest.fixture
def shim_bundle(bundle, tmp_path):
    flags = [f"--{name}={tmp_path}/{name}" for name in ("root", "log", "panic-log")]
    return lambda *args: bundle(*args, flags=[*flags, "--log-format=json"])


@pytest.fixture
def pod(shim_bundle):
    return shim_bundle("sleep", "1000").as_pod().start()


def start_member(shim_bundle, pod, script):
    """The shim gives a member's pipes to `start`, not to `create`."""
    member = shim_bundle("sh", "-c", script).joining(pod.id, pod.pid)
    member.save()
    where = ["--bundle", member.path, "--pid-file", member.path / "pid"]
    member("create", *where, "--user-log", member.path / "user.log", member.id, check=True)
    with (member.path / "stdout").open("w") as out, (member.path / "stderr").open("w") as err:
        member("start", member.id, stdout=out, stderr=err, check=True)
    return member


def test_a_members_output_and_status(shim_bundle, pod):
    member = start_member(shim_bundle, pod, "id -u; echo err >&2; exit 3")
    assert json.loads(member("wait", member.id, check=True).stdout)["exitStatus"] == 3
    assert (member.stdout, member.stderr) == ("65534\n", "err\n")
    assert member.state()["status"] == "stopped"
    member("delete", member.id, check=True)
    assert pod.state()["status"] == "running"


def test_stats_kill_and_delete(shim_bundle, leftovers, pod):
    member = start_member(shim_bundle, pod, "sleep 1000")
    assert json.loads(member("events", "--stats", member.id, check=True).stdout)["type"] == "stats"
    for box in (member, pod):
        with subprocess.Popen([*box.command, "wait", box.id], stdout=subprocess.PIPE) as wait:
            box("kill", "--all", box.id, int(signal.SIGKILL), check=True)
            assert json.load(wait.stdout)["exitStatus"] == 137
        box("delete", "--force", box.id, check=True)
        box.remove()
    leftovers.check()


def test_exec_is_signalled_by_its_pid_in_the_sandbox(shim_bundle, pod, tmp_path):
    member = start_member(shim_bundle, pod, "sleep 1000")
    script = "trap 'exit 8' TERM; echo ready; while :; do sleep 0.1; done"
    process, inner_pid = tmp_path / "process.json", tmp_path / "inner.pid"
    process.write_text(json.dumps({**member.spec["process"], "args": ["sh", "-c", script]}))
    files = ["--process", process, "--internal-pid-file", inner_pid, "--pid-file", tmp_path / "pid"]
    command = [*member.command, "exec", *files, member.id]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as running:
        assert running.stdout.readline() == b"ready\n"
        pid = wait_for(lambda: inner_pid.exists() and inner_pid.read_text())
        member("kill", "--pid", pid, member.id, int(signal.SIGTERM), check=True)
        assert running.wait(60) == 8
    assert member.state()["status"] == "running"
