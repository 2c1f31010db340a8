"""What a profile can let a job reach: a working directory, the network, and a broker's secret."""

import os
import socket
from contextlib import nullcontext

import pytest

from lab import RUNMOAT
from lab.internet import METADATA, PUBLIC
from lab.jobs import ALICE, BOB, BUSYBOX, Caller, Pool, home
from lab.terminal import Terminal


def test_the_workdir_is_writable_as_the_caller_and_nothing_else_is(profile, tmp_path, leftovers):
    work = home(tmp_path, ALICE)
    (work / "roots").write_text("root's")
    (work / "roots").chmod(0o600)
    (work / "link").symlink_to(tmp_path)
    name = profile(job={"workdirs": [str(tmp_path)]})
    script = "pwd; id -u; echo new >made; { cat roots; echo x >>roots; touch link/x; } 2>&1 | wc -l"
    with Pool(profile=name):
        for caller in (Caller(ALICE, name), Caller(profile=name)):
            result = caller.job(script, "--workdir=.", cwd=work)
            assert result["stdout"].split() == ["/workspace/work", str(ALICE), "3"], result
            assert (work / "made").stat().st_uid == ALICE
            (work / "made").unlink()
    assert ((work / "roots").read_text(), list(tmp_path.iterdir())) == ("root's", [work])
    leftovers.check()


def test_a_workdir_serves_a_session_under_the_agent_profile(profile, tmp_path):
    work = home(tmp_path, ALICE)
    name = profile(extends="agent", job={"workdirs": [str(tmp_path)]})
    alice = Caller(ALICE, name)
    with Pool(profile=name, size=0):
        session = alice("session", "start", BUSYBOX, f"--workdir={work}", check=True).stdout.strip()
        (work / "given").write_text("later\n")
        done = alice("session", "exec", session, "cp", "given", "made")
        alice("session", "stop", session, check=True)
    assert done.returncode == 0, done.stderr
    assert ((work / "made").read_text(), (work / "made").stat().st_uid) == ("later\n", ALICE)


def test_a_workdir_must_be_permitted_the_callers_own_and_harmless(profile, tmp_path, audit):
    listed, unlisted = tmp_path / "listed", home(tmp_path, ALICE)
    listed.mkdir()
    bobs, work = home(listed, BOB), home(listed, ALICE)
    bobs.chmod(0o777)
    (listed / "link").symlink_to(unlisted)
    name = profile(job={"workdirs": [str(listed)]})
    with Pool(profile=name, size=0), socket.socket(socket.AF_UNIX) as engine:
        engine.bind(str(work / "docker.sock"))
        for user, path, error in [
            (ALICE, unlisted, "job.workdirs"),
            (ALICE, listed / "link", "job.workdirs"),
            (ALICE, bobs, "is not yours"),
            (ALICE, work, "docker.sock, which is protected"),
            (0, listed, "is root's"),
        ]:
            assert error in Caller(user, name).job("true", f"--workdir={path}")["error"]
        assert not audit.events("start")
        assert audit.wait("refused")["caller_uid"] == ALICE
        os.unlink(work / "docker.sock")
        assert Caller(ALICE, name).job("true", f"--workdir={work}")["exit_code"] == 0


def test_denied_destinations_are_in_the_result(profile, internet):
    caller = Caller(profile=profile(network={"allow": ["www.example.test:80"]}))
    hosts = f"www.example.test other.example.test other.example.test {PUBLIC}:7"
    result = caller.job(
        f"for host in {hosts}; do wget -qO- http://$host/ >/dev/null; echo $?; done"
    )
    assert result["stdout"].split() == ["0", "1", "1", "1"]
    assert result["denied"] == ["other.example.test", f"{PUBLIC}:7"]
    assert len(internet.requests) == 1


@pytest.mark.usefixtures("internet")
def test_a_profile_can_end_a_job_that_tries_the_metadata_range(profile):
    caller = Caller(profile=profile(network={"on_metadata": "end"}))
    result = caller.job(f"wget -qO- http://{METADATA}/; sleep 100")
    assert (result["reason"], result["denied"]) == ("denied", [f"{METADATA}:80"])


@pytest.mark.parametrize("pooled", [False, True])
def test_ask_puts_each_unnamed_destination_to_the_person(profile, internet, audit, pooled):
    name = profile(job={"ask": True})
    hosts = f"{METADATA} www.example.test www.example.test other.example.test"
    script = f"for host in {hosts}; do wget -qO /dev/null http://$host/; echo status=$?; done"
    with (
        Pool(profile=name) if pooled else nullcontext(),
        Terminal(RUNMOAT, "--profile", name, "job", BUSYBOX, "--ask", "sh", "-c", script) as tty,
    ):
        tty.expect("reach www.example.test:80 for this run?")
        assert not internet.connections
        tty.type("y\r")
        tty.expect("reach other.example.test:80 for this run?")
        tty.type("\r")
        assert tty.wait() == 0
    assert [part[0] for part in tty.text.split("status=")[1:]] == ["1", "0", "0", "1"]
    assert (tty.text.count("[y/N]"), len(internet.requests)) == (2, 2)
    assert audit.wait("start")["pooled"] is pooled


def test_ask_needs_the_profiles_leave_and_a_terminal(profile):
    name = profile(job={"ask": True})
    with Terminal(RUNMOAT, "job", BUSYBOX, "--ask", "true") as tty:
        assert tty.wait() == 125
        assert "job.ask" in tty.text
    result = Caller(profile=name).job("true", "--ask", start_new_session=True)
    assert "needs a terminal" in result["error"]


def test_each_job_and_session_has_its_own_secret(profile, internet, tmp_path, audit):
    broker = {"name": "api.broker", "upstream": "https://www.example.test", "allow": ["GET /*"]}
    name = profile(brokers=[{**broker, "ca_file": str(internet.ca), "header": "X-Key"}])
    alice, key = Caller(ALICE, name), home(tmp_path, ALICE) / "key"
    script = "wget -qO- http://api.broker/a && env && cat /proc/*/cmdline"
    with Pool(profile=name):
        key.write_text("first-users-key\n")
        result = alice.job(script, f"--secret=api.broker={key}")
        assert (result["exit_code"], result["pooled"]) == (0, True), result
        assert alice.job(script)["exit_code"] == 1
        key.write_text("second-users-key\n")
        started = alice("session", "start", BUSYBOX, f"--secret=api.broker={key}", check=True)
        done = alice("session", "exec", started.stdout.strip(), "sh", "-c", script)
        alice("session", "stop", started.stdout.strip(), check=True)
        assert "no broker" in alice.job("true", f"--secret=other={key}")["error"]
    sent = [request.headers["X-Key"] for request in internet.requests]
    assert sent == ["first-users-key", "second-users-key"]
    assert "users-key" not in str(result) + done.stdout + done.stderr + audit.text()
