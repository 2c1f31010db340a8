"""Sessions that sleep, wake and fork."""

import json
import os
import shutil
import signal
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import BUSYBOX_ROOT, CACHE, DEBIAN_ROOT, RUNMOAT, output, run, wait_for
from lab.internet import PUBLIC
from lab.jobs import ALICE, BOB, Caller, Pool, Session
from lab.leftovers import processes
from lab.sleep import STORE, Sleeper

SLEEPY = {"sleep": "1h", "expiry": "30d"}


def states(caller):
    sessions = caller.json("session", "list", "--json")["sessions"]
    return {one["id"]: one["state"] for one in sessions}


def test_sleep_leaves_no_process_and_a_call_finds_all_as_it_was(audit, leftovers, profile):
    caller = Caller(profile=profile(extends="agent", job=SLEEPY))
    with Sleeper(caller, "--env=A=kept", "--env=API_TOKEN=abc123") as session:
        session.sh("rm /bin/ls; echo mine >/etc/mine; rmdir out; ln -s /etc out")
        before = session.sh("pidof sleep; ls; cat /etc/mine; readlink out; echo $A")
        session.must("sleep")
        wait_for(lambda: not processes(), processes)
        session.must("sleep")
        status = session.status()
        assert (status["state"], status["calls"]) == ("asleep", 4)
        assert 1 << 20 <= status["disk_bytes"] < 100 << 20
        assert "asleep" in caller("session", "list").stdout
        for path in [STORE, *STORE.rglob("*")]:
            assert path.stat().st_uid == 0
            assert path.is_file() or stat.S_IMODE(path.stat().st_mode) == 0o700
        record = session.stored("session.json").read_text()
        assert json.loads(record)["version"] == 1
        assert "A=kept" in record and "abc123" not in record

        with ThreadPoolExecutor(4) as threads:
            results = list(threads.map(lambda _: session.check(), range(4)))
        assert not any(result["restarted"] for result in results)
        after = session.sh("pidof sleep; ls; cat /etc/mine; readlink out; echo $A")
        assert (after["stdout"], after["stderr"]) == (before["stdout"], before["stderr"])
        assert session.status()["state"] == "awake"
        assert not list(STORE.glob("*/*/*/memory"))
    assert audit.wait("session_sleep", id=session.id)["memory"]
    assert [event["restarted"] for event in audit.events("session_wake")] == [False]
    assert audit.wait("session_end", id=session.id)["reason"] == "stopped"
    assert [event["reason"] for event in audit.events("end")] == ["slept", "killed"]
    leftovers.check()


def test_a_fork_is_independent_whether_awake_or_asleep(audit, leftovers):
    with Sleeper(Caller()) as first, first.fork() as second, second.fork() as third:
        assert third.status()["forked_from"] == second.id
        assert [one.status()["state"] for one in (first, second)] == ["awake", "asleep"]
        for one in (first, second, third):
            assert not one.check()["restarted"]
            assert one.sh(f"echo {one.id} >>mine; cat mine")["stdout"] == f"{one.id}\n"
        second.sh("killall sleep; rm -r tree")
        assert not first.check()["restarted"]
        with first.caller.popen("session", "exec", first.id, "sh", "-c", "echo; sleep 99") as call:
            call.stdout.readline()
            assert "has calls running" in first("fork")["error"]
            call.kill()
    assert [event["copy"] for event in audit.events("session_fork")] == [second.id, third.id]
    metrics = output(RUNMOAT, "metrics")
    assert 'runmoat_session_forks_total{profile="default"}' in metrics
    assert 'runmoat_session_wakes_total{profile="default",memory="restored"}' in metrics
    leftovers.check()


def test_a_copy_whose_helper_is_stopped_restarts_with_its_files(profile, audit, leftovers):
    with Sleeper(Caller(profile=profile(limits={"time": "1m"}, job=SLEEPY))) as session:
        with session.fork() as control:
            assert not control.check()["restarted"]
        # Newer releases keep this signal from a first process, as Linux does.
        stopped = session.sh("kill -STOP 1; sleep 1", "--time=8s")["reason"] == "timeout"
        with session.fork() as copy:
            result = copy.check()
            assert result["restarted"] == ("reseed" in result["stderr"]) == stopped, result
    assert audit.wait("session_wake", id=copy.id)["restarted"] == stopped
    leftovers.check()


