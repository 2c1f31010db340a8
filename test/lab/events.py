"""Audit logs made to order, for the commands that read them."""

import json
from datetime import UTC, datetime, timedelta

from lab import RUNMOAT, run


def line(event, container="c0ffee", ago=0, **fields):
    """One event, as runmoat writes it, from `ago` seconds before now."""
    time = (datetime.now(UTC) - timedelta(seconds=ago)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    record = {"version": 1, "time": time, "id": container, "event": event, **fields}
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False) + "\n"


def denial(destination, event="connection", **fields):
    return line(event, verdict="denied", destination=destination, **fields)


class Log:
    def __init__(self, directory):
        self.path = directory / "audit.jsonl"

    def file(self, suffix=""):
        return self.path.with_name(self.path.name + suffix)

    def add(self, *lines, suffix=""):
        with self.file(suffix).open("ab") as log:
            log.writelines(one if isinstance(one, bytes) else one.encode() for one in lines)

    def command(self, *args):
        return [RUNMOAT, "--audit-log", self.path, *args]

    def __call__(self, *args, check=True):
        return run(*self.command(*args), check=check)


def ten_events():
    """The record of one sandbox that used the network, with its usual share of long lines."""
    container = "0123456789abcdef" * 4
    change = {"rule": "user", "subject": "uid", "message": "changed uid 0 to 65534", "asked": False}
    output = {"kept": 1234, "dropped": 0, "lost": 0}
    where = {"destination": "mirror.corp.example:443", "protocol": "tls", "direction": "outbound"}
    traffic = {"rule": "mirror.corp.example:443", "sent": 812, "received": 48213, "duration_ms": 31}
    return "".join(
        [
            line(
                "start",
                container,
                profile="default",
                command=["python3", "run.py"],
                changes=[change] * 8,
            ),
            line(
                "lookup", container, destination="mirror.corp.example", type="A", verdict="allowed"
            )
            * 4,
            line("connection", container, **where, **traffic, verdict="allowed") * 3,
            line("connection", container, **where, verdict="denied", reason="no rule names it"),
            line(
                "end",
                container,
                profile="default",
                reason="exited",
                status=0,
                wall_seconds=1.5,
                output=output,
            ),
        ]
    ).encode()
