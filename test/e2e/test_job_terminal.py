"""-t, --cwd and --control."""

import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import termios
import time
from contextlib import ExitStack, contextmanager

import pytest

from lab import wait_for
from lab.jobs import ALICE, BUSYBOX, Caller, Session, home
from lab.leftovers import processes
from lab.stalls import stopped


@pytest.fixture(scope="module")
def session():
    with Session(Caller()) as shared:
        yield shared


class Screen:
    def __init__(self, fd):
        self.fd, self.unread = fd, b""

    def expect(self, text):
        deadline = time.monotonic() + 60
        while text not in self.unread:
            left = deadline - time.monotonic()
            assert left > 0 and select.select([self.fd], [], [], left)[0], self.unread
            more = os.read(self.fd, 65536)
            assert more, self.unread
            self.unread += more
        self.unread = self.unread.partition(text)[2]

    def type(self, keys):
        os.write(self.fd, keys)

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


@contextmanager
def at_terminal(caller, *args, **options):
    """Also checks that the client leaves the terminal as it found it."""
    master, slave = os.openpty()
    screen, before = Screen(master), termios.tcgetattr(slave)
    screen.resize(30, 100)
    command = ["setsid", "--ctty", *caller.command, *map(str, args)]
    client = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, **options)
    try:
        yield screen, client
        assert termios.tcgetattr(slave) == before
    finally:
        client.kill()
        client.wait()
        os.close(master)
        os.close(slave)


@contextmanager
def steered(caller, verb, *args):
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    words = [*verb, "--control", theirs.fileno(), *args]
    client = caller.popen(*words, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()])
    with ours, theirs, client:
        try:
            yield ours, Screen(client.stdout.fileno()), client
        finally:
            client.kill()


WAIT_FOR_RESIZE = "trap 'stty size; exit 3' WINCH; echo wait$((1+1)); while :; do sleep 0.1; done"


def test_a_shell_is_interactive(profile, tmp_path):
    work = home(tmp_path, ALICE)
    caller = Caller(profile=profile(job={"workdirs": [str(work)]}))
    with at_terminal(caller, "job", BUSYBOX, "--workdir", work, "-t", "sh") as (screen, client):
        screen.expect(b"$ ")
        screen.type(b"stty size; echo $TERM; test -t 0 -a -t 1 -a -t 2 && echo all$((1+2))\r")
        screen.expect(b"30 100\r\nxterm-256color\r\nall3\r\n")
        screen.type(b"sh -c 'echo asleep$((1+1)); exec sleep 300'\r")
        screen.expect(b"asleep2")
        screen.type(b"\003")
        screen.expect(b"$ ")
        screen.type(b"echo status$?\r")
        screen.expect(b"status130")
        screen.type(
            b"sh -c \"trap 'stty size; exit' WINCH; echo wait$((1+1)); while :; do :; done\"\r"
        )
        screen.expect(b"wait2")
        screen.resize(50, 132)
        screen.expect(b"50 132\r\n")
        screen.type(b"echo made >file; exit 7\r")
        assert client.wait(60) == 7
    assert (work / "file").read_text() == "made\n"


def test_a_terminal_is_put_back_and_its_processes_end(session):
    script = "trap '' HUP; sleep 301 & echo up; sleep 302"
    words = ["session", "exec", session.id, "-t", "sh", "-c", script]
    with at_terminal(session.caller, *words) as (screen, client):
        screen.expect(b"up\r\n")
        client.terminate()
        assert client.wait(60) == -signal.SIGTERM
    wait_for(lambda: "sleep 30" not in session("exec", "ps")["stdout"])
    assert session.sh("echo a; sleep 300", "-t", "--time=1s")["reason"] == "timeout"


def test_a_program_drives_a_terminal_over_pipes(session):
    verb = ["session", "exec", session.id]
    script = f"stty size raw -echo; echo raw; head -c 4 | od -An -tx1; {WAIT_FOR_RESIZE}"
    with steered(session.caller, verb, "-t", "--tty-size=10x20", "sh", "-c", script) as parts:
        control, screen, client = parts
        screen.expect(b"10 20")
        screen.expect(b"raw")
        client.stdin.write(b"\xff1\xff\n")
        client.stdin.close()
        screen.expect(b"ff 31 ff 0a")
        screen.expect(b"wait2")
        control.sendall(b'{"rows": 11, "columns": 21}\r\n')
        screen.expect(b"11 21")
        assert client.wait(60) == 3
    result = session.sh("wc -c; seq 5000", "-t", input="no newline")
    assert result["stdout"].split()[-5001:] == ["newline10", *map(str, range(1, 5001))]


