"""Reading the audit log."""

import json
from pathlib import Path

from lab import wait_for


class AuditLog:
    """The events written since this object was made."""

    def __init__(self, path="/var/log/runmoat/audit.jsonl"):
        self.path = Path(path)
        self.offset = self.path.stat().st_size if self.path.exists() else 0

    def text(self):
        if not self.path.exists():
            return ""
        with self.path.open("rb") as log:
            log.seek(self.offset)
            data = log.read()
        return data[: data.rfind(b"\n") + 1].decode()

    def events(self, event=None, **fields):
        """Returns the events of one kind, or of all, that have the given fields."""
        wanted = {"event": event, **fields} if event else fields
        records = map(json.loads, self.text().split("\n")[:-1])
        return [r for r in records if all(r.get(key) == value for key, value in wanted.items())]

    def wait(self, event, **fields):
        """Waits for such an event and returns the first."""
        return wait_for(
            lambda: self.events(event, **fields), lambda: f"{event} {fields} in:\n{self.text()}"
        )[0]