def test_a_member_wakes_its_own_through_a_later_pool_and_expiry_needs_no_call(
    profile, audit, leftovers
):
    name = profile(job={"sleep": "1s", "expiry": "30d", "sessions": 1})
    alice, bob = Caller(ALICE, name), Caller(BOB, name)
    with Pool("--sessions=1", size=0, profile=name) as pool:
        wait_for(lambda: pool.status()["ready_sessions"] == 1)
        session = Sleeper(alice, "--env=A=pooled", "--time=2d")
        assert audit.wait("session_sleep", id=session.id)["cause"] == "idle"
        assert audit.wait("start", id=session.id)["pooled"]
        wait_for(lambda: states(alice) == {session.id: "asleep"})
        brief = Session(alice, "--time=1h")
        assert brief("sleep")["reason"] == "exited"
    assert "only a pool can wake it" in session.sh("true")["error"]
    assert not alice.json("session", "list", "--json")["complete"]
    with Pool(size=0):
        assert "needs a pool of its profile" in session.sh("true")["error"]
    [record] = STORE.glob(f"*/{brief.id}/session.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "ends": 1, "expires": 1}))
    with Pool(size=0, profile=name):
        assert audit.wait("session_end", id=brief.id)["reason"] == "expired"
        assert states(bob) == {}
        for action in ("wake", "fork", "stop"):
            assert "you have no session" in bob("session", action, session.id).stderr
        assert not session.check()["restarted"]
        assert session.sh("echo $A")["stdout"] == "pooled\n"
        session.must("sleep")
        alice("session", "stop", session.id, check=True)
    leftovers.check()


def test_the_clock_counts_time_awake_and_expiry_all_of_it(profile, audit, leftovers):
    caller = Caller(profile=profile(limits={"time": "10m"}, job=SLEEPY))
    started = caller.json("session", "start", f"--rootfs={BUSYBOX_ROOT}", "--json", "--time=99d")
    assert "lowered time from 99d to 30d" in started["stderr"]
    caller("session", "sleep", started["id"], check=True)
    [asleep] = caller.json("session", "list", "--json")["sessions"]
    caller("session", "wake", started["id"], check=True)
    limits = [event["limits"]["seconds"] for event in audit.events("start")]
    assert limits[0] == 600 and abs(limits[1] + asleep["awake_seconds"] - 600) < 0.01
    caller("session", "stop", started["id"], check=True)

    brief = Session(caller, "--time=6s")
    brief("sleep")

    def is_gone():
        output(RUNMOAT, "session", "expire")
        return audit.events("session_end", id=brief.id, reason="expired")

    wait_for(is_gone)
    assert "needs root" in Caller(ALICE)("session", "expire").stderr
    leftovers.check()


def test_the_files_open_when_the_memory_cannot(profile, tmp_path, audit, leftovers):
    def restarts(why):
        result = session.check()
        assert result["restarted"] and why in result["stderr"], result
        assert not session.sh("sleep 12345 </dev/null >/dev/null 2>&1 &")["restarted"]
        session.must("sleep")

    root = tmp_path / "root"
    shutil.copytree(BUSYBOX_ROOT, root, symlinks=True)
    name = profile(job=SLEEPY)
    with Sleeper(Caller(profile=name), f"--rootfs={root}") as session:
        session.must("sleep")
        with session.stored("*/memory/pages.img").open("r+b") as pages:
            pages.write(b"rot")
        restarts("damaged")
        (root / "unused").write_text("This is no change to anything that it has open.")
        assert not session.check()["restarted"]
        session.must("sleep")
        (root / "bin/sleep").resolve().touch()
        restarts("has changed")
        profile(name=name, job=SLEEPY, limits={"processes": 50})
        restarts("the profile has changed")
        old = CACHE / "runsc-20221219/usr/bin/runsc"
        woken = Caller()(f"--runsc={old}", "session", "wake", session.id, check=True)
        assert "runsc has changed" in woken.stderr
        assert "too old to store" in session.must("sleep")["stderr"]
        assert session.check()["restarted"]

        session.must("sleep")
        session.stored("session.json").write_text('{"version": 2}')
        assert "later release" in session.sh("true")["error"]
        assert session.status() == {"id": session.id, "state": "damaged"}
    leftovers.check()


def test_a_quota_refuses_and_nothing_is_lost(profile, audit, leftovers):
    caller = Caller(profile=profile(job={"sleep_quota": "40MiB"}))
    with Sleeper(caller) as first, Sleeper(caller) as second:
        for one in (first, second):
            one.sh("head -c 25000000 /dev/zero >big")
        first.must("sleep")
        for one, action in [(second, "sleep"), (second, "fork"), (first, "fork")]:
            assert "job.sleep_quota" in one(action)["error"]
        assert not second.check()["restarted"]
        assert states(caller) == {first.id: "asleep", second.id: "awake"}
        caller("session", "stop", first.id, check=True)
        second.must("sleep")
    with Session(Caller(profile="strict")) as strict:
        assert "keeps no session on disk" in strict("sleep")["error"]
    assert len(audit.events("session_sleep_failed")) == 2
    leftovers.check()


def test_a_session_that_has_filled_its_scratch_wakes(profile):
    with Sleeper(Caller(profile=profile(limits={"scratch": "8MiB"}))) as session:
        assert "No space left" in session.sh("dd if=/dev/zero of=fill bs=4096")["stderr"]
        session.must("sleep")
        session.check()
        assert "localhost" in session.sh("cat /etc/hosts")["stdout"]


def test_a_session_wakes_over_a_state_that_is_half_removed(leftovers):
    with Session(Caller()) as session:
        session("sleep")
        record = json.loads((STORE / "0" / session.id / "session.json").read_text())
        state = Path(record["state_root"], session.id)
        state.mkdir()
        (state / "lock").touch()
        assert session.sh("echo awake")["stdout"] == "awake\n"
    leftovers.check()


def test_a_session_that_has_filled_its_scratch_with_hard_links_wakes(profile):
    fill = "mkdir a b; i=0; while true >a/$i && ln a/$i b/$i; do i=$((i + 1)); done"
    count = "find a b -type f -links 2 | wc -l"
    with Sleeper(Caller(profile=profile(limits={"scratch_files": 128}))) as session:
        filled = session.sh(f"{fill}; {count}")
        assert "No space left" in filled["stderr"] and int(filled["stdout"]) > 20
        session.must("sleep")
        assert not session.check()["restarted"]
        assert session.sh(count)["stdout"] == filled["stdout"]


def test_a_session_wakes_with_whatever_it_has_made_of_etc():
    changes = {
        "rm /etc/hosts; mkdir /etc/hosts; echo a >/etc/hosts/a": "cd /etc; cat hosts/a hostname",
        "rm -r /etc; ln -s nowhere /etc": "readlink /etc",
    }
    with Sleeper(Caller(profile="agent")) as session:
        for change, look in changes.items():
            before = session.sh(f"set -e; {change}; {look}")
            assert before["exit_code"] == 0, before
            session.must("sleep")
            assert not session.check()["restarted"]
            assert session.sh(look)["stdout"] == before["stdout"]


def test_a_link_in_the_way_of_a_mount_is_moved_aside():
    with Session(Caller(profile="agent")) as session:
        session.sh("echo kept >file; mv /workspace /other; ln -s /other /workspace")
        assert session("sleep")["reason"] == "exited"
        result = session.sh("cat /workspace.moved-*/file; ls -d in")
        assert (result["stdout"], result["restarted"]) == ("kept\nin\n", True), result
        assert "/workspace" in result["stderr"]


def cut_the_power():
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in processes():
            run("kill", f"-{int(signal_number)}", pid)


def test_a_seal_after_the_last_sleep_outlasts_a_power_cut(leftovers):
    with Session(Caller()) as session:
        session("sleep")
        assert not session("network")["sealed"]
        assert session.sh("/.runmoat/seal")["exit_code"] == 0
        cut_the_power()
        copy = session("fork")["id"]
        assert session("network")["sealed"]
        assert session.caller.json("session", "network", copy, "--json")["sealed"]
        session.caller("session", "stop", copy, check=True)
    leftovers.check()


def test_a_hog_or_a_crash_costs_only_the_variables(profile, audit, leftovers):
    def restarts(why):
        result = session.check()
        assert result["restarted"] and why in result["stderr"], result

    name = profile(limits={"memory": "128MiB"}, on_memory_limit="process")
    with Sleeper(Caller(profile=name)) as session:
        assert session.sh("dd if=/dev/zero of=/dev/null bs=900M count=1")["reason"] == "oom"
        if audit.events("end") or not session.sh("pidof sleep")["stdout"]:
            assert audit.wait("session_sleep")["cause"] == "oom"
        session.must("sleep")
        session.sh("echo later >>tree/later; rm tree/later; echo new >new")
        os.kill(session.keeper(), signal.SIGKILL)
        restarts("its keeper was killed")
        assert session.sh("cat new; sleep 12345 </dev/null >/dev/null 2>&1 &")["stdout"] == "new\n"

        # As when the host shuts down.
        os.kill(session.keeper(), signal.SIGTERM)
        audit.wait("session_sleep", cause="terminated")
        assert not session.check()["restarted"]

        cut_the_power()
        restarts("cut off while it was awake")
        assert not session("network")["sealed"]
        output(RUNMOAT, "delete", "--force", session.id)
        audit.wait("session_end", reason="killed")
    leftovers.check()


def test_names_pick_and_seal_last_and_a_secret_does_not(internet, profile, tmp_path):
    def get(host):
        return session.sh(f"wget -qO- http://{host}/v1/a")["exit_code"] == 0

    names = [f"{word}.example.test" for word in ("api", "two", "three")]
    internet.names.update({name: [PUBLIC] for name in names})
    (tmp_path / "operators").write_text("operators-key")
    (tmp_path / "own").write_text("own-key-5f1c0a77")
    broker = {"name": "api.broker", "upstream": f"https://{names[0]}", "allow": ["GET /v1/*"]}
    broker |= {"ca_file": str(internet.ca), "header": "X-Key"}
    broker |= {"secret_file": str(tmp_path / "operators")}
    name = profile(network={"allow": ["*.example.test:80"]}, brokers=[broker])
    secret = f"--secret=api.broker={tmp_path}/own"
    pick = f"--allow={names[0]}:80,{names[1]}:80,api.broker"
    with Sleeper(Caller(profile=name), secret, pick) as session:
        look_up = "for n in %s; do nslookup -type=a $n | grep -o '198\\.19[0-9.]*'; done"
        addresses = session.sh(look_up % " ".join(names[:2]))["stdout"].split()
        assert len(set(addresses)) == 2 and get("api.broker")
        assert "secrets are not stored" in session.must("sleep")["stderr"]
        for place in ("/var/lib/runmoat", "/run/runmoat"):
            assert run("grep", "-rqs", "own-key-5f1c0a77", place).returncode != 0
        assert run("grep", "-rqs", "api.broker", STORE).returncode == 0

        result = session.sh(look_up % " ".join(reversed(names)))
        assert result["stdout"].split() == addresses[::-1]
        assert "secret for api.broker was not stored" in result["stderr"]
        assert get(names[1]) and not get(names[2]) and not get("api.broker")
        session.must("wake", secret)
        assert get("api.broker")
        assert "operators-key" not in str(internet.requests)

        assert session.sh("/.runmoat/seal")["exit_code"] == 0
        with session.fork() as session:
            assert not get(names[0])
            assert session("network")["sealed"]


def test_a_session_with_no_pick_wakes_with_none(internet, profile):
    def reaches(session):
        return session.sh("wget -qO- http://api.example.test/")["exit_code"] == 0

    internet.names["api.example.test"] = [PUBLIC]
    caller = Caller(profile=profile(name="edited"))
    with Session(caller) as unpicked, Session(caller, "--allow=all") as control:
        for session in (unpicked, control):
            assert session("sleep")["reason"] == "exited"
        profile(name="edited", network={"allow": ["api.example.test:80"], "opt_in": True})
        assert reaches(control) and not reaches(unpicked)
        unpicked("sleep")
        profile(name="edited", network={"allow": ["api.example.test:80"]})
        assert reaches(unpicked)


def test_a_working_directory_sleeps_but_is_not_forked(profile, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    os.chown(work, ALICE, ALICE)
    caller = Caller(profile=profile(job={"workdirs": [str(tmp_path)]}))
    with Sleeper(caller, f"--workdir={work}") as session:
        assert "share its --workdir" in session("fork")["error"]
        session.must("sleep")
        Path(work).rename(tmp_path / "moved")
        work.symlink_to("moved")
        assert "moved or replaced" in session.sh("true")["error"]
        work.unlink()
        (tmp_path / "moved").rename(work)
        assert not session.check()["restarted"]


HOLD = """
import mmap, os, pty, socket, sqlite3, subprocess, tempfile, threading, time
server = socket.create_server(("127.0.0.1", 8000))
near = socket.create_connection(("127.0.0.1", 8000)); other, _ = server.accept()
far = socket.create_connection(("api.example.test", 80))
master, slave = pty.openpty()
unix = socket.socket(socket.AF_UNIX); unix.bind("\\0abstract"); unix.listen()
log = open("log", "w"); log.write("one "); log.flush()
page = open("page", "w+b"); page.truncate(9); mapped = mmap.mmap(page.fileno(), 9)
mapped[:1] = b"a"
child = subprocess.Popen(["cat"], stdin=-1, stdout=-1, bufsize=0)
db = sqlite3.connect("db"); db.execute("create table t (x)"); db.execute("insert into t values (7)")
"""
USE = """
near.send(b"near"); child.stdin.write(b"child"); os.write(slave, b"pty"); mapped[1:2] = b"b"
socket.create_connection(("127.0.0.1", 8000)).close()
socket.socket(socket.AF_UNIX).connect("\\0abstract")
log.write("two"); log.flush(); db.commit(); far.settimeout(30)
try:
    ended = far.send(b"x") and not far.recv(1)
except ConnectionError:
    ended = True
print(other.recv(9), child.stdout.read(5), os.read(master, 9), open("log").read(), ended)
print(open("page", "rb").read(2), db.execute("select x from t").fetchall())
"""


def test_what_a_process_has_open_works_after_a_sleep_and_a_fork(internet, profile):
    def cell(one, code):
        result = caller.json("session", "run", one, "--json", input=code)
        assert (result["exception"], result["restarted"]) == (None, False), result
        return result["stdout"]

    internet.names["api.example.test"] = [PUBLIC]
    caller = Caller(profile=profile(network={"allow": ["api.example.test:80"]}))
    expected = "b'near' b'child' b'pty' one two True\nb'ab' [(7,)]\n"
    with Session(caller, f"--rootfs={DEBIAN_ROOT}") as session:
        cell(session.id, HOLD)
        copy = caller("session", "fork", session.id, check=True).stdout.strip()
        assert session("sleep")["reason"] == "exited"
        assert [cell(one, USE) for one in (session.id, copy)] == [expected] * 2
        caller("session", "stop", copy, check=True)

        # Not every gVisor can store this, and then the session must stay as it is.
        cell(session.id, "gone = tempfile.TemporaryFile(); gone.write(b'gone'); gone.flush()")
        slept = session("sleep")
        print(slept["reason"])
        assert slept["reason"] == "exited" or "holds a deleted file open" in slept["error"], slept
        assert cell(session.id, "gone.seek(0); print(gone.read())") == "b'gone'\n"
