"""One sandbox across several calls."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import wait_for
from lab.jobs import ALICE, BOB, BUSYBOX, Caller, Pool, home, paths, skipped


class Session:
    def __init__(self, caller, *flags):
        self.caller = caller
        self.id = caller("session", "start", BUSYBOX, *flags, check=True).stdout.strip()

    def __call__(self, action, *args, **options):
        return self.caller.json("session", action, self.id, "--json", *args, **options)

    def sh(self, script, *flags, **options):
        return self("exec", *flags, "--", "sh", "-c", script, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.caller("session", "stop", self.id)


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
