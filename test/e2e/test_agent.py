"""The agent runs a job's command and a session's calls. Nothing rests on its good behaviour."""

import hashlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from lab import wait_for
from lab.jobs import BUSYBOX, Caller, Pool, Session
from lab.kills import kill, wrapped
from lab.leftovers import processes
from lab.sandbox import HOG, cgroup_of, notices, status_field

root = Caller()


def channel_pid():
    (pid,) = [pid for pid, name in processes().items() if name == "runmoat-channel"]
    return pid


def test_only_a_confined_process_reads_its_frames(leftovers):
    with Session(root) as session:
        session.sh("true")
        pid, monitor = channel_pid(), root.json("state", session.id)["pid"]
        assert (status_field(monitor, "Uid"), status_field(monitor, "Seccomp")) == ("0", "0")
        assert int(status_field(pid, "Uid")) > 65534
        assert (int(status_field(pid, "CapPrm"), 16), status_field(pid, "Seccomp")) == (0, "2")
        assert os.listdir(f"/proc/{pid}/root") == []
        assert cgroup_of(pid) == cgroup_of(monitor)
    leftovers.check()


@pytest.mark.parametrize(
    "frame",
    [r"not a frame", r"\1\0\0\0\0\0\0\0\0\4\0\0\0\2", r"\7\1\0\0\0\1\177\0\0\0"],
    ids=["garbage", "another version", "too long"],
)
def test_a_bad_frame_ends_the_sandbox(tmp_path, leftovers, frame):
    """What `runsc create` has as its stdout becomes the agent's."""
    script = f"case \"$*\" in *' create '*) printf '{frame}'; esac"
    with wrapped(shutil.which("runsc"), tmp_path, script):
        result = root.job("echo ran")
    assert (result["reason"], result["stdout"]) == ("error", "")
    assert "agent has broken its protocol" in result["error"]
    leftovers.check()


def test_losing_the_channel_ends_the_sandbox_and_says_why(audit, leftovers):
    with Session(root) as session, ThreadPoolExecutor(1) as thread:
        call = thread.submit(session.sh, "touch up; sleep 1000")
        wait_for(lambda: session.sh("test -e up")["exit_code"] == 0)
        kill(channel_pid())
        assert (call.result()["reason"], call.result()["exit_code"]) == ("error", 125)
        assert "runmoat-channel ended" in call.result()["stderr"]
        assert "runmoat-channel ended" in audit.wait("end", id=session.id)["detail"]
    leftovers.check()


def test_the_host_keeps_the_time_of_a_job_whose_agent_is_stopped():
    """Newer releases keep this signal from a first process, as Linux does."""
    result = root.job("kill -STOP 1; sleep 1000", "--time=2s")
    assert (result["reason"], result["exit_code"]) == ("timeout", 124)


def test_a_call_is_ended_whatever_user_it_has_become():
    with Session(Caller(profile="agent")) as session:
        script = "echo u:x:7:7::/:/bin/sh >>/etc/passwd; exec su u -c 'id -u; exec sleep 1001'"
        result = session.sh(script, "--time=2s")
        assert (result["reason"], result["stdout"]) == ("timeout", "7\n")
        assert "sleep 1001" not in session.sh("ps")["stdout"]


def test_a_call_whose_reader_stalls_holds_up_no_other():
    data = os.urandom(6 << 20)
    with (
        Session(root) as session,
        root.popen("session", "exec", session.id, "cat", stdin=-1) as stalled,
        ThreadPoolExecutor(1) as thread,
    ):
        sent = thread.submit(lambda: (stalled.stdin.write(data), stalled.stdin.close()))
        for _ in range(5):
            assert session.sh("echo served")["stdout"] == "served\n"
        assert not sent.done()
        assert hashlib.sha256(stalled.stdout.read()).digest() == hashlib.sha256(data).digest()
    assert stalled.returncode == 0


def test_all_that_a_command_wrote_comes_before_its_end():
    with Session(root) as session:
        for size in (1, 65536, 300000, 3000000):
            script = f"head -c{size} /dev/zero; head -c{size} /dev/zero >&2; kill -9 $$"
            for call in (["job", BUSYBOX], ["session", "exec", session.id]):
                done = root(*call, "sh", "-c", script, text=False)
                assert (done.returncode, len(done.stdout), len(done.stderr)) == (137, size, size)


def test_output_that_the_channel_held_at_a_kill_is_counted(audit):
    """On stderr, where the monitor's own pipe holds only 64 KiB."""
    script = "echo up; exec yes >&2"
    with root.popen("job", BUSYBOX, "--time=2s", "sh", "-c", script, stderr=-1):
        counted = audit.wait("end")["output"]
    assert counted["kept"] >= counted["lost"] >= 256 << 10


def test_a_session_at_its_process_limit_still_takes_a_call(profile):
    with Session(Caller(profile=profile(limits={"processes": 20}))) as session:
        filled = session.sh("while :; do sleep 1000 >/dev/null 2>&1 & done")
        assert "can't fork" in filled["stderr"]
        assert "can't fork" in session.sh("ulimit -u; sleep 1 & sleep 1 & wait")["stderr"]
        assert session.sh("ulimit -u; kill -9 -1")["stdout"] == "20\n"
        assert session.sh("echo a | cat | cat")["stdout"] == "a\n"


@pytest.mark.parametrize("name", ["TERM", "STOP", "KILL"])
def test_a_signal_between_two_calls_does_not_reach_the_second(name):
    """The agent has made the second call's process by then. No call ever sees that one."""
    script = f"""until spare=$(pidof launcher | tr ' ' '\\n' | grep -vx 1); do sleep 0.05; done
        kill -{name} $spare; while kill -0 $spare; do sleep 0.05; done; echo $spare >hit"""
    with Session(root) as session:
        session.sh(f"({script}) >/dev/null 2>&1 &")
        wait_for(lambda: root("session", "get", session.id, "--out=-", "/workspace/hit").stdout)
        for _ in range(2):
            result = session.sh("pidof launcher", "--time=60s")
            assert (result["exit_code"], result["stdout"]) == (0, "1\n")


