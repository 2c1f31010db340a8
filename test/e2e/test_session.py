"""One sandbox across several calls."""

import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import pytest

from lab import wait_for
from lab.audit import AuditLog
from lab.jobs import ALICE, BOB, BUSYBOX, SOCKETS, Caller, Pool, Session, home, paths, skipped
from lab.stalls import lingering, stopped

CALL = b'{"version": 1, "order": "call"}'


def listed(caller):
    return [one["id"] for one in caller.json("session", "list", "--json")["sessions"]]


@pytest.mark.parametrize("name", ["default", "agent"])
def test_files_last_from_call_to_call(name, tmp_path, audit, leftovers):
    data, caller = tmp_path / "data.txt", Caller(profile=name)
    with Session(caller, "--env=A=kept") as session:
        assert session.sh("echo 1 >count; cat in/data.txt")["exit_code"] == 1
        for text in ("old\n", "newer\n"):
            data.write_text(text)
            session("put", data)
            assert session.sh("cat in/data.txt")["stdout"] == text
        code = "cat count; echo $A; echo a >out/a.txt; echo b >out/b.txt; ln -s /etc out/c; exit 4"
        result = session.sh("sh", input=code)
        assert (result["exit_code"], result["stdout"]) == (4, "1\nkept\n")
        result = session("get", f"--out={tmp_path}/out", "b.txt", "none")
        assert (paths(result), skipped(result)) == (["b.txt"], {"none": "missing"})
        result = session("get", f"--out={tmp_path}/out")
        assert (paths(result), skipped(result)) == (["a.txt"], {"b.txt": "exists", "c": "link"})
        assert session.id in caller("session", "list").stdout
    assert listed(caller) == []
    assert "you have no session" in session.sh("true")["error"]
    ended = audit.wait("session_end", id=session.id)
    assert (ended["reason"], ended["calls"]) == ("stopped", 8)
    assert audit.wait("end", id=session.id)["execs"] == 4
    assert (
        audit.wait("input", source="stdin")["sha256"] == hashlib.sha256(code.encode()).hexdigest()
    )
    leftovers.check()


def test_a_call_that_times_out_or_is_dropped_ends_only_its_own_processes():
    def sleepers():
        return session.sh("ps -o args | grep ^sleep | sort")["stdout"].splitlines()

    with Session(Caller()) as session:
        session.sh("sleep 1001 >/dev/null 2>&1 &")
        result = session.sh("sleep 1002 & setsid sleep 1003 & while :; do :; done", "--time=1s")
        assert (result["reason"], result["exit_code"]) == ("timeout", 124)
        wait_for(lambda: sleepers() == ["sleep 1001"], sleepers)
        with session.caller.popen("session", "exec", session.id, "sleep", "1004") as call:
            wait_for(lambda: "sleep 1004" in sleepers(), sleepers)
            call.kill()
        wait_for(lambda: sleepers() == ["sleep 1001"], sleepers)


def test_calls_run_side_by_side_and_keep_their_tails():
    with Session(Caller()) as session, ThreadPoolExecutor(1) as thread:
        waiter = thread.submit(session.sh, "until [ -e go ]; do sleep 0.1; done; echo went")
        result = session.sh("touch go; seq 100000", "--output=1KiB")
        assert result["truncated"]
        assert result["stdout"].endswith("\n100000\n")
        assert waiter.result()["stdout"] == "went\n"


def test_it_ends_when_idle_but_not_during_a_call(audit, leftovers):
    session = Session(Caller(), "--idle=3s")
    assert session.sh("sleep 4; echo done")["stdout"] == "done\n"
    wait_for(lambda: listed(Caller()) == [], "the session to end, though it is being listed")
    assert audit.wait("session_end", id=session.id)["reason"] == "idle"
    leftovers.check()


def test_it_expires_even_during_a_call(audit, leftovers):
    session = Session(Caller(), "--time=3s")
    assert session.sh("sleep 1000")["reason"] == "timeout"
    assert audit.wait("session_end", id=session.id)["reason"] == "expired"
    leftovers.check()


def test_it_belongs_to_the_user_who_started_it(profile, tmp_path, audit, leftovers):
    name = profile(job={"sessions": 1})
    alice, bob = Caller(ALICE, name), Caller(BOB, name)
    with Pool(profile=name, size=0), Session(alice) as session, Session(bob) as other:
        assert (listed(alice), listed(bob)) == ([session.id], [other.id])
        for action in (["exec", session.id, "id"], ["stop", session.id]):
            assert "you have no session" in bob("session", *action).stderr
        assert "1 sessions already" in alice("session", "start", BUSYBOX).stderr
        out = home(tmp_path, ALICE)
        session.sh("echo a >out/a.txt", f"--out={out}")
        assert (out / "a.txt").stat().st_uid == ALICE
    assert audit.wait("start", id=session.id)["caller_uid"] == ALICE
    leftovers.check()