def test_signals_reach_the_command(session):
    script = "trap 'echo caught' USR1; echo pid $$; while :; do sleep 0.1; done"
    exec_ = ["session", "exec", session.id]
    for verb, last in (exec_, 9), ([*exec_, "-t"], 15), (["job", BUSYBOX], 9):
        with steered(session.caller, verb, "sh", "-c", script) as (control, screen, client):
            pid = json.loads(control.recv(100))["pid"] if verb == exec_ else ""
            screen.expect(f"pid {pid}".encode())
            control.sendall(b'{"signal": 10}\n')
            screen.expect(b"caught")
            control.sendall(b'{"signal": %d}\n' % last)
            assert client.wait(60) == 128 + last
    with steered(session.caller, exec_, "--json", "sleep", "300") as (control, _, client):
        control.sendall(b'{"signal": 99}\n')
        assert '"signal" from 1 to 31' in json.load(client.stdout)["error"]


def test_a_command_starts_in_its_directory(session, audit):
    assert session.sh("pwd", "--cwd", "/tmp")["stdout"] == "/tmp\n"
    assert audit.wait("exec", id=session.id)["command"] == ["sh", "-c", "pwd"]
    assert session.sh("pwd", "--cwd", "out", "-t")["stdout"] == "/workspace/out\n"
    missing = session.sh("echo ran", "--cwd", "/nothing")
    assert (missing["exit_code"], missing["stdout"]) == (126, "")
    assert "cannot enter /nothing" in missing["stderr"]
    assert "ROWSxCOLUMNS" in session.sh("true", "-t", "--tty-size=0x1")["error"]
    assert "open descriptor" in session.sh("true", "--control=77")["error"]


def test_a_session_asks_whoever_is_at_a_terminal(profile, internet):
    caller = Caller(profile=profile(job={"ask": True}))
    fetch = "wget -qO /dev/null http://{}.example.test/; echo status=$?"
    with Session(caller, "--ask") as session:
        exec_ = ["session", "exec", session.id]
        unattended = session.sh(fetch.format("www"), start_new_session=True)
        assert (unattended["stdout"], unattended["denied"]) == (
            "status=1\n",
            ["www.example.test:80"],
        )
        # Nor does a question count as answered when its caller goes.
        with at_terminal(caller, *exec_, "sh", "-c", fetch.format("www")) as (screen, _):
            screen.expect(b"reach www.example.test:80 for this run?")
        assert not internet.connections

        with at_terminal(caller, *exec_, "-t", "--ask", "sh") as (screen, client):
            for host, answer, status in ("www", b"y\r", b"0"), ("other", b"\r", b"1"):
                screen.expect(b"$ ")
                screen.type(fetch.format(host).encode() + b"\r")
                screen.expect(f"reach {host}.example.test:80 for this run?".encode())
                screen.type(answer)
                screen.expect(b"status=" + status)
            screen.type(b"exit 0\r")
            assert client.wait(60) == 0
        assert session.sh(fetch.format("www"), start_new_session=True)["stdout"] == "status=0\n"
    assert len(internet.requests) == 2
    assert "job.ask" in Caller()("session", "start", BUSYBOX, "--ask").stderr


def test_a_question_stays_open_when_the_command_starts_after_it(profile, internet):
    knock = "until wget -qO /dev/null http://www.example.test/; do sleep 0.1; done; touch reached"
    caller = Caller(profile=profile(job={"ask": True}))
    others = set(processes())
    with Session(caller, "--ask") as session, ExitStack() as stack:
        [channel] = [
            pid
            for pid, name in processes().items()
            if name == "runmoat-channel" and pid not in others
        ]
        session.sh(f"({knock}) </dev/null >/dev/null 2>&1 &", start_new_session=True)
        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.settimeout(60)
        words = ["session", "exec", session.id, f"--control={theirs.fileno()}", "sh", "-c"]
        words.append("until [ -e reached ]; do sleep 0.05; done")
        with stopped(channel):
            terminal = at_terminal(caller, *words, pass_fds=[theirs.fileno()])
            screen, client = stack.enter_context(terminal)
            screen.expect(b"reach www.example.test:80 for this run?")
        assert "pid" in json.loads(ours.recv(100))
        screen.type(b"y\r")
        assert client.wait(60) == 0


def test_only_a_session_that_asks_takes_ask(session):
    with at_terminal(Caller(), "session", "exec", session.id, "--ask", "true") as (screen, client):
        screen.expect(b"a session that was started with --ask")
        assert client.wait(60) == 125
