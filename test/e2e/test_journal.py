"""The audit log's copy in the journal, with a stand-in for journald. The guest has the real one."""

import json
import shutil
import socket
import struct
from pathlib import Path

import pytest

from lab import wait_for
from lab.jobs import Caller, Session

DIRECTORY = Path("/run/systemd/journal")


@pytest.fixture
def journal():
    Path("/proc/sys/net/unix/max_dgram_qlen").write_text("512")  # the lab's own, as systemd sets it
    DIRECTORY.mkdir(parents=True)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as server:
        server.bind(str(DIRECTORY / "socket"))
        yield server
    shutil.rmtree(DIRECTORY)


def entries(server):
    while True:
        try:
            rest, fields = server.recv(1 << 20), {}
        except BlockingIOError:
            return
        while rest:
            name, rest = rest.split(b"\n", 1)
            [size] = struct.unpack_from("<Q", rest)
            fields[name.decode()], rest = rest[8 : 8 + size].decode(), rest[9 + size :]
        yield fields


def test_a_woken_session_takes_calls_and_each_event_reaches_the_journal(journal, audit, profile):
    """Its keeper has written to the journal before it forks the monitor of a call."""
    caller = Caller(profile=profile(job={"sleep": "1h"}))
    with Session(caller) as session:
        session("sleep")
        assert session.sh("echo awake")["stdout"] == "awake\n"
    wait_for(lambda: len(audit.events("end")) == 2)
    heard = []

    def has_all():
        heard.extend(entries(journal))
        messages = [json.loads(entry["MESSAGE"]) for entry in heard]
        return all(event in messages for event in audit.events())

    wait_for(has_all)
    ends = [entry for entry in heard if entry["RUNMOAT_EVENT"] == "exec_end"]
    assert [(end["RUNMOAT_ID"], end["RUNMOAT_STATUS"]) for end in ends] == [(session.id, "0")]


def test_a_journal_that_has_stalled_holds_up_no_job(journal, audit):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as other:
        other.setsockopt(socket.SOL_SOCKET, 32, 1 << 24)  # SO_SNDBUFFORCE
        with pytest.raises(BlockingIOError):
            while True:
                other.sendto(b"x", journal.getsockname())
        assert Caller().job("echo ran")["stdout"] == "ran\n"
        assert audit.wait("end")["status"] == 0