def test_a_caller_cannot_lengthen_it(profile):
    caller = Caller(profile=profile(limits={"time": "10m"}, job={"idle": "5m"}))
    for flags, idle, minutes in [
        (["--idle=1m", "--time=2m"], 60, 2),
        (["--idle=9h", "--time=9h"], 300, 10),
    ]:
        with Session(caller, *flags):
            [one] = caller.json("session", "list", "--json")["sessions"]
        life = datetime.fromisoformat(one["expires"]) - datetime.fromisoformat(one["created"])
        assert (one["idle_limit_seconds"], life.seconds // 60) == (idle, minutes)


def test_a_host_has_at_most_256_and_dead_ones_do_not_count(leftovers):
    SOCKETS.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for number in range(255):  # In place of other users' sessions.
            path = SOCKETS / f"{BOB + number}.session-{number}"
            other = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            other.bind(str(path))
            other.listen()
            stack.callback(path.unlink, missing_ok=True)
        with Session(Caller()):
            assert "host has 256 sessions" in Caller()("session", "start", BUSYBOX).stderr
            other.close()
            with Session(Caller()):
                assert len(listed(Caller())) == 2
    leftovers.check()


def test_calls_at_once_are_limited_but_files_still_move(profile, tmp_path):
    with Session(Caller(profile=profile(limits={"execs": 1}))) as session:
        script = "echo a >out/a.txt; echo up; cat"
        with session.caller.popen(
            "session", "exec", session.id, "sh", "-c", script, stdin=-1
        ) as call:
            assert call.stdout.readline() == b"up\n"
            assert "limits.execs" in session.sh("true")["error"]
            assert paths(session("get", f"--out={tmp_path}")) == ["a.txt"]
        assert session.sh("true")["reason"] == "exited"


def test_connections_are_limited_and_cannot_stall_it(profile, audit, leftovers):
    with Session(Caller(profile=profile(limits={"execs": 1}))) as session, ExitStack() as peer:
        with ExitStack() as calls:
            for _ in range(1 + 8):
                session.connect(calls).send(CALL)
            with stopped(session.keeper()), lingering(peer) as sender:
                socket.send_fds(session.connect(calls), [b"{}"], [sender.fileno()])
            assert "too many calls" in session.sh("true", timeout=30)["error"]
        wait_for(lambda: session.sh("true")["reason"] == "exited", "the calls to end")
    assert audit.wait("session_end", id=session.id)["reason"] == "stopped"
    leftovers.check()


def test_a_connection_that_was_never_accepted_cannot_hold_off_its_end(leftovers):
    with Session(Caller()) as session, ExitStack() as stack:
        with stopped(session.keeper()):
            with lingering(stack) as sender:
                socket.send_fds(session.connect(stack), [b"{}"], [sender.fileno()])
            Caller()("kill", session.id, "KILL", check=True)
            Caller()("wait", session.id, check=True)
        leftovers.check()


def test_it_counts_against_its_owner_until_a_stuck_call_lets_go_of_its_files(profile, leftovers):
    caller = Caller(profile=profile(job={"sessions": 1}))
    with Session(caller) as session, ExitStack() as stack:
        keeper, call = session.keeper(), session.connect(stack)
        call.send(CALL)
        assert session.id in call.recv(1000).decode()
        [handler] = Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split()[1:]
        with stopped(int(handler)):
            caller("session", "stop", session.id, check=True)
            wait_for((SOCKETS / f"0.{session.id}").exists, "it to take its place again")
            assert "1 sessions already" in caller("session", "start", BUSYBOX).stderr
            assert listed(caller) == []
    leftovers.check()
    with Session(caller) as session:
        assert listed(caller) == [session.id]


def test_a_call_whose_output_was_cut_does_not_exit_0():
    with Session(Caller(), "--output=4") as session:
        assert [session.sh(f"echo {text}")["exit_code"] for text in ("123", "1234")] == [0, 141]


def test_the_caps_on_files_apply_to_each_call(profile, tmp_path):
    files = [tmp_path / name for name in "abc"]
    for file in files:
        file.touch()
    with Session(Caller(profile=profile(job={"inputs": 2, "files": 2}))) as session:
        assert "more than 2 inputs" in session("put", *files)["error"]
        assert session("put", *files[1:])["reason"] == "exited"
        result = session.sh("cp in/* out", f"--out={tmp_path}/out")
        assert (paths(result), skipped(result)) == (["a", "b"], {"c": "too_many"})
        assert paths(session("get", f"--out={tmp_path}/out", "c")) == ["c"]


def test_inputs_have_a_budget_in_the_audit_log(profile, tmp_path):
    """A byte 1 takes six in JSON. A byte 0 makes a file binary, which is recorded by hash alone."""
    for byte in (0, 1):
        (tmp_path / str(byte)).mkdir()
        (tmp_path / f"{byte}/first").write_bytes(bytes([byte]) * ((1 << 20) + 1))
        for number in range(69):
            (tmp_path / f"{byte}/{number}").hardlink_to(tmp_path / f"{byte}/first")
    log = AuditLog(tmp_path / "log")  # Too large for the one that other tests read.
    caller = Caller(profile=profile(job={"audit_content": True}))
    caller.command.append(f"--audit-log={log.path}")
    with Session(caller) as session:
        assert session("put", tmp_path / "0").get("error") is None
        assert "used their 64MiB of the audit log" in session("put", tmp_path / "1")["error"]
        assert session.sh("cat", input="code")["stdout"] == "code"
    assert 64 << 20 < log.path.stat().st_size < 71 << 20
    *files, stdin = log.events("input")
    assert [len(file.get("content", "")) for file in files] == [0] * 70 + [1 << 20] * 11
    assert files[-1]["content_cut"]
    assert (stdin["sha256"], stdin.get("content")) == (hashlib.sha256(b"code").hexdigest(), None)