def test_a_command_is_found_and_run_as_a_shell_would():
    """The first `tool` cannot be executed, and the second has no `#!` line."""
    script = "mkdir a b; echo 'echo a' >a/tool; echo 'echo $0 $# $1' >b/tool; chmod +x b/tool"
    words = ["x"] * 9000
    with Session(root) as session:
        session.sh(script)
        for command in ("tool", "/workspace/b/tool"):
            result = session("exec", "--env=PATH=/no:/workspace/a:/workspace/b", command, *words)
            assert result["stdout"] == "/workspace/b/tool 9000 x\n"
        assert session("exec", "--env=PATH=/workspace/a", "tool")["exit_code"] == 126
        assert session("exec", "--env=PATH=/no", "tool")["exit_code"] == 127


def test_an_operators_signal_reaches_a_jobs_command(audit):
    script = "trap 'exit 3' TERM; echo up; sleep 1000 & wait"
    with root.popen("job", BUSYBOX, "sh", "-c", script) as job:
        assert job.stdout.readline() == b"up\n"
        root("kill", audit.wait("start")["id"], "TERM", check=True)
    assert job.returncode == 3


@pytest.mark.parametrize("pooled", [False, True], ids=["no pool", "pool"])
def test_a_jobs_home_exists_and_the_record_is_of_what_ran(audit, pooled):
    def changes(result):
        return [change["message"] for change in audit.wait("start", id=result["id"])["changes"]]

    with Pool() if pooled else nullcontext():
        plain = root.job("touch $HOME/x; echo $HOME")
        moved = root.job("touch $HOME/x; echo $HOME", "--env=HOME=/foo")
        refused = root.job("touch $HOME/x; echo $HOME", "--env=HOME=/proc/x")
    assert (plain["stdout"], plain["pooled"]) == ("/home/sandbox\n", pooled)
    assert (moved["stdout"], moved["stderr"]) == ("/foo\n", "")
    assert "put /foo on scratch" in changes(moved)
    assert "put /home/sandbox on scratch" in set(changes(plain)) - set(changes(moved))
    assert len(changes(moved)) == len(set(changes(moved)))
    assert refused["stdout"] == "/home/sandbox\n"
    assert "set variable HOME to /home/sandbox" in notices(refused["stderr"])[0]


def test_what_a_session_does_not_get_is_said_once_at_its_start(audit):
    flags = ["--time=24h", "--idle=24h", "--env=API_TOKEN=abc123"]
    started = root("session", "start", BUSYBOX, *flags, check=True)
    session = started.stdout.strip()
    try:
        said = "\n".join(notices(started.stderr))
        for text in ("time from 1d to 1h", "idle from 1d to 15m", "dropped variable API_TOKEN"):
            assert said.count(text) == 1
        later = root("session", "exec", session, "sh", "-c", "echo $API_TOKEN")
        assert (later.stdout, later.stderr) == ("\n", "")
        flags = ["--time=24h", "--env=OTHER_TOKEN=abc123", "--env=HOME=/foo"]
        assert len(notices(root("session", "exec", session, *flags, "true").stderr)) == 3
    finally:
        root("session", "stop", session)
    with Session(root, "--time=1m", "--idle=1m") as fitting:
        assert not any(one["asked"] for one in audit.wait("start", id=fitting.id)["changes"])


def test_inputs_count_as_the_sandboxs_memory(profile, tmp_path, audit):
    for name, size in [("large", 100), ("medium", 200)]:
        (tmp_path / name).write_bytes(bytes(size << 20))
    small = {"limits": {"memory": "64MiB"}}
    refused = Caller(profile=profile(small)).job("true", f"--in={tmp_path}/large")
    assert "64MiB of memory" in refused["error"]
    assert not audit.events("start")
    on_disk = Caller(profile=profile(small, filesystem={"scratch": "disk"}))
    assert on_disk.job("wc -c <in/large", f"--in={tmp_path}/large")["stdout"] == f"{100 << 20}\n"

    roomy = Caller(profile=profile(limits={"memory": "450MiB"}))
    assert roomy.job(HOG)["reason"] == "exited"
    assert roomy.job(HOG, f"--in={tmp_path}/medium")["reason"] == "oom"


def test_an_input_that_does_not_fit_leaves_its_session_alone(profile, tmp_path):
    (tmp_path / "file").write_bytes(bytes(60 << 20))
    (tmp_path / "other").hardlink_to(tmp_path / "file")
    with Session(Caller(profile=profile(limits={"memory": "128MiB"}))) as session:
        assert session("put", tmp_path / "file").get("error") is None
        assert "limits.memory" in session("put", tmp_path / "other")["error"]
        assert session.sh("ls in")["stdout"] == "file\n"


def test_the_limit_on_host_tasks_is_the_codes_failure(audit):
    """The test lowers that limit, which takes many users in the guest to reach."""
    with root.popen("job", "--json", BUSYBOX, "sh", stdin=-1) as job:
        monitor = root.json("state", audit.wait("start")["id"])["pid"]
        cgroup = cgroup_of(monitor, "pids")
        (cgroup / "pids.max").write_text((cgroup / "pids.current").read_text())
        out, _ = job.communicate(b"for i in $(seq 100); do sleep 1000 & done; wait")
    result = json.loads(out)
    assert (result["reason"], result["exit_code"], result.get("error")) == (
        "process_limit",
        137,
        None,
    )
