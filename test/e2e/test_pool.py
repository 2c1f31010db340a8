"""Sandboxes kept ready, and callers who are not root."""

import json
import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from lab import BUSYBOX_ROOT, DEBIAN_ROOT, OLD_RUNSC, wait_for
from lab.jobs import ALICE, BOB, BUSYBOX, STRANGER, Caller, Pool, group, home, paths, skipped
from lab.stalls import lingering, stopped

root = Caller()
ORDER = {
    "version": 1,
    "order": "job",
    "profile": "default",
    "rootfs": os.path.realpath(BUSYBOX_ROOT),
    "command": ["true"],
}


def containers():
    return set(root("list", "--quiet").stdout.split())


def test_a_pooled_sandbox_is_on_record_and_on_the_clock_from_when_it_is_taken(
    profile, audit, leftovers
):
    name = profile(limits={"time": "2s"})
    with Pool(profile=name):
        [waiting] = containers()
        # While this boots and runs out its time, the pool's sandbox waits for longer than its own.
        assert Caller(profile=name).job("sleep 99", f"--rootfs={DEBIAN_ROOT}")["pooled"] is False
        assert not audit.events(id=waiting)
        result = Caller(ALICE, name).job("cat; sleep 99", input="intact")
        assert (result["id"], result["pooled"]) == (waiting, True)
        assert (result["reason"], result["stdout"]) == ("timeout", "intact")
        assert result["usage"]["wall_seconds"] >= 2
        start = audit.wait("start", id=waiting)
        assert (start["caller_uid"], start["command"]) == (ALICE, ["sh", "-c", "cat; sleep 99"])
    leftovers.check()


@pytest.mark.parametrize("size", [0, 1], ids=["cold", "pooled"])
def test_no_job_sees_anything_of_an_earlier_one(size, tmp_path):
    look = "ls /tmp/trace /dev/shm/trace ~/trace trace in/trace out/trace /trace; pidof sleep; env"
    plant = "for d in /tmp /dev/shm ~ . out /; do echo x >$d/trace; done; sleep 99 >/dev/null &"
    (tmp_path / "trace").touch()
    caller = Caller(profile="agent")
    with Pool(size=size, profile="agent") as pool:
        first = caller.job(f"{plant} {look}", f"--in={tmp_path}/trace", "--env=A=trace")
        pool.wait_until_full()
        second = caller.job(look)
    assert first["pooled"] == second["pooled"] == bool(size)
    assert (first["stdout"].count("trace"), second["stdout"].count("trace")) == (8, 0)
    assert not any(line.isdigit() for line in second["stdout"].splitlines())


def test_fifty_at_once_against_a_pool_of_five(tmp_path, audit, leftovers):
    directory, alice = home(tmp_path, ALICE), Caller(ALICE)

    def one(number):
        (directory / f"{number}.txt").write_text(f"file {number}\n")
        script = f"cat in/* - | tee out/result.txt; exit {number}"
        flags = [f"--in={directory}/{number}.txt", f"--out={directory}/{number}"]
        return alice.job(script, *flags, input=f"stdin {number}\n", timeout=600)

    with Pool("--max-jobs=16", size=5) as pool, ThreadPoolExecutor(50) as threads:
        results = list(threads.map(one, range(50)))
        pool.wait_until_full()
    for number, result in enumerate(results):
        text = f"file {number}\nstdin {number}\n"
        assert (result["exit_code"], result["stdout"]) == (number, text), result
        assert (directory / f"{number}/result.txt").read_text() == text
    assert sum(result["pooled"] for result in results) >= 5
    ids = sorted({result["id"] for result in results})
    assert len(ids) == 50
    for event in ("start", "end"):
        assert sorted(one["id"] for one in audit.events(event)) == ids
    leftovers.check()


def test_changing_the_profile_retires_the_ready_sandboxes(profile):
    name = profile(limits={"processes": 50})
    alice = Caller(ALICE, name)
    with Pool(profile=name) as pool:
        old = containers()
        profile(name=name, limits={"processes": 40})
        wait_for(lambda: not old & containers(), "the old sandbox to go")
        pool.wait_until_full()
        result = alice.job("ulimit -u")
        assert (result["pooled"], result["stdout"]) == (True, "40\n")
        profile(b"{", name=name)
        assert f"{name}.json" in alice.job("true")["error"]
        profile(name=name, limits={"processes": 30})
        assert alice.job("ulimit -u")["stdout"] == "30\n"


@pytest.mark.parametrize("how", ["reload", "kill"])
def test_a_reload_or_a_signal_replaces_a_ready_sandbox(how, leftovers):
    with Pool() as pool:
        [old] = containers()
        if how == "reload":
            os.kill(pool.daemon.pid, signal.SIGHUP)
        else:
            root("kill", old, "TERM", check=True)
        wait_for(lambda: old not in containers(), "the old sandbox to go")
        pool.wait_until_full()
        result = root.job("sleep 0.1; echo ran")
    assert (result["pooled"], result["stdout"]) == (True, "ran\n")
    leftovers.check()


