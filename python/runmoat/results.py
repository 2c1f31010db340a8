"""What a call gives back. docs/jobs.md describes the JSON that these are read from.

The code chose every text, name and byte here, so give them no more trust than a web page.
"""

from __future__ import annotations

import shutil
import tempfile
import weakref
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from runmoat.errors import CodeError

Json = dict[str, Any]
Reason = Literal["exited", "timeout", "oom", "process_limit", "output_limit", "denied", "error"]

SUMMARY_ITEMS = 20
SUMMARY_TEXT = 64 * 1024

_LIMITS = {
    "timeout": "ran out of time",
    "oom": "ran out of memory",
    "process_limit": "started too many processes",
    "output_limit": "wrote too much output",
    "denied": "was ended for a network attempt",
}


@dataclass(frozen=True)
class Directory:
    """Where a call's files are put."""

    path: Path

    @classmethod
    def temporary(cls) -> Self:
        """One that is removed once no result or file refers to it."""
        directory = cls(Path(tempfile.mkdtemp(prefix="runmoat-")))
        weakref.finalize(directory, shutil.rmtree, directory.path, ignore_errors=True)
        return directory


@dataclass(frozen=True)
class _Stored:
    _out: Directory | None = field(kw_only=True, repr=False, compare=False)

    def _local(self, path: str | None) -> Path:
        assert self._out and path, "runmoat names no file unless it is given a directory"
        return self._out.path / path


@dataclass(frozen=True)
class File(_Stored):
    """A file that the code left in /workspace/out."""

    path: str
    size: int
    type: str
    sha256: str
    charset: str | None
    active: bool
    """Whether a viewer may run what is in it, as with HTML, SVG and PDF."""

    def read(self) -> bytes:
        return self._local(self.path).read_bytes()


@dataclass(frozen=True)
class Skipped:
    """A file that stayed behind."""

    path: str
    reason: str
    type: str | None


@dataclass(frozen=True)
class Form(_Stored):
    """One rendering of a display: either text, or one of the result's files."""

    type: str
    text: str | None
    path: str | None
    active: bool

    def read(self) -> bytes:
        return self._local(self.path).read_bytes() if self.text is None else self.text.encode()


@dataclass(frozen=True)
class Display:
    """An object that a cell showed, such as a table or a chart."""

    forms: dict[str, Form]
    """By media type."""
    main: bool
    """Whether it is the value of the cell's last expression."""

    @property
    def text(self) -> str | None:
        return form.text if (form := self.forms.get("text/plain")) else None

    @property
    def html(self) -> str | None:
        return form.text if (form := self.forms.get("text/html")) else None

    @property
    def png(self) -> bytes | None:
        return form.read() if (form := self.forms.get("image/png")) else None

    @classmethod
    def from_json(cls, entries: list[Json], out: Directory | None) -> list[Self]:
        displays: dict[int, Self] = {}
        for entry in entries:
            display = displays.setdefault(entry["display"], cls({}, entry["main"]))
            display.forms[entry["type"]] = Form(
                entry["type"],
                entry.get("text"),
                entry.get("path"),
                entry.get("active", False),
                _out=out,
            )
        return list(displays.values())


