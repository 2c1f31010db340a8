"""What the server knows of each sandbox beyond its session, kept on disk across restarts."""

import fcntl
import logging
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from runmoat.web.keys import explain

log = logging.getLogger(__name__)


class StateError(Exception):
    """The state directory cannot be used."""


class CommandRecord(BaseModel):
    name: str
    """Of its holder's socket."""
    pid: int = 0
    config: dict[str, Any]
    """Without its variables, which may be secrets."""
    tag: str | None
    terminal: bool
    takes_input: bool
    deadline: float | None


class ContextRecord(BaseModel):
    language: str
    cwd: str
    cells: int = 0
    entered: bool = False
    """Whether a cell has been run in `cwd`, after which the cells choose their own."""


def default_context(language: str) -> str:
    """Python's is the session's own default, which a pool has warmed."""
    return "default" if language == "python" else f"default-{language}"


class Record(BaseModel):
    """Times are seconds since 1970."""

    version: Literal[1] = 1
    id: str
    """The session's."""
    key: str
    """The name of the key that owns it."""
    state: Literal["running", "paused", "snapshot", "ending"] = "running"
    template: str
    profile: str
    metadata: dict[str, str] = {}
    idempotency_key: str | None = None
    started: float
    ends: float
    expires: float
    """The profile's limit, which no time-out can pass."""
    auto_pause: bool = False
    auto_resume: bool = False
    network: dict[str, Any] | None = None
    internet: bool | None = None
    cpus: float
    memory: int
    scratch: int
    home: str
    is_root: bool
    commands: dict[str, CommandRecord] = {}
    contexts: dict[str, ContextRecord] = {}
    snapshot_of: str | None = None
    snapshot_name: str | None = None


class Records:
    """A directory of one file for each sandbox, which one server at a time may use."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        try:
            directory.mkdir(mode=0o700, exist_ok=True)
            self._fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not (directory / "secret").exists():
                self._write("secret", secrets.token_hex(32), durable=True)
            self.secret = (directory / "secret").read_bytes()
            """Sandboxes' access tokens are derived from it."""
        except BlockingIOError:
            raise StateError(f"another server is using {directory}") from None
        except OSError as error:
            message = f"cannot keep state in {directory}: {error.strerror} (see --state)"
            raise StateError(message) from None
        if len(self.secret) < 64:
            raise StateError(f"{directory}/secret is damaged: remove it to have a new one made")

    def _write(self, name: str, text: str, durable: bool) -> None:
        draft = self._directory / "draft"
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(text.encode())
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(self._directory / name)
        if durable:
            os.fsync(self._fd)

    def load(self) -> Iterator[Record]:
        for path in sorted(self._directory.glob("*.json")):
            try:
                yield Record.model_validate_json(path.read_bytes())
            except ValidationError as error:
                log.error("%s: %s; its sandbox is left alone, unserved", path, explain(error))

    def save(self, record: Record) -> None:
        # Only what is on disk itself outlives the host, and is worth waiting for the disk.
        durable = record.state in ("paused", "snapshot")
        self._write(f"{record.id}.json", record.model_dump_json(), durable)

    def remove(self, record: Record) -> None:
        (self._directory / f"{record.id}.json").unlink(missing_ok=True)