def test_a_running_job_outlives_its_pool(leftovers):
    with Pool() as pool:
        script = "echo up; read word; echo $word"
        job = Caller(ALICE).popen("job", BUSYBOX, "sh", "-c", script, stdin=-1)
        assert job.stdout.readline() == b"up\n"
        pool.daemon.kill()
        assert job.communicate(b"still\n")[0] == b"still\n"
    assert root.job("true")["pooled"] is False
    with Pool():  # In place of the socket that was left.
        assert "running already" in root("pool", BUSYBOX).stderr
    leftovers.check()


def test_callers_wait_for_a_full_pool_but_not_for_anothers():
    alice = Caller(ALICE)
    with Pool("--max-jobs=1", size=0) as pool, Pool(profile="strict", size=0):
        first = alice.popen("job", BUSYBOX, "sh", "-c", "echo up; cat", stdin=-1)
        assert first.stdout.readline() == b"up\n"
        second = alice.popen("job", BUSYBOX, "echo", "second")
        wait_for(lambda: pool.status()["waiting"] == 1, pool.status)
        assert Caller(ALICE, "strict").job("echo other")["stdout"] == "other\n"
        assert second.poll() is None
        first.communicate()
        assert second.communicate()[0] == b"second\n"


def hold_a_place(stack, user):
    """A job that says "up", and runs until its stdin is closed."""
    job = Caller(user).popen("job", BUSYBOX, "sh", "-c", "echo up; cat", stdin=-1)
    stack.enter_context(job)
    stack.callback(job.kill)
    return job


def wait_for_counts(pool, running, waiting):
    def reached():
        status = pool.status()
        return (status["running"], status["waiting"]) == (running, waiting)

    wait_for(reached, pool.status)


def test_one_user_cannot_hold_every_place():
    with Pool("--max-jobs=3", size=0) as pool, ExitStack() as stack:
        for _ in range(4):
            hold_a_place(stack, ALICE)
        wait_for_counts(pool, running=2, waiting=2)
        assert Caller(BOB).job("echo served")["stdout"] == "served\n"
        wait_for_counts(pool, running=2, waiting=2)


def test_with_no_quota_one_can_but_the_next_place_goes_to_who_has_fewest():
    with Pool("--max-jobs=2", "--max-jobs-each=2", size=0) as pool, ExitStack() as stack:
        first, _ = (hold_a_place(stack, ALICE) for _ in range(2))
        wait_for_counts(pool, running=2, waiting=0)
        earlier = hold_a_place(stack, ALICE)
        wait_for_counts(pool, running=2, waiting=1)
        later = hold_a_place(stack, BOB)
        wait_for_counts(pool, running=2, waiting=2)
        first.kill()
        assert select.select([earlier.stdout, later.stdout], [], [], 60)[0] == [later.stdout]
        earlier.kill()  # Who stops waiting is forgotten at once.
        wait_for_counts(pool, running=2, waiting=0)


@contextmanager
def acting_as(user):
    os.setegid(group())
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def test_one_users_connections_are_limited():
    with Pool(size=0) as pool, ExitStack() as stack:
        with acting_as(BOB):
            for _ in range(256):
                connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
                stack.enter_context(connection).connect(str(pool.socket))
        assert "256 of your calls are waiting" in Caller(BOB).job("true")["error"]
        assert Caller(ALICE).job("true")["reason"] == "exited"


def test_closing_a_lingering_socket_blocks():
    """The control for the next test."""
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        closing = thread.submit(lingering(stack).close)
        with pytest.raises(TimeoutError):
            closing.result(0.5)


@pytest.mark.parametrize(
    ("messages", "stays"),
    [
        ([{"order": "status"}], True),
        ([{"order": "status"}, {}], True),
        ([{"version": 2}, b"", {}], True),
        ([b""], True),
        ([{"ask": True}, {}], True),
        ([{}], False),
    ],
    ids=["read", "unread", "refused", "empty", "refused-by-keeper", "abandoned"],
)
def test_a_descriptor_that_blocks_its_closer_does_not_stall_the_pool(messages, stays, leftovers):
    with Pool(size=0) as pool, ExitStack() as stack:
        before = leftovers.found()
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        with acting_as(BOB):
            connection.connect(str(pool.socket))
        *plain, last = (one if one == b"" else json.dumps(ORDER | one).encode() for one in messages)
        with (
            stopped(pool.queue()),
            lingering(stack) as sender,
        ):  # So that the pool has the last copy.
            for message in plain:
                connection.send(message)
            socket.send_fds(connection, [last], [sender.fileno()])
            if not stays:
                connection.close()
        assert Caller(ALICE).job("echo served").get("stdout") == "served\n"
        wait_for(lambda: leftovers.found() == before, leftovers.found)


def test_a_pool_that_cannot_boot_says_why():
    done = root("pool", "--rootfs=/")
    assert done.returncode == 125
    assert "cannot be a sandbox's root" in done.stderr


@pytest.fixture(scope="class")
def pool():
    with Pool() as running:
        yield running


