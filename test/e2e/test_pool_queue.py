"""A pool's queue has few rights, and the pool does not trust it."""

import os
import signal
import sys
from pathlib import Path

import pytest

from lab import run, wait_for
from lab.jobs import ALICE, BOB, BUSYBOX, Caller, Pool, install
from lab.process import Daemon
from lab.sandbox import status_field


def rights(pid):
    fields = ("Seccomp", "NoNewPrivs", "CapPrm", "CapBnd")
    return [int(status_field(pid, name), 16) for name in fields]


def test_the_queue_is_confined():
    with Pool(size=0) as pool, Pool(size=0, profile="strict") as other:
        queue, uid = pool.queue(), int(status_field(pool.queue(), "Uid"))
        assert rights(queue) == [2, 1, 0, 0]
        assert not os.listdir(f"/proc/{queue}/root")
        assert uid not in (0, 65534, int(status_field(other.queue(), "Uid")))
        assert Path(f"/proc/{queue}/mem").stat().st_uid == 0  # It is not dumpable.
        assert run("sh", "-c", f"kill -0 {queue}", user=ALICE).returncode != 0
        # The controls.
        assert run("sh", "-c", f"kill -0 {queue}", user=uid).returncode == 0
        assert all(rights(pool.daemon.pid)[2:])
        assert os.listdir(f"/proc/{pool.daemon.pid}/root")


def test_without_its_queue_a_pool_says_so_and_ends_but_its_jobs_go_on(leftovers):
    alice = Caller(ALICE)
    with Pool("--max-jobs=1") as pool:
        running = alice.popen("job", BUSYBOX, "sh", "-c", "echo up; cat", stdin=-1)
        assert running.stdout.readline() == b"up\n"
        waiting = alice.popen("job", BUSYBOX, "true")
        wait_for(lambda: pool.status()["waiting"] == 1, pool.status)
        os.kill(pool.queue(), signal.SIGKILL)
        assert (pool.daemon.process.wait(60), waiting.wait(60)) == (125, 125)
        assert pool.daemon.tail().endswith("the pool's queue has ended\n")
        waiting.communicate()
        assert running.communicate(b"still\n")[0] == b"still\n"
    leftovers.check()


# In place of runmoat-queue. It answers questions for the status as it should.
FAULTY_QUEUE = """#!{python}
import socket, struct
link, listener = socket.socket(fileno=3), socket.socket(fileno=4)
listener.setblocking(True)
link.send(b"{{}}")
while True:
    caller, _ = listener.accept()
    if b'"status"' in caller.recv(65536, socket.MSG_PEEK):
        socket.send_fds(link, [struct.pack("II", 1, 0)], [caller.fileno()])
    else:
        socket.send_fds(link, [struct.pack("II", {action}, 0)], [{passed}.fileno()])
    caller.close()
"""


@pytest.fixture
def faulty(tmp_path):
    """Starts a pool whose queue has every order served at once."""
    program, started = install(tmp_path / "bin"), []

    def start(*flags, passed="caller", action=2):
        script = FAULTY_QUEUE.format(python=sys.executable, passed=passed, action=action)
        (tmp_path / "bin/runmoat-queue").write_text(script)
        pool = Pool(*flags, size=0, program=program)
        pool.daemon = Daemon("pool", *pool.argv)
        started.append(pool.daemon)
        pool.wait_until_full()
        return pool

    yield start
    for daemon in started:
        daemon.stop()
        os.killpg(daemon.pid, signal.SIGKILL)  # The stand-in.


def last_words(pool):
    assert pool.daemon.process.wait(60) == 125
    return pool.daemon.tail().splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "second"),
    [(["--max-jobs=1"], BOB), (["--max-jobs-each=1"], ALICE)],
    ids=["all", "each"],
)
def test_a_queue_cannot_get_past_the_pools_limits(faulty, audit, flags, second):
    pool = faulty(*flags)
    with Caller(ALICE).popen("job", BUSYBOX, "sh", "-c", "echo up; cat", stdin=-1) as first:
        assert first.stdout.readline() == b"up\n"
        assert Caller(second).job("true")["reason"] == "error"
        assert "more jobs than the pool allows" in last_words(pool)
    assert [event["caller_uid"] for event in audit.events("start")] == [ALICE]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"passed": "link"}, "not a caller's connection"),
        ({"passed": "listener"}, "not a caller's connection"),
        ({"action": 5}, "malformed"),
    ],
    ids=["link", "listener", "action"],
)
def test_a_queue_cannot_pass_for_root(faulty, audit, fault, words):
    pool = faulty(**fault)
    assert Caller(ALICE).job("true")["reason"] == "error"
    assert words in last_words(pool)
    assert not audit.events("start")
