"""Promise 7: everything is on record."""

import os
import stat
from datetime import UTC, datetime

import pytest

from lab.audit import AuditLog
from lab.sandbox import HOG


def test_a_sandboxs_life_is_on_record_in_order(docker, audit, tmp_path):
    began = datetime.now(UTC)
    command = ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done; seq 1000; exit 3"]
    flags = ["-v", f"{tmp_path}:/data"]
    container = docker.start(*flags, "bb", *command, profile={"limits": {"output": "1KiB"}})
    container.sh(HOG)
    audit.wait("exec_end")
    docker("exec", "-d", container, "touch", "/tmp/go", check=True)
    assert container.wait() == 3

    events = audit.events(id=container.id)
    start, first_exec, exec_end, *_, end = events
    kinds = [event["event"] for event in events if event["event"] != "exec_end"]
    assert kinds == ["start", "exec", "exec", "limit", "end"]
    for event in events:
        assert event["version"] == 1
        assert began <= datetime.fromisoformat(event["time"]) <= datetime.now(UTC)

    assert (start["command"], start["uid"]) == (command, 65534)
    assert start["profile"].startswith("test")
    assert any(change["subject"] == "/data" for change in start["changes"])
    assert first_exec["command"] == ["sh", "-ec", HOG]
    assert (exec_end["exec"], exec_end["status"]) == (first_exec["exec"], 0)

    assert (end["reason"], end["status"], end["execs"]) == ("exited", 3, 2)
    assert 0 < end["wall_seconds"] <= (datetime.now(UTC) - began).total_seconds()
    assert 0 < end["cpu_seconds"] <= end["wall_seconds"] * os.cpu_count()
    assert 300 << 20 < end["peak_memory"] < 600 << 20
    written = sum(len(f"{n}\n") for n in range(1, 1001))
    assert end["output"] == {"kept": 1024, "dropped": written - 1024, "lost": 0}


@pytest.mark.docker("28")
def test_a_callers_text_stays_text(docker, audit, tmp_path):
    text = 'a"}\n{"event": "forged"}\x1b[2J'
    result = docker.run("-v", f"{tmp_path}:/x\x1b[2J\nforged", "bb", "true", text, check=True)
    assert [event["event"] for event in audit.events()] == ["start", "end"]
    assert audit.wait("start")["command"] == ["true", text]
    assert len(result.stderr.splitlines()) == 1
    assert "\x1b" not in result.stderr + audit.text()


def test_the_log_goes_where_it_is_told_and_other_users_cannot_read_it(bundle, audit, tmp_path):
    path = tmp_path / "own.jsonl"
    own = AuditLog(path)
    box = bundle("true", flags=["--audit-log", path])
    box.run(check=True)
    assert [event["event"] for event in own.events(id=box.id)] == ["start", "end"]
    assert audit.events(id=box.id) == []
    assert not path.stat().st_mode & stat.S_IRWXO