@pytest.mark.usefixtures("pool")
class TestWithoutRoot:
    def test_files_are_the_callers_own(self, tmp_path):
        directory = home(tmp_path, ALICE)
        (directory / "a.txt").write_text("a")
        result = Caller(ALICE).job("cp in/a.txt out", "--in=a.txt", "--out=out", cwd=directory)
        assert paths(result) == ["a.txt"]
        assert (directory / "out/a.txt").stat().st_uid == ALICE

    def test_it_reads_nothing_that_it_could_not_itself(self, tmp_path):
        private, directory = tmp_path / "private", home(tmp_path, ALICE)
        private.write_text("root's")
        private.chmod(0o600)
        (directory / "link").symlink_to(private)
        for path in (private, directory / "link", home(tmp_path, BOB), tmp_path):
            result = Caller(ALICE).job("cat in/*", f"--in={path}")
            assert (result["reason"], result["stdout"]) == ("error", "")
        assert "cannot read" in Caller(ALICE).job("true", f"--secret=b={private}")["error"]
        assert root.job("cat in/*", f"--in={directory}/link")["stdout"] == "root's"

    def test_it_writes_nowhere_that_it_could_not_itself(self, tmp_path):
        roots, directory = tmp_path / "roots", home(tmp_path, ALICE)
        roots.mkdir()
        (directory / "link").symlink_to(roots)
        (directory / "sub").mkdir()
        script = "mkdir out/sub; echo x >out/sub/a.txt"
        for path in (roots, roots / "new", directory / "link"):
            assert "cannot write to --out" in Caller(ALICE).job(script, f"--out={path}")["error"]
        result = Caller(ALICE).job(script, f"--out={directory}")
        assert skipped(result) == {"sub/a.txt": "unwritable"}
        assert not [*roots.iterdir(), *(directory / "sub").iterdir()]
        assert paths(root.job(script, f"--out={directory}/link")) == ["sub/a.txt"]

    def test_it_names_only_what_the_pool_offers(self, tmp_path, audit):
        own = home(tmp_path, ALICE) / "wide.json"
        own.write_text('{"version": 1, "user": {"root": true}}')
        for before, after, error in [
            (["--profile=agent"], [BUSYBOX], "offers --profile default --rootfs"),
            ([f"--profile={own}"], [BUSYBOX], "offers --profile default"),
            ([], [f"--rootfs={DEBIAN_ROOT}"], "offers"),
            ([], ["--image=bb"], "offers"),
            ([], [], "offers"),
            ([f"--runsc={OLD_RUNSC}"], [BUSYBOX], "--runsc needs root"),
            ([f"--audit-log={tmp_path}/log"], [BUSYBOX], "--audit-log needs root"),
            ([f"--root={tmp_path}/state"], [BUSYBOX], "--root needs root"),
            ([], [BUSYBOX, f"--workdir={own.parent}"], "does not permit --workdir"),
        ]:
            assert error in Caller(ALICE).json(*before, "job", "--json", *after, "id")["error"]
        assert not audit.events("start")
        assert Caller(ALICE).job("id -u")["stdout"] == "65534\n"

    def test_only_the_group_is_served(self):
        assert "cannot reach /run/runmoat/pools" in Caller(STRANGER).job("true")["error"]
        assert "needs root" in Caller(ALICE)("pool").stderr

    @pytest.mark.parametrize(
        ("messages", "error"),
        [
            ([{"version": 2}], "not one that this release"),
            ([{"command": [1]}], "malformed"),
            ([{"ask": True}], "does not permit --ask"),
            ([{}, {"path": "../escape", "size": 0}], "cannot be an input's name"),
            ([{}, {"path": "/etc/escape", "size": 0}], "cannot be an input's name"),
            ([{}, {"path": "a/" * 40 + "a", "size": 0}], "more than 32 deep"),
            ([{}, {"path": "a", "size": 1}, {"too": "long"}], "input a"),
        ],
    )
    def test_a_malformed_request_is_refused(self, pool, messages, error):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.settimeout(60)
            connection.connect(str(pool.socket))
            for message in (ORDER | messages[0], *messages[1:]):
                connection.send(json.dumps(message).encode())
            while "error" not in (answer := json.loads(connection.recv(65536))):
                assert "id" in answer
        assert error in answer["error"]
        assert Caller(ALICE).job("echo ok")["stdout"] == "ok\n"


def test_a_pool_that_is_stuck_holds_up_no_caller_of_another():
    with Pool(profile="agent", size=0) as stuck, Pool(), stopped(stuck.daemon.pid):
        assert Caller(ALICE).job("echo served")["stdout"] == "served\n"


def test_a_rehearsed_sandbox_starts_its_command_as_a_cold_one_does():
    script = "trap 'echo caught' USR1; kill -USR1 $$; ls /proc/self/fd out; env | sort; ps -o comm"
    cold = root.job(script)
    with Pool():
        pooled = root.job(script)
    assert (cold["pooled"], pooled["pooled"]) == (False, True)
    assert pooled["stdout"].startswith("caught\n")
    assert (pooled["stdout"], pooled["stderr"]) == (cold["stdout"], "")