@dataclass(frozen=True)
class Raised:
    """An exception that a cell did not catch."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    output_bytes: int
    peak_memory: int


@dataclass(frozen=True)
class Result:
    """How a cell or a command ended. The code's own failure is a result, not an exception."""

    id: str
    reason: Reason
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
    results: list[Display]
    exception: Raised | None
    restarted: bool
    files: list[File]
    skipped: list[Skipped]
    skipped_unlisted: int
    denied: list[str]
    usage: Usage
    pooled: bool
    raw: Json = field(repr=False, compare=False)
    """The object as runmoat printed it."""

    @property
    def ok(self) -> bool:
        return self.reason == "exited" and self.exit_code == 0 and self.exception is None

    @property
    def text(self) -> str | None:
        """The value of the last expression, as a notebook prints it."""
        return next((display.text for display in self.results if display.main), None)

    def check(self) -> Self:
        """Raises CodeError unless the code succeeded."""
        if self.ok:
            return self
        if self.reason in _LIMITS:
            raise CodeError(f"the code {_LIMITS[self.reason]}", self)
        if self.exception:
            name, message = self.exception.name, self.exception.message
            raise CodeError(f"the code raised {name}: {message}", self)
        raise CodeError(f"the code exited with status {self.exit_code}", self)

    def summary(self) -> Json:
        """What a model needs in order to go on or to mend its code, with no empty key.

        The lists are cut short, since a thousand names could fill its context.
        """
        shown = [d.text or ", ".join(d.forms) for d in self.results if not d.main]
        listed = shown[:SUMMARY_ITEMS]
        while len(listed) > 1 and sum(map(len, listed)) > SUMMARY_TEXT:
            listed.pop()
        unlisted = {
            "displays": len(shown) - len(listed),
            "files": len(self.files[SUMMARY_ITEMS:]),
            "skipped": len(self.skipped[SUMMARY_ITEMS:]) + self.skipped_unlisted,
        }
        details = {
            "stdout": self.stdout,
            "stderr": self.stderr,
            "value": self.text,
            "displays": listed,
            "exception": self.exception and asdict(self.exception),
            "truncated": self.truncated,
            "restarted": self.restarted,
            "files": [file.path for file in self.files[:SUMMARY_ITEMS]],
            "skipped": self.raw["skipped"][:SUMMARY_ITEMS],
            "denied": self.denied,
            "unlisted": {key: count for key, count in unlisted.items() if count},
        }
        always = {"untrusted": True, "reason": self.reason, "exit_code": self.exit_code}
        return always | {key: value for key, value in details.items() if value}

    @classmethod
    def from_json(cls, raw: Json, out: Directory | None = None) -> Self:
        raised, usage = raw.get("exception"), raw["usage"]
        return cls(
            id=raw["id"],
            reason=raw["reason"],
            exit_code=raw["exit_code"],
            stdout=raw["stdout"],
            stderr=raw["stderr"],
            truncated=raw["truncated"],
            results=Display.from_json(raw.get("results", []), out),
            exception=raised and Raised(raised["name"], raised["message"], raised["traceback"]),
            restarted=raw.get("restarted", False),
            files=[
                File(
                    file["path"],
                    file["size"],
                    file["type"],
                    file["sha256"],
                    file.get("charset"),
                    file.get("active", False),
                    _out=out,
                )
                for file in raw["files"]
            ],
            skipped=[Skipped(s["path"], s["reason"], s.get("type")) for s in raw["skipped"]],
            skipped_unlisted=raw["skipped_unlisted"],
            denied=raw["denied"],
            usage=Usage(
                usage.get("wall_seconds", 0.0),
                usage.get("cpu_seconds", 0.0),
                usage.get("output_bytes", 0),
                usage.get("peak_memory", 0),
            ),
            pooled=raw["pooled"],
            raw=raw,
        )


@dataclass(frozen=True)
class Entry:
    """A name in one of the sandbox's directories."""

    path: str
    name: str
    type: Literal["file", "directory", "link", "special"]
    size: int
    mode: int
    modified: datetime | None
    target: str | None

    @classmethod
    def from_json(cls, raw: Json) -> Self:
        return cls(
            raw["path"],
            raw["name"],
            raw["type"],
            raw["size"],
            raw["mode"],
            _time(raw.get("modified")),
            raw.get("target"),
        )


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    unlisted: int
    """How many more there were than runmoat lists."""


@dataclass(frozen=True)
class SessionInfo:
    id: str
    state: Literal["awake", "asleep", "damaged"]
    profile: str | None
    label: str | None
    created: datetime | None
    expires: datetime | None
    raw: Json = field(repr=False, compare=False)

    @classmethod
    def from_json(cls, raw: Json) -> Self:
        return cls(
            raw["id"],
            raw.get("state", "awake"),
            raw.get("profile"),
            raw.get("label"),
            _time(raw.get("created")),
            _time(raw.get("expires")),
            raw,
        )


def _time(text: str | None) -> datetime | None:
    """The code can date a file beyond the year 9999."""
    try:
        return datetime.fromisoformat(text or "")
    except ValueError:
        return None
