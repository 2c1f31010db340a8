"""What the client makes of a keeper's last words."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab.jobs import Caller

NOTICES = ["cut --time to 1h", "forged\nrunmoat: \x1b[2Jline"]
LINES = "runmoat: cut --time to 1h\nrunmoat: forged\\x0arunmoat: \\x1b[2Jline\n"


@contextmanager
def pool_that_ends_with(done):
    """A real keeper has no notice with a control character in it."""

    def serve():
        for answers in ([{"profile": "default"}], [{"id": "session-1"}, done]):
            with listener.accept()[0] as client:
                for answer in answers:
                    client.recv(65536)
                    client.send(json.dumps(answer).encode())

    path = Path("/run/runmoat/pools/stand-in.sock")
    path.parent.mkdir(parents=True, exist_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with listener, ThreadPoolExecutor(1) as thread:
        listener.settimeout(60)
        listener.bind(str(path))
        listener.listen()
        try:
            served = thread.submit(serve)
            yield
            served.result()
        finally:
            path.unlink()


@pytest.mark.parametrize(("more", "lines"), [({"notices": NOTICES}, LINES), ({}, "")])
def test_notices_are_lines_of_stderr(more, lines):
    with pool_that_ends_with({"done": True} | more):
        done = Caller()("session", "start", check=True)
    assert (done.stdout, done.stderr) == ("session-1\n", lines)
    with pool_that_ends_with({"done": True} | more):
        done = Caller()("session", "start", "--json", check=True)
    assert (json.loads(done.stdout)["stderr"], done.stderr) == (lines, "")
